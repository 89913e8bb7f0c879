"""Learning curves, cross-validation and a verdict on a model. Each result has `to_dict`, and most have `figure`."""

from torchlin.analysis.bootstrap import bias_variance, selection_frequency
from torchlin.analysis.curves import alpha_curve, cross_validate, degree_curve, learning_curve
from torchlin.analysis.diagnosis import diagnose
from torchlin.analysis.forecasts import backtest
from torchlin.analysis.learning_rates import search_learning_rate

__all__ = [
    "alpha_curve", "backtest", "bias_variance", "cross_validate", "degree_curve", "diagnose", "learning_curve",
    "search_learning_rate", "selection_frequency",
]  # fmt: skip
