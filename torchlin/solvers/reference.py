"""A tight lower bound on J for the inexact solvers, taken from an exact fit.

The slopes at noisy weights make a poor dual point: with a small α they can leave a gap a thousand times the true
error. Any lower bound on J holds for all weights, so the bound of an exact fit serves instead. Its weights are dropped.
"""

from weakref import WeakKeyDictionary

import numpy as np

from torchlin.errors import InputError
from torchlin.problem.problem import Problem
from torchlin.problem.rescaling import Rescaling
from torchlin.solvers.auto import fastest
from torchlin.solvers.outputs import start_solver

SMALL = 300_000
"""Up to this many stored values, times outputs, an exact fit is over too soon to be noticed."""
EPOCHS_PER_FIT = 30
"""After this many epochs, an exact fit of any number of rows adds only a fraction to the time already spent."""
MOST_WEIGHTS = 1000
"""Beyond this many weights in one system, the cost of an exact fit cannot be told from the problem's size."""
MOST_STEPS = 50

_bounds: WeakKeyDictionary[Problem, float] = WeakKeyDictionary()


def reference_bound(problem: Problem, epochs: int = 0) -> float:
    """A proved lower bound on J, close to J* where an exact fit is cheap, and otherwise 0.

    `epochs` is how many the caller has run, beside which the cost is judged. The fit is made once per problem.
    """
    if problem not in _bounds and _is_cheap(problem, epochs):
        _bounds[problem] = _exact_bound(problem)
    return _bounds.get(problem, 0.0)


def _is_cheap(problem: Problem, epochs: int) -> bool:
    rows = problem.rows
    if problem.linear_term is not None:
        return False
    if problem.gram_loss is not None and rows.width**3 <= 30 * rows.size * max(epochs, 1):
        return True  # the Gram matrix is there already, and factorising it costs less than the epochs
    if rows.width * (problem.outputs if problem.loss.coupled else 1) > MOST_WEIGHTS:
        return False
    return max(rows.size, len(rows)) * problem.outputs <= SMALL or epochs >= EPOCHS_PER_FIT


def _exact_bound(problem: Problem) -> float:
    if problem.relative_alphas is not None:
        return sum(_exact_bound(problem.output(j)) for j in range(problem.outputs))
    if problem.needs_rescaling:
        rescaling = Rescaling.of(problem)
        return rescaling.outer_bound(_exact_bound(rescaling.inner))
    kind = fastest(problem)
    if kind.unsupported(problem.loss, problem.penalty.regulariser) or not problem.penalty.has_conjugate:
        return 0.0
    try:
        with np.errstate(all="ignore"):
            # The caller's gap includes this fit's, so this one should take up little of the tolerance.
            bound = start_solver(kind, problem.changed(tol=min(problem.tol, 1e-6) / 20)).run(MOST_STEPS).bound
    except (InputError, np.linalg.LinAlgError):  # the exact solver cannot take these columns
        return 0.0
    return float(bound) if np.isfinite(bound) else 0.0
