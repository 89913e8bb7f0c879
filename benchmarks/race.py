"""Times contenders at equal accuracy."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.contenders import Answer, ours, peers, real_job_peers
from benchmarks.workloads import Problem

ACCURACY = 1e-6
REAL_JOB_ACCURACY = 1e-4
"""How close to torchlin's J a peer must come in a real job. It is looser than what torchlin proves of itself."""
LONG = 5.0
"""A peer's run of more seconds is not repeated. It is long enough for the noise to be a small share."""
SHORT, TURNS = 0.25, 3
"""A shared machine has slow spells of several seconds, so runs shorter than this are timed again in turns."""


@dataclass(frozen=True)
class Result:
    name: str
    shape: str
    seconds: float
    peer: str = ""
    """Empty if no peer ran."""
    peer_seconds: float = np.nan
    note: str = ""
    skipped: tuple[tuple[str, str], ...] = ()
    """Each peer that could not run, and the reason."""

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
    for peer, (solve, tolerances, _) in peers(problem).items():
        misses = {}
        for tol in tolerances:
            misses[tol] = excess(solve(tol))
            if misses[tol] <= ACCURACY:
                break
        if min(misses.values()) < -1e-8:
            raise RuntimeError(f"{peer} went below the certified optimum of {name}.")
        tol = next(tol for tol, miss in misses.items() if miss <= max(ACCURACY, 1.1 * min(misses.values())))
        note = f"tol {tol:g}" * (tol > 0) + f", ends {misses[tol]:.0e} above" * (misses[tol] > ACCURACY)
        results.append(Result(name, problem.shape, seconds, peer, fastest(partial(solve, tol), repeats), note))
    return min(results, key=lambda result: result.peer_seconds)


def race_real_job(name: str, problem: Problem) -> Result:
    """torchlin with its defaults, against the fastest peer.

    A peer is timed at the loosest tolerance that comes close enough to torchlin's J at every α, or at its tightest. A
    peer that does not finish the path does not count. Cross-validation is not judged by J.
    """
    alphas = [problem.alpha] if problem.alphas is None else problem.alphas

    def objectives(answer: Answer) -> np.ndarray:
        if problem.folds:
            return np.ones(1)
        fits = [answer[:2]] if problem.alphas is None else answer.path
        if len(fits) < len(alphas):
            return np.full(len(alphas), np.inf)
        return np.array([replace(problem, alpha=a).objective(*fit) for a, fit in zip(alphas, fits, strict=True)])

    first, answer = _timed(partial(ours, problem))
    own, optimum = (
        Result(name, problem.shape, _shortest(partial(ours, problem), first, compiles=True)),
        objectives(answer),
    )
    contenders, results, runs = real_job_peers(problem), [], {}
    own = replace(own, skipped=tuple((label, peer.missing) for label, peer in contenders.items() if peer.missing))
    for label, peer in contenders.items():
        if peer.missing:
            continue
        for tol in peer.tolerances:
            first, answer = _timed(partial(peer.solve, tol))
            excess = objectives(answer) / optimum - 1
            if excess.min() < -2 * ACCURACY:
                raise RuntimeError(f"{label} went below the certified optimum of {name}.")
            # A tighter tolerance would take longer still, so a peer that is far behind another is not tried further.
            is_beaten = any(first > max(LONG, 2 * other.peer_seconds) for other in results)
            if (miss := float(excess.max())) <= REAL_JOB_ACCURACY or is_beaten:
                break
        if np.isfinite(miss):
            note = f"tol {tol:g}" * (tol > 0) + f", ends {miss:.0e} above" * (miss > REAL_JOB_ACCURACY)
            runs[label] = partial(peer.solve, tol)
            seconds = answer.seconds or _shortest(runs[label], first)
            results.append(replace(own, peer=label, peer_seconds=seconds, note=note))
    for _ in range(TURNS if results and own.seconds < SHORT else 0):
        own = replace(own, seconds=_shortest(partial(ours, problem), own.seconds))
        for k, result in enumerate(results):
            if result.peer_seconds < 2 * min(other.peer_seconds for other in results):
                results[k] = replace(result, peer_seconds=_shortest(runs[result.peer], result.peer_seconds))
    return replace(min(results, key=lambda result: result.peer_seconds, default=own), seconds=own.seconds)


def time_alone(name: str, problem: Problem) -> Result:
    run = partial(ours, problem)
    return Result(name, problem.shape, _shortest(run, _timed(run)[0], compiles=True))


def _timed(run: Callable[[], Answer]) -> tuple[float, Answer]:
    start = time.perf_counter()
    answer = run()
    return answer.seconds or time.perf_counter() - start, answer


def _shortest(run: Callable[[], Answer], first: float, compiles: bool = False) -> float:
    """The shortest of 30 runs, or of as many as take 0.5 to 3 seconds. A `first` that may have compiled is repeated."""
    time.sleep(0.3)  # lets the last contender's BLAS threads stop spinning
    if not compiles and first >= LONG:
        return first
    seconds, answer = _timed(run)
    seconds = min(first, seconds)
    if answer.seconds:  # a peer in a process of its own has repeated itself there
        return seconds
    return min([seconds, *(_timed(run)[0] for _ in range(int(np.clip(30, 0.5 / seconds, 3 / seconds))))])
