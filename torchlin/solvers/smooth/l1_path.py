"""A smooth loss with an L1 or a group penalty, along a falling sequence of α.

A block of neighbouring α shares a working set, a Hessian H on it, and the Cholesky factor of the support. The quadratic
model predicts each solution from the one before, and a gradient then corrects it by a proximal Newton step D. One pass
over all columns checks the whole block. The dual point is the slopes as the model expects them after the last step,
u + C·Z·D, for the curvature C from which H was made. That satisfies the conditions of optimality exactly, so the gap is
of second order in D, and one or two gradients per α suffice. See Friedman, Hastie and Tibshirani (2010) for paths.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchlin.objective.arrays import Array, repeat_rows
from torchlin.objective.penalties import ScaledPenalty
from torchlin.problem.certificate import ROUNDING, DualPoint, Guess, lower_bound
from torchlin.problem.duality import bound_from
from torchlin.problem.problem import SMALL, Problem
from torchlin.solvers.linalg.blocks import BlockLasso
from torchlin.solvers.linalg.lasso import FactoredLasso

BLOCK, BLOCK_SPAN = 12, 1.8
"""The most α in a block, and the most that α falls in it. Longer blocks save Hessians, and cost gradients."""
MOST_STEPS = 5
"""An α that takes more steps than this gets a new Hessian."""
MOST_BLOCKS = 25
"""After this many Hessians for one α, it is left to a solver for single fits."""
MOST_WEIGHTS = 2500
"""Beyond this many weights in the working set, conjugate gradients cost less than its Hessian."""
FREE_COPY = 2**24
"""Up to this many values in X, a copy of the working set may take over a fifth of its memory."""


def l1_path(problem: Problem, alphas: np.ndarray) -> Iterator[Guess]:
    """For one output or softmax, and positive α. It ends early once the working set would be too large."""
    # Where the whole path costs little, more steps give the weights twice the digits that the gap needs.
    usual = 1e-8 if problem.rows.size * problem.outputs * len(alphas) <= 5 * SMALL else 2.0
    if not problem.is_small:
        problem = problem.with_compressed_rows()
    unit, trend = problem.changed(alpha=1.0).penalty, problem.zeros()
    weights = unit.prox(problem.zeros(), 1.0)  # bounds may exclude zero
    gradient = outlook = problem.evaluate(weights).gradient
    precision, done, attempts = usual, 0, 0
    while done < len(alphas):
        block = alphas[done : done + BLOCK]
        block = block[block * BLOCK_SPAN >= block[0]]
        chosen = _choose(unit, weights, gradient, outlook, block)
        if chosen.sum() > MOST_WEIGHTS:
            return
        working_set = WorkingSet(problem, unit, chosen, weights, weights + trend * (len(block) + 1) / 2, block[0])
        steps = working_set.solve(block, precision)
        guesses, gradients = working_set.certify(block, steps)
        count = next((k for k, guess in enumerate(guesses) if not _is_proved(problem, guess)), len(guesses))
        count = min(count, working_set.solved)
        attempts = 0 if count else attempts + 1
        if attempts >= MOST_BLOCKS or (attempts and working_set.is_stuck):
            count, attempts = 1, 0
        yield from guesses[:count]
        done += count

        last = min(count, len(guesses) - 1)
        is_complete = count == len(guesses)
        trend = guesses[last].weights - guesses[last - 1].weights if count > 1 else 0 * trend
        weights, gradient, outlook = guesses[last].weights, gradients[last], gradients[-1]
        if is_complete and count > 1:  # each correlation is taken to go on as it has
            outlook = gradient + (gradient - gradients[0]) * min(BLOCK / (count - 1), 3) * block[last] / block[0]
        if is_complete:
            precision = min(2 * precision, usual)
        elif count < working_set.solved and not (unit.violations(gradient)[~chosen] > block[last]).any():
            precision /= 30


def path_slack(problem: Problem) -> float:
    """A `BlockLasso`'s slack: well within the gap, and none where more digits cost little."""
    return 0.0 if problem.is_small else problem.tol / 30


