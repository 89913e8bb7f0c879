"""The losses. Defining a subclass of `Loss` with a `name` enters it in `LOSSES`."""

from torchlin.objective.losses.base import LOSSES, Loss
from torchlin.objective.losses.deviances import Binomial, Gamma, Poisson, Tweedie
from torchlin.objective.losses.likelihoods import CrossEntropy, Logistic, Softmax
from torchlin.objective.losses.offset import WithOffset
from torchlin.objective.losses.piecewise_linear import Absolute, Hinge, PiecewiseLinear, Quantile, Smoothed
from torchlin.objective.losses.squares import Huber, SquaredError, SquaredHinge

Kinked = PiecewiseLinear  # its name in the first release

__all__ = [
    "LOSSES", "Absolute", "Binomial", "CrossEntropy", "Gamma", "Hinge", "Huber", "Kinked", "Logistic", "Loss",
    "PiecewiseLinear", "Poisson", "Quantile", "Smoothed", "Softmax", "SquaredError", "SquaredHinge", "Tweedie",
    "WithOffset",
]  # fmt: skip
