"""Times contenders at equal accuracy."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.contenders import Answer, ours, peers
from benchmarks.workloads import Problem

ACCURACY = 1e-6


@dataclass(frozen=True)
class Result:
    name: str
    shape: str
    seconds: float
    peer: str
    peer_seconds: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def fastest(run: Callable[[], object], repeats: int) -> float:
    """The shortest of `repeats` runs, or of as many more as fit in a second."""
    time.sleep(0.3)  # lets the last contender's BLAS threads stop spinning
    seconds: list[float] = []
    while len(seconds) < repeats or sum(seconds) < 1:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def race(name: str, problem: Problem, repeats: int) -> Result:
    """torchlin at its default tolerance, against the fastest peer at the loosest that reaches the optimum.

    A peer that never gets there is timed at the loosest tolerance that does as well as any, and the note says so.
    """
    reference = (
        ours(problem, tol=1e-9)
        if problem.X.dtype == np.float64
        else ours(replace(problem, X=problem.X.astype(float)), 1e-9)
    )
    judge = problem if reference.alpha is None else replace(problem, alpha=reference.alpha)
    optimum = judge.objective(*reference[:2])

    def excess(answer: Answer) -> float:
        """Relative to J. Choosing another α than the exact fits do is a miss."""
        same_alpha = answer.alpha is None or np.isclose(answer.alpha, judge.alpha)
        return judge.objective(*answer[:2]) / optimum - 1 if same_alpha else np.inf

    if (own := excess(ours(problem))) > ACCURACY:
        raise RuntimeError(f"torchlin ended {own:.1e} above the optimum of {name}.")
    seconds, results = fastest(lambda: ours(problem), repeats), []
    for peer, (solve, tolerances) in peers(problem).items():
        misses = {}
        for tol in tolerances:
            misses[tol] = excess(solve(tol))
            if misses[tol] <= ACCURACY:
                break
        if min(misses.values()) < -1e-8:
            raise RuntimeError(f"{peer} went below the certified optimum of {name}.")
        tol = next(tol for tol, miss in misses.items() if miss <= max(ACCURACY, 1.1 * min(misses.values())))
        note = f"tol {tol:g}" * (tol > 0) + f", ends {misses[tol]:.0e} above" * (misses[tol] > ACCURACY)
        shape = " × ".join(f"{side:,}" for side in problem.X.shape)
        results.append(Result(name, shape, seconds, peer, fastest(partial(solve, tol), repeats), note))
    return min(results, key=lambda result: result.peer_seconds)
