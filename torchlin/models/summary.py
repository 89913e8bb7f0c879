"""The table of coefficients behind `model.summary()`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from torchlin.arguments import fraction
from torchlin.errors import InputError
from torchlin.models.inference import UNDETERMINED
from torchlin.models.layer import checksum
from torchlin.models.levels import contrasts, level_positions
from torchlin.models.state import CHANGED, unpacked
from torchlin.models.strongest_words import strongest_words, word_lines
from torchlin.training.base import Model
from torchlin.wording import listing

if TYPE_CHECKING:
    import pandas as pd

KINDS = {"classical": "Classical", "robust": "Robust", "cluster": "Cluster-robust"}
STATISTICS = ("deviance", "residual_df", "dispersion", "pearson_dispersion", "log_likelihood", "aic")
FEW_CLUSTERS = 30
"""Below about this many, the normal distribution is a poor guide to a cluster-robust test."""


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a table, its statistics and a note.

    Attributes:
        table: One row per coefficient, the intercept first, and per output if there are several. Its columns are
            `coefficient` and, where they are valid, `std_error`, `lower`, `upper` and `p_value`. A logit or a log link
            adds `odds_ratio` or `rate_ratio`, and their interval in `ratio_lower` and `ratio_upper`.
        note: What kind of errors these are, or why there are none. For a classifier, also which class the
            coefficients are for.
        statistics: Where there are errors: `deviance`, `residual_df`, `dispersion`, `log_likelihood` and `aic`, and
            `pearson_dispersion` if the loss fixes the dispersion at 1. With several outputs, each is a dict by output.
    """

    table: "pd.DataFrame"
    note: str
    statistics: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, robust: bool | str, level: float, reference: Mapping[str, Any] | None) -> "Summary":
        import pandas as pd

        fraction("level", level)
        if isinstance(robust, str) and robust != "cluster":
            raise InputError(f'robust must be False, True or "cluster", not {robust!r}.')
        kind = "cluster" if robust == "cluster" else "robust" if robust else "classical"
        state, (weights, intercepts) = model.fitted_state, model.user_weights()
        names = state.feature_names or [f"x{j}" for j in range(weights.shape[1])]
        if model.settings.fit_intercept:
            names, weights = [*names, "(intercept)"], np.column_stack([weights, intercepts])
        contrast, dropped = (None, []) if reference is None else contrasts(model, reference)
        weights = weights if contrast is None else (contrast @ weights.T).T
        shown = np.roll(np.delete(np.arange(len(names)), dropped), model.settings.fit_intercept)
        outputs, index = state.output_names(len(weights)), [names[j] for j in shown]
        index = index if len(weights) == 1 else pd.MultiIndex.from_product([outputs, index])
        table, statistics = pd.DataFrame({"coefficient": weights[:, shown].ravel()}, index=index), {}

        if reason := _why_none(model, kind, bool(dropped)):
            note = f"There are no standard errors: {reason}."
        else:
            errors = _contrast_errors(model, kind, contrast) if dropped else np.array(state.inference[kind])
            table["std_error"] = errors[:, shown].ravel()
            note = _add_tests(table, model, kind, level)
            if reference is None and level_positions(model):
                note += (
                    " Levels are determined only beside a reference level: reference={} takes each category's first."
                )
            stored = state.inference.get("statistics", {})
            for name in filter(stored.__contains__, STATISTICS):
                statistics[name] = (
                    stored[name][0] if len(weights) == 1 else dict(zip(outputs, stored[name], strict=True))
                )
        if dropped:
            note += f" The reference levels are {listing([names[j] for j in dropped], len(dropped))}."
        _add_ratios(table, model)
        return cls(table, "\n".join([note + _meaning(model), *word_lines(strongest_words(model))]), statistics)

    def to_string(self, max_rows: int | None = None) -> str:
        import pandas as pd

        parts = [self.table.to_string(float_format="{:.6g}".format, max_rows=max_rows)]
        if self.statistics:
            several = self.table.index.nlevels > 1
            statistics = pd.DataFrame(self.statistics, index=None if several else [0])
            parts += ["", statistics.to_string(float_format="{:.7g}".format, max_rows=max_rows, index=several), ""]
        return "\n".join([*parts, self.note])

    def __repr__(self) -> str:
        return self.to_string(max_rows=200)


