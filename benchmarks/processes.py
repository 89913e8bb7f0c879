"""`Trainer.fit` in two processes beside one, and what they send each other. `torchrun` runs this module in each."""

import json
import logging
import os
import pickle
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from lightning.pytorch import Trainer

import torchlin
from benchmarks.workloads import Problem, build
from torchlin.data import ArrayDataModule
from torchlin.rows import Rows
from torchlin.rows.communicator import ProcessGroup

# A workload, a multiple of its rows, a solver and a batch size.
FITS = (("ridge", 2, "auto", 32), ("logistic_l2", 5, "auto", 32), ("hinge", 5, "auto", 32),
        ("logistic_l2", 5, "autograd", 8192))  # fmt: skip
AUTOGRAD_EPOCHS = 3
QUIET: dict[str, Any] = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


def processes(seed: int, size: float, repeats: int) -> Iterator[str]:
    """Each process has one thread, so that two have twice the cores of one."""
    alone, pair = (_launch(count, seed, size, repeats) for count in (1, 2))
    yield "| workload | solver | shape | one process | two | speed-up | epochs | passes | sent per process |"
    yield "| --- | --- | --- | --: | --: | --: | --: | --: | --: |"
    for (name, *_), one, two in zip(FITS, alone, pair, strict=True):
        if one["solver"] != "autograd" and abs(two["objective"] / one["objective"] - 1) > 1e-6:
            raise RuntimeError(f"Two processes end {name} at {two['objective']}, and one at {one['objective']}.")
        times = f"{one['seconds']:.2f} s | {two['seconds']:.2f} s | {one['seconds'] / two['seconds']:.1f}×"
        work = f"{two['epochs']} | {two['passes']:.0f} | {two['sent'] / 1e6:.1f} MB"
        yield f"| `{name}` | `{two['solver']}` | {two['shape']} | {times} | {work} |"


def _launch(count: int, *arguments: float) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += [f"--nproc-per-node={count}", "-m", "benchmarks.processes", *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    return json.loads(output.splitlines()[-1])


def _fit(problem: Problem, solver: str, batch_size: int) -> tuple[float, Any]:
    kind = torchlin.LinearRegressor if problem.loss == "mse" else torchlin.LinearClassifier
    model = kind(loss=problem.loss, alpha=problem.alpha, solver=solver)
    data = ArrayDataModule(problem.X, problem.y, val_fraction=0, test_fraction=0, batch_size=batch_size)
    epochs = 1000 if model.exact else AUTOGRAD_EPOCHS
    trainer = Trainer(accelerator="cpu", devices=int(os.environ["WORLD_SIZE"]), max_epochs=epochs, **QUIET)
    start = time.perf_counter()
    trainer.fit(model, data)
    return time.perf_counter() - start, model.report_


def _measure(problem: Problem, solver: str, batch_size: int, repeats: int) -> dict[str, Any]:
    counts, total = {"rows": 0, "bytes": 0}, Rows.total

    def counted(rows: Rows, *arguments: Any, **options: Any) -> Any:
        counts["rows"] += len(rows) * (len(rows.matrix.origin) > 1)  # the target's moments read no features
        return total(rows, *arguments, **options)

    def sent(send: Any) -> Any:
        def counting(comm: ProcessGroup, value: Any) -> Any:
            counts["bytes"] += len(pickle.dumps(value))
            return send(comm, value)

        return counting

    senders = {name: sent(getattr(ProcessGroup, name)) for name in ("_add", "collect")}
    with mock.patch.object(Rows, "total", counted), mock.patch.multiple(ProcessGroup, **senders):
        report = _fit(problem, solver, batch_size)[1]
    rows, columns = problem.X.shape
    return {
        "seconds": min(_fit(problem, solver, batch_size)[0] for _ in range(repeats)),
        "shape": f"{rows:,} × {columns}",
        "passes": counts["rows"] / rows,
        "sent": counts["bytes"],
        "epochs": report.iterations,
        "solver": report.solver,
        "objective": report.objective,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    seed, size, repeats = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    results = [_measure(build(name, seed, size * rows), solver, batch, repeats) for name, rows, solver, batch in FITS]
    if os.environ["RANK"] == "0":
        print(json.dumps(results))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
