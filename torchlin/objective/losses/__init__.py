"""The losses. Defining a subclass of `Loss` with a `name` enters it in `LOSSES`."""

from torchlin.objective.losses.base import LOSSES, Loss
from torchlin.objective.losses.kinked import Absolute, Hinge, Kinked, Quantile, Smoothed
from torchlin.objective.losses.likelihoods import CrossEntropy, Logistic, Softmax
from torchlin.objective.losses.squares import Huber, SquaredError, SquaredHinge

__all__ = [
    "LOSSES", "Absolute", "CrossEntropy", "Hinge", "Huber", "Kinked", "Logistic", "Loss", "Quantile", "Smoothed",
    "Softmax", "SquaredError", "SquaredHinge",
]  # fmt: skip
