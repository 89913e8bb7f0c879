"""Memory, growth with the rows, and the cost of starting."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.contenders import ours
from benchmarks.race import fastest
from benchmarks.workloads import build

TALL = ("ridge", "lasso_cv", "logistic_l2", "logistic_l1", "huber", "hinge", "softmax", "absolute")
FIRST_FIT = """
import time, lightning, numpy, torch
X = numpy.random.default_rng(0).standard_normal((500, 10))
start = time.perf_counter()
import torchlin
torchlin.LogisticRegression(penalty="l1").fit(X, X[:, 0] + X[::-1, 1] > 0)
print(time.perf_counter() - start)
"""


def memory(seed: int, size: float, repeats: int) -> Iterator[str]:
    """The peak of what NumPy and the kernels allocate during a fit, as a share of X."""
    yield "| peak memory ÷ size of X | float64 | float32 | Fortran order |\n| --- | --: | --: | --: |"
    for name in TALL:
        problem, shares = build(name, seed, size), []
        for convert in (np.float64, np.float32, partial(np.asfortranarray, dtype=np.float64)):
            converted = replace(problem, X=convert(problem.X))
            ours(converted)
            tracemalloc.start()
            ours(converted)
            shares.append(tracemalloc.get_traced_memory()[1] / converted.X.nbytes)
            tracemalloc.stop()
        yield f"| `{name}` | {' | '.join(f'{share:.2f}' for share in shares)} |"


def growth(seed: int, size: float, repeats: int) -> Iterator[str]:
    yield "| workload | time for ten times the rows |\n| --- | --: |"
    for name in (*TALL, "sparse_l2", "sparse_l1"):
        few, many = (fastest(partial(ours, build(name, seed, size * scale)), repeats) for scale in (0.2, 2))
        yield f"| `{name}` | {many / few:.1f}× |"


def start(seed: int, size: float, repeats: int) -> Iterator[str]:
    """In new processes. The fit's time includes importing torchlin, but not torch or Lightning."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", FIRST_FIT], os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, *warm = (float(subprocess.check_output(command, env=environment)) for _ in range(1 + repeats))
    began = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "torchlin", "--help"])
    yield f"`torchlin --help`: {time.perf_counter() - began:.2f} s."
    yield f"Import and first fit: {cold:.1f} s while the kernels compile, and {min(warm):.2f} s once they are cached."


def floor(seed: int, size: float, repeats: int) -> Iterator[str]:
    problem = build("ridge", seed, size)
    runs = partial(ours, problem), lambda: problem.X.T @ problem.X
    fit, product = np.min([[fastest(run, 1) for run in runs] for _ in range(repeats)], axis=0)  # in turns
    yield f"`ridge` takes {fit / product:.2f} times as long as NumPy's XᵀX alone."
