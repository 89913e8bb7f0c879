"""The notice that a fit with the default α is likely to be overconfident. It reads no rows, so it costs no time."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from torchlin.errors import OverfitWarning
from torchlin.problem.certificate import Report
from torchlin.problem.problem import Problem
from torchlin.training.base import OWN_OBJECTIVE, Model
from torchlin.wording import counted

ROWS_PER_COLUMN = 2
"""With fewer, least squares errs on new rows by over twice the noise, and random classes are separable (Cover 1965)."""
ROWS_PER_WEIGHT = 3
"""With fewer, some rows of some class are nearly always separable from the rest, whatever the mean loss."""
OPTIMISM = 2
"""The log loss of new rows exceeds the training loss by about weights ÷ rows. This many times the loss is too much."""
PENALTY_SHARE, MOST_ROWS = 0.3, 1000
"""Where the penalty is this share of J, it alone limits the weights. On more rows the default α is strong enough."""

_is_silent: ContextVar[bool] = ContextVar("is_silent", default=False)


@contextlib.contextmanager
def without_notice() -> Iterator[None]:
    """For the many fits of an analysis or a probe, which report scores on held-out rows themselves."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def warn_if_overconfident(model: Model, report: Report, problem: Problem) -> None:
    is_default = model.settings.alpha is None and problem.alpha and not report.message.startswith(OWN_OBJECTIVE)
    if is_default and not (_is_silent.get() or problem.rows.comm.rank) and (cause := _cause(model, report, problem)):
        warnings.warn(
            f"{cause}, so with the default alpha the model is likely to be overconfident, and to do worse on new rows. "
            'Use alpha="auto".',
            OverfitWarning,
            stacklevel=4,
        )


def _cause(model: Model, report: Report, problem: Problem) -> str | None:
    rows, loss = problem.rows, problem.loss
    count = max(len(rows), rows.total_weight)  # weights may be counts of rows
    features = len(rows.coordinates.gain)
    may_separate = loss.has_classes and not loss.soft
    if not may_separate and ROWS_PER_COLUMN * features < count:
        return None
    weights = model.variables.read()
    used = int(weights[:, :features].any(axis=0).sum())
    if ROWS_PER_COLUMN * used >= count:
        return f"The fit uses {counted(used, 'column')} on {counted(len(rows), 'row')}"
    if not (may_separate and used):
        return None
    penalty = problem.penalty.value(weights)
    free = np.count_nonzero(weights) * (1 - loss.coupled / problem.outputs)  # softmax has one class too many
    if ROWS_PER_WEIGHT * free >= count * (problem.outputs if model.fitted_state.multilabel else 1):
        return f"The fit has {counted(int(np.count_nonzero(weights)), 'weight')} for {counted(len(rows), 'row')}"
    is_optimistic = free / count > OPTIMISM * (report.objective - penalty)
    is_held_by_penalty = count <= MOST_ROWS and penalty > PENALTY_SHARE * report.objective
    return "The classes are nearly separable" if is_optimistic or is_held_by_penalty else None
