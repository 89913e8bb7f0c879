"""Metrics of a whole split, in float64. Weight 3 equals three copies of a row, and an undefined metric is left out.

With several processes, each passes its shard of the rows, and all of them get the metrics of the whole split.
"""

from torchlin.metrics.classification import (
    RARE_SHARE,
    classification_metrics,
    confusion_counts,
    predicted_positions,
    usual_positive,
)
from torchlin.metrics.deviance import deviance_metrics
from torchlin.metrics.multilabel import label_confusions, multilabel_metrics
from torchlin.metrics.ranking import CRITERIA, Ranking, best_cut, log_odds
from torchlin.metrics.regression import regression_metrics
from torchlin.metrics.scored import Scored

__all__ = [
    "CRITERIA",
    "RARE_SHARE",
    "Ranking",
    "Scored",
    "best_cut",
    "classification_metrics",
    "confusion_counts",
    "deviance_metrics",
    "label_confusions",
    "log_odds",
    "multilabel_metrics",
    "predicted_positions",
    "regression_metrics",
    "usual_positive",
]
