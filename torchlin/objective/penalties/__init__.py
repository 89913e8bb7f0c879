"""The penalties. Defining a subclass of `Penalty` with a `name` enters it in `PENALTIES`."""

from torchlin.objective.penalties.base import PENALTIES, Penalty, ScaledPenalty
from torchlin.objective.penalties.elastic_net import L1_RATIOS, ElasticNetPenalty, ScaledElasticNet, make_penalty
from torchlin.objective.penalties.per_output import PerOutputPenalty
from torchlin.objective.penalties.structured import ScaledStructured, StructuredPenalty

__all__ = [
    "L1_RATIOS", "PENALTIES", "ElasticNetPenalty", "Penalty", "PerOutputPenalty", "ScaledElasticNet", "ScaledPenalty",
    "ScaledStructured", "StructuredPenalty", "make_penalty",
]  # fmt: skip