def _is_proved(problem: Problem, guess: Guess) -> bool:
    return problem.gap(guess.objective, guess.bound) <= problem.allowed_gap(guess.objective)


def _choose(
    unit: ScaledPenalty, weights: np.ndarray, gradient: np.ndarray, outlook: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Which weights may move: the support, and those whose correlation is near its limit, now or by the `outlook`."""
    urgency = np.maximum(unit.violations(gradient) * (1.1 / block[0]), unit.violations(outlook) / block[-1])
    chosen = (weights != 0) | (urgency == np.inf)
    urgency[chosen] = 0
    wanted = np.flatnonzero(urgency > 0.8)
    room = max(int(chosen.sum()), 100)
    if len(values := urgency.ravel()[wanted]) > room:  # a group's weights tie, and so enter together
        wanted = wanted[values >= np.partition(values, -room)[-room]]
    chosen.ravel()[wanted] = chosen.ravel()[urgency.argmax()] = True  # so that it is never empty
    return chosen


class WorkingSet:
    """The problem on the `chosen` weights, with the Hessian at the weights `middle`. `unit` is the penalty at α = 1."""

    def __init__(
        self, problem: Problem, unit: Any, chosen: np.ndarray, weights: np.ndarray, middle: np.ndarray, alpha: float
    ) -> None:
        rows, loss, self.problem = problem.rows, problem.loss, problem
        self.columns = np.flatnonzero(chosen.any(axis=0))
        if rows.width <= MOST_WEIGHTS and len(self.columns) > rows.width * (0.7 if rows.size <= FREE_COPY else 0.2):
            self.columns = np.arange(rows.width)
            chosen |= not loss.coupled
        self.rows = rows if len(self.columns) == rows.width else rows.columns(self.columns)
        self.chosen = chosen[:, self.columns]
        self.curvature = self.rows.curvature(loss, middle[:, self.columns])
        hessian = (
            self.rows.softmax_hessian(self.curvature, self.chosen)
            if loss.coupled
            else self.rows.gram(self.curvature[:, 0])
        )
        own_column = self.columns[self.chosen.nonzero()[1]]
        self.l1, self.l2 = unit.l1[own_column], unit.l2[own_column]
        np.fill_diagonal(hessian, hessian.diagonal() + alpha * self.l2)
        if loss.coupled:  # the intercepts could all move together, so hold their sum in place
            intercepts = problem.factors[own_column] == 0
            hessian[np.ix_(intercepts, intercepts)] += 1 / problem.outputs**2
        start, slack = weights[chosen], path_slack(problem)
        self.model = (
            FactoredLasso(hessian, start) if unit.separable else BlockLasso(hessian, start, unit.blocks(chosen), slack)
        )
        self.unit = unit
        self.solved, self.is_stuck = 0, False

    def solve(self, alphas: np.ndarray, precision: float) -> np.ndarray:
        """For each α, the weights before and after its last step. It stops at the first that is not `solved`.

        An α is solved once a step aims at less than `precision` times the allowed gap.
        """
        model, problem = self.model, self.problem
        steps: list[tuple[np.ndarray, np.ndarray]] = []
        value, gradient = self._evaluate(model.x)
        drift = 0 * gradient
        for alpha in alphas.tolist():
            l1, l2 = alpha * self.l1, alpha * self.l2
            objective = value + model.penalty(l1, l2)
            # The model's error over the last α is about what it will be over this one.
            before, (expected, _, _) = model.x, model.step(gradient + drift, l1, l2)
            for count in range(MOST_STEPS):
                length, allowed = 1.0, problem.allowed_gap(objective)
                while length > 1e-3:
                    value, gradient = self._evaluate(model.x)
                    trial = value + model.penalty(l1, l2)
                    if trial <= objective * (1 + ROUNDING) + allowed * (count == 0):
                        break
                    length, model.x = length / 4, (3 * before + model.x) / 4
                else:
                    self.is_stuck = not steps and count == 0
                    return np.array([*steps, (before, before)])
                if steps:
                    drift += gradient - expected
                before, objective = model.x, trial
                expected, decrease, change = model.step(gradient, l1, l2)
                if decrease <= max(precision * problem.allowed_gap(objective), ROUNDING * objective):
                    break
                if length < 1 or count == MOST_STEPS - 1:
                    return np.array([*steps, (before, before)])
            steps.append((before, model.x))
            value, gradient = value + change, expected
            self.solved += 1
        return np.array(steps)

    def certify(self, alphas: np.ndarray, steps: np.ndarray) -> tuple[list[Guess], np.ndarray]:
        """J and a bound for the weights after each step, and the dual points' correlations with all columns."""
        problem, rows, loss, count = self.problem, self.problem.rows, self.problem.loss, len(steps)
        narrow = np.zeros((2, count, *self.chosen.shape))
        narrow[:, :, self.chosen] = steps.swapaxes(0, 1)

        def duals(scores: Array, span: slice, count: int) -> tuple[Array, Array, Array]:
            """Each row becomes one per α, so that the loss takes them all in one call."""
            middle = scores.shape[1] // 2
            before, after = (half.reshape(-1, problem.outputs) for half in (scores[:, :middle], scores[:, middle:]))
            target, curvature = (repeat_rows(part[span], count) for part in (rows.target, self.curvature))
            dual = loss.derivatives(before, target)[1] + loss.curvature_times(curvature, after - before)
            return loss.confine(dual, target), after, target

        def respond(scores: Array, span: slice) -> list[Array]:
            dual, after, target = duals(scores, span, count)
            parts = dual, dual * dual, loss.conjugate(dual, target), loss.derivatives(after, target)[0]
            return [part.reshape(len(scores), count * part.shape[1]) for part in parts]

        correlations, squares, conjugates, losses = rows.sweep(narrow.reshape(-1, self.rows.width), respond, self.rows)
        correlations = correlations.reshape(count, problem.outputs, -1)
        weights = np.zeros_like(correlations)
        weights[..., self.columns] = narrow[1]
        # A column whose correlation stays within its L1 strength adds nothing to J or to the bound.
        is_relevant = self.unit.violators(correlations, alphas[:count])
        is_relevant[self.columns] = True
        relevant = np.flatnonzero(is_relevant)
        regulariser, gain = problem.regulariser.columns(relevant), problem.gain[is_relevant[: len(problem.gain)]]
        factors, roundings = problem.factors[relevant], np.sqrt(squares).reshape(count, -1, 1) * problem.noise[relevant]
        guesses, own_weights, own_correlations = [], weights.take(relevant, axis=2), correlations.take(relevant, axis=2)
        for k, conjugate in enumerate(conjugates.reshape(count, -1).sum(axis=1).tolist()):
            penalty, own = regulariser.scaled(alphas[k], factors, gain), own_weights[k]
            # loss* is convex and loss*(0) ≤ 0, so it lies below the line from there.
            dual = DualPoint(own_correlations[k], roundings[k], conjugate.__mul__)
            guess = Guess(weights[k], float(losses[k]) + penalty.value(own), lower_bound(dual, penalty, own))
            if guess.bound == 0 and k < self.solved:  # confining the dual point has left it out of balance
                dual = duals(self.rows.scores(narrow[:, k].reshape(-1, self.rows.width)), slice(None), 1)[0]
                guess = guess._replace(bound=bound_from(problem.changed(alpha=alphas[k]), guess.weights, dual))
            guesses.append(guess)
        return guesses, correlations

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if len(x) == self.chosen.size:
            value, gradient, _ = self.rows.evaluate(self.problem.loss, x.reshape(self.chosen.shape))
            return value, gradient.ravel()
        weights = np.zeros(self.chosen.shape)
        weights[self.chosen] = x
        value, gradient, _ = self.rows.evaluate(self.problem.loss, weights)
        return value, gradient[self.chosen]
