"""A whole path for a loss with a kink on a small table, where a single fit's time is Python's and not the arithmetic's.

The interior-point method gains nothing from a warm start, so the fits for all α and all outputs are independent. They
take their steps together, as one batch.
"""

from collections.abc import Iterator

import numpy as np

from torchlin.problem.certificate import Guess
from torchlin.problem.duality import bound_from
from torchlin.problem.problem import SMALL, Problem
from torchlin.solvers.nonsmooth.design import DenseDesign, Design
from torchlin.solvers.nonsmooth.interior import ZEROS_SETTLED, Iterates

LARGEST_SIDE = 128
"""Of a step's matrix. Beyond it the arithmetic outweighs Python, and LAPACK factorises faster than a plain loop."""
BATCH_KINKS = 20_000
"""The kinks of all fits in a batch. More spread Python's cost further, until the arrays no longer fit in the cache."""
WIDE_LIMIT = 2e-8
"""With L1 and more columns than rows, a step from a lower complementarity, beside J, loses the weights to rounding."""
MOST_STEPS = 60


def interior_path(problem: Problem, alphas: np.ndarray) -> Iterator[Guess]:
    """For an elastic net and falling, positive α. It yields nothing for a problem that it does not suit."""
    rows = problem.rows
    suits = problem.loss.is_piecewise_linear and not rows.sharded
    if not suits or len(rows) * rows.width > SMALL or rows.least_side > LARGEST_SIDE:
        return
    design = DenseDesign(problem.changed(alpha=1.0))
    is_wide = len(design.weighted) < rows.width and design.problem.penalty.has_l1
    enough = min(WIDE_LIMIT if is_wide else ZEROS_SETTLED, problem.tol / 10)
    # Where a weight is about to leave zero, many values are equally good, and the method ends amid them. The fit at
    # the α before is then as good and sparser, so it is kept. An extra fit gives the first α one before it.
    fits = _fits(design, np.append(2 * alphas[0], alphas), enough)
    before, _ = next(fits)
    for alpha, (weights, multiplier) in zip(alphas, fits, strict=True):
        here = problem.changed(alpha=float(alpha))
        kept, new = here.evaluate(before), here.evaluate(weights)
        point = kept if here.penalty.has_l1 and kept.objective <= (1 + enough) * new.objective else new
        bound = bound_from(here, weights, problem.loss.confine(design.per_row(multiplier), rows.target))
        yield Guess(before := point.weights, point.objective, bound)


def _fits(design: Design, alphas: np.ndarray, enough: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each α, the weights of all outputs and the multipliers of their rows."""
    outputs = design.problem.outputs
    kinks = (len(design.weighted) + design.rows.width) * outputs * len(alphas)
    for some in np.array_split(alphas, min(kinks // BATCH_KINKS + 1, len(alphas))):
        solved = _solve(Iterates(design, np.tile(np.arange(outputs), len(some)), np.repeat(some, outputs)), enough)
        yield from zip(*(part.reshape(len(some), outputs, -1) for part in solved), strict=True)


def _solve(iterates: Iterates, enough: float) -> tuple[np.ndarray, np.ndarray]:
    """A fit leaves the batch once its complementarity is this share of J."""
    problem, running = iterates.problem, np.arange(len(iterates.iterate))
    weights, multiplier = np.zeros_like(iterates.iterate), np.zeros_like(iterates.target)
    for steps_left in reversed(range(MOST_STEPS)):
        iterates.step()
        # As the complementarity vanishes, this tends to J.
        objective = np.vecdot(iterates.multiplier, iterates.residual) + np.vecdot(iterates.l2, iterates.iterate**2) / 2
        done = (iterates.complementarity <= enough * objective.clip(1e-6 * problem.baseline)) | (steps_left == 0)
        if done.any():
            weights[running[done]] = iterates.sparse_weights()[done]
            multiplier[running[done]] = iterates.multiplier[done, : iterates.count]
            running = running[~done]
            if not len(running):
                break
            iterates.keep(~done)
    return weights, multiplier