def _why_none(model: Model, kind: str, has_reference: bool) -> str | None:
    """Why the model has no errors of this kind."""
    state = model.fitted_state
    if state.inference is None:
        return "the model was not trained by fit or by a Trainer"
    if state.checksum != checksum(model):
        return CHANGED
    if "reason" in state.inference:
        return state.inference["reason"]
    if kind != "classical" and "robust" not in state.inference:
        return "robust ones come from the residuals, and with a coefficient for each row there are none"
    if kind not in state.inference:
        raise InputError(
            "Cluster-robust errors need a fit that had two groups or more. Fit again with groups=, or data.groups."
        )
    if has_reference and "levels" not in state.inference:
        if "statistics" in state.inference:
            return "the covariances of this many levels and targets are not kept; fit fewer targets at a time"
        return "an earlier version has fitted the model, and did not keep the covariances of its levels; fit it again"
    return None


def _contrast_errors(model: Model, kind: str, contrast: Any) -> np.ndarray:
    """The errors of the weights that `contrast` makes. It changes only those of the levels and the intercept."""
    inference, positions = model.fitted_state.inference, level_positions(model)
    stored, errors = inference["levels"], np.array(inference[kind])
    # The covariances are those of weights divided by their sizes.
    combined = contrast[positions][:, positions].toarray() * stored["sizes"]

    def spread(matrix: str) -> np.ndarray:
        return np.sqrt((combined @ unpacked(matrix).reshape(combined.shape) * combined).sum(axis=1).clip(0))

    is_known = spread(stored["drift"]) <= UNDETERMINED * abs(combined).max(axis=1)
    errors[:, positions] = [np.where(is_known, spread(matrix) * stored["unit"], np.nan) for matrix in stored[kind]]
    return errors


def _add_tests(table: "pd.DataFrame", model: Model, kind: str, level: float) -> str:
    """Adds Wald intervals and p-values, and returns the sentences that describe them."""
    import scipy.stats

    inference = model.fitted_state.inference
    freedom = None if kind == "cluster" else inference["freedom"]
    law = scipy.stats.norm() if freedom is None else scipy.stats.t(freedom)
    reach = law.isf((1 - level) / 2) * table["std_error"]
    table["lower"], table["upper"] = table["coefficient"] - reach, table["coefficient"] + reach
    table["p_value"] = 2 * law.sf(abs(table["coefficient"] / table["std_error"]))
    source = "the normal distribution" if freedom is None else f"Student's t with {freedom:,.6g} degrees of freedom"
    clusters = f" for {inference['clusters']:,} clusters" if kind == "cluster" else ""
    note = f"{KINDS[kind]} standard errors{clusters}; {100 * level:g}% intervals from {source}."
    if clusters and inference["clusters"] < FEW_CLUSTERS:
        note += " With so few clusters, intervals tend to be too narrow."
    if model.fitted_state.mean_weight is not None and not model.fitted_state.has_ignored:
        note += f" Weights count as {'trials' if model.loss_function.weights_are_trials else 'copies of a row'}."
    if table["std_error"].isna().any():
        note += " NaN marks a coefficient that the rows do not determine: its column is constant or collinear."
    return note


@np.errstate(over="ignore")
def _add_ratios(table: "pd.DataFrame", model: Model) -> None:
    """By how much one unit of a feature multiplies the odds or the mean."""
    loss, state = model.loss_function, model.fitted_state
    has_rival_classes = state.classes is not None and len(state.classes) > 2 and not state.multilabel
    if not (loss.log_link or loss.log_odds) or has_rival_classes or state.class_weights is not None:
        return
    names = {"coefficient": "rate_ratio" if loss.log_link else "odds_ratio"}
    for column, name in (names | {"lower": "ratio_lower", "upper": "ratio_upper"}).items():
        if column in table:
            table[name] = np.exp(table[column] * (loss.log_odds or 1))
    if "std_error" in table:  # the ratio of a coefficient that is not determined is arbitrary
        table.loc[table["std_error"].isna(), names["coefficient"]] = np.nan


def _meaning(model: Model) -> str:
    """The sentence that says which class a classifier's coefficients are for."""
    if (classes := model.fitted_state.classes) is None:
        return ""
    if model.linear.out_features > 1:
        return " Each class has its own coefficients: a positive one favours the class that the index names."
    first, second = (repr(str(label)) if classes.dtype.kind not in "biuf" else str(label) for label in classes)
    return f" The coefficients are for the class {second}: a positive one favours it over {first}."
