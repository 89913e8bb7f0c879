"""Linear probes: what a linear model gets on the features of a network's layers."""

from torchlin.integrations.probing.callback import ProbeCallback
from torchlin.integrations.probing.probe import LinearProbe

__all__ = ["LinearProbe", "ProbeCallback"]
