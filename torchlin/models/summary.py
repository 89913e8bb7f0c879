"""The table of coefficients behind `model.summary()`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from torchlin.arguments import fraction
from torchlin.models.layer import checksum
from torchlin.models.state import CHANGED
from torchlin.models.strongest_words import strongest_words, word_lines
from torchlin.training.base import Model

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a table with a note.

    Attributes:
        table: One row per coefficient, the intercept first, and per output if there are several. Its columns are
            `coefficient` and, where they are valid, `std_error`, `lower`, `upper` and `p_value`.
        note: What kind of errors these are, or why there are none. For a classifier, also which class the
            coefficients are for.
    """

    table: "pd.DataFrame"
    note: str

    @classmethod
    def of(cls, model: Model, robust: bool, level: float) -> "Summary":
        import pandas as pd
        import scipy.stats

        fraction("level", level)
        state, (coefficients, intercepts) = model.fitted_state, model.user_weights()
        names = state.feature_names or [f"x{j}" for j in range(coefficients.shape[1])]
        first = int(model.settings.fit_intercept)
        if first:
            names, coefficients = ["(intercept)", *names], np.column_stack([intercepts, coefficients])
        outputs = range(len(coefficients)) if state.classes is None else state.classes
        if state.classes is None and state.preparation is not None:
            outputs = state.preparation["target_names"]
        index = names if len(coefficients) == 1 else pd.MultiIndex.from_product([outputs, names])
        table = pd.DataFrame({"coefficient": coefficients.ravel()}, index=index)

        inference = state.inference or {"reason": "the model was not trained by fit or by a Trainer"}
        if state.inference and state.checksum != checksum(model):
            inference = {"reason": CHANGED}
        if "reason" in inference:
            note = f"There are no standard errors: {inference['reason']}.{_meaning(model)}"
            return cls(table, "\n".join([note, *word_lines(strongest_words(model))]))
        kind = "robust" if robust else "classical"
        freedom = inference["freedom"]
        law = scipy.stats.norm() if freedom is None else scipy.stats.t(freedom)
        table["std_error"] = np.roll(inference[kind], first, axis=1).ravel()
        reach = law.isf((1 - level) / 2) * table["std_error"]
        table["lower"], table["upper"] = table["coefficient"] - reach, table["coefficient"] + reach
        table["p_value"] = 2 * law.sf(abs(table["coefficient"] / table["std_error"]))
        source = "the normal distribution" if freedom is None else f"Student's t with {freedom:,.6g} degrees of freedom"
        note = f"{kind.capitalize()} standard errors; {100 * level:g}% intervals from {source}."
        if table["std_error"].isna().any():
            note += " NaN marks a coefficient that the rows do not determine: its column is constant or collinear."
        return cls(table, "\n".join([note + _meaning(model), *word_lines(strongest_words(model))]))

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.6g}'.format, max_rows=200)}\n{self.note}"


def _meaning(model: Model) -> str:
    """The sentence that says which class a classifier's coefficients are for."""
    if (classes := model.fitted_state.classes) is None:
        return ""
    if model.linear.out_features > 1:
        return " Each class has its own coefficients: a positive one favours the class that the index names."
    first, second = (repr(str(label)) if classes.dtype.kind not in "biuf" else str(label) for label in classes)
    return f" The coefficients are for the class {second}: a positive one favours it over {first}."
