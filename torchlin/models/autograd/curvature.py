"""How sharply J bends, which decides how long a step may be."""

from torchlin.objective.arrays import Array, namespace
from torchlin.objective.losses import Loss
from torchlin.problem.problem import Problem
from torchlin.solvers.linalg.spectrum import gram_times, largest_eigenvalue, typical_curvature


def stable_rate(problem: Problem, step_rows: int) -> float:
    """1/L, for the curvature L that plain SGD meets on a batch: that of all rows, plus a share of one row's."""
    rows = problem.rows
    whole = largest_eigenvalue(lambda direction: gram_times(problem, direction), rows.width, 20)
    single = float(rows.gram_diagonal().sum()) if step_rows < len(rows) else 0.0
    bend = typical_curvature(problem) * (whole + 4 * single / step_rows) + problem.penalty.l2.max()
    return 1 / float(bend or 1.0)


def curvature_within(loss: Loss, scores: Array, target: Array, reach: Array) -> Array:
    """Each score's curvature, raised to its mean over score ± reach.

    A row where the loss is flat has no curvature, and would not resist a step that carries it far up a slope. The mean
    sees the bend ahead, also where that is a kink.
    """
    xp, here = namespace(scores), loss.derivatives(scores, target)[2]
    if loss.coupled:  # the curvature of softmax in one class is logistic in that class's log-odds
        odds = xp.log(here.clip(1e-300)) - xp.log((1 - here).clip(1e-16))
        rise, here = (xp.tanh((odds + reach) / 2) - xp.tanh((odds - reach) / 2)) / 2, here * (1 - here)
    else:
        rise = loss.derivatives(scores + reach, target)[1] - loss.derivatives(scores - reach, target)[1]
    return xp.maximum(here, rise / (2 * reach))
