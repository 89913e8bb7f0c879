"""`torchlin train` on large Parquet tables: its time beside pyarrow's, and how its memory grows with the rows."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

ROWS, FILE_ROWS, FEW_ROWS = 5_000_000, 250_000, 5000
# For each table: its columns of numbers, the levels of each of its categories, and whether it has the other kinds.
TABLES = {
    "numbers": (99, (), False),
    "mixed": (12, (3, 5, 12, 30), True),
    "many levels": (12, (3, 5, 12, 30, 500), True),
}
LOSSES = {"mse": "y", "huber": "y", "absolute": "y", "poisson": "count", "logistic": "label", "hinge": "label"}
POLL_SECONDS = 0.002


def make_part(kind: str, rows: int, generator: np.random.Generator, target: str) -> pa.Table:
    """Besides numbers and categories there may be missing cells, whole numbers, a boolean, a time and an identifier."""
    numbers, levels, is_mixed = TABLES[kind]
    columns: dict[str, Any] = {f"x{k}": generator.standard_normal(rows) for k in range(numbers)}
    score = sum(values / (k + 1) for k, values in enumerate(columns.values())) + generator.standard_normal(rows)
    for count in levels:
        codes = (count * generator.random(rows) ** 2).astype(int)
        names = pa.array([f"level {k}" for k in range(count)])
        columns[f"c{count}"] = names.take(pa.array(codes, mask=generator.random(rows) < 0.01))
        score += np.sin(codes)
    if is_mixed:
        columns |= {name: pa.array(columns[name], mask=generator.random(rows) < 0.05) for name in ("x1", "x5", "x9")}
        columns["visits"], columns["member"] = generator.poisson(3, rows), generator.random(rows) < 0.3
        columns["when"] = np.datetime64("2020-01-01", "s") + generator.integers(0, 10**8, rows)
        columns["order"] = pc.binary_join_element_wise(
            "A", pa.array(generator.integers(0, 2**50, rows)).cast("str"), ""
        )
    if target == "label":
        return pa.table(columns | {target: pa.array(["no", "yes"]).take((score > 1).astype(int))})
    return pa.table(columns | {target: generator.poisson(np.exp(score / 3)) if target == "count" else score})


def write_table(folder: Path, kind: str, rows: int, seed: int, target: str = "y") -> Path:
    """A folder of files, written with pyarrow's defaults."""
    folder.mkdir()
    generator = np.random.default_rng(seed)
    for start in range(0, rows, FILE_ROWS):
        part = make_part(kind, min(FILE_ROWS, rows - start), generator, target)
        pa.parquet.write_table(part, folder / f"part-{start}.parquet")
    os.sync()  # or the run would wait for these files to reach the disk
    return folder


def reading_seconds(folder: Path) -> float:
    """pyarrow streams the files on all cores and keeps nothing, which is faster than its `read_table`."""
    start = time.perf_counter()
    for file in folder.iterdir():
        for _ in pa.parquet.ParquetFile(file).iter_batches():
            pass
    return time.perf_counter() - start


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    features: int


def train(folder: Path, loss: str = "mse", *flags: str, watch: bool = False) -> Run:
    """A first run, which builds the cache. The peak is that of its anonymous memory, which leaves out mapped files."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as root:
        command = [sys.executable, "-m", "torchlin", "train", "--config=ridge.yaml", "--model.solver=auto"]
        command += [f"--model.loss={loss}", "--model.alpha=1e-4", f"--trainer.default_root_dir={root}"]
        command += [f"--data.source={folder}", f"--data.target={LOSSES[loss]}", "--data.on_disk=true", *flags]
        start, peak = time.perf_counter(), 0
        with subprocess.Popen(command, env=os.environ | {"TORCHLIN_CACHE_DIR": root}, stdout=subprocess.DEVNULL) as run:
            while watch and run.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{run.pid}/status").read_text())
                    peak = max(peak, 1024 * int(found[1]) if found else 0)
                time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - start
        if run.returncode:
            raise subprocess.CalledProcessError(run.returncode, command)
        summary = json.loads(next(Path(root).rglob("summary.json")).read_text())
    if not summary["converged"]:
        raise RuntimeError(f"The fit with the loss {loss} did not converge.")
    return Run(seconds, peak, len(summary["coefficients"]))


def parquet_speed(seed: int, size: float, repeats: int) -> Iterator[str]:
    """Starting is the same command on 5,000 rows: imports, the Trainer and the run folder. Each time is the least."""
    yield "| table | rows | features | size | pyarrow | starting | whole run | ÷ pyarrow | without starting |"
    yield "| --- | --: | --: | --: | --: | --: | --: | --: | --: |"
    for kind, (numbers, *_) in TABLES.items():
        rows = int(ROWS * size * (1 if numbers > 50 else 2))
        with tempfile.TemporaryDirectory() as root:
            small, large = (write_table(Path(root, str(count)), kind, count, seed) for count in (FEW_ROWS, rows))
            starting = min(train(small).seconds for _ in range(repeats + 1))
            reading = min(reading_seconds(large) for _ in range(repeats + 1))
            seconds, _, features = min(train(large) for _ in range(repeats))
            gigabytes = sum(file.stat().st_size for file in large.iterdir()) / 1e9
        times = f"{reading:.2f} s | {starting:.1f} s | {seconds:.1f} s"
        ratios = f"{seconds / reading:.1f}× | {(seconds - starting) / reading:.1f}×"
        yield f"| {kind} | {rows:,} | {features} | {gigabytes:.1f} GB | {times} | {ratios} |"


def bytes_per_row(seed: int, size: float, repeats: int) -> Iterator[str]:
    """On the mixed table, with no rows held out, since a training row takes the most. It needs Linux."""
    few = int(ROWS * size / 5)
    yield f"| loss | peak on {few:,} rows | on {10 * few:,} | growth per row |\n| --- | --: | --: | --: |"
    for target in dict.fromkeys(LOSSES.values()):
        with tempfile.TemporaryDirectory() as root:
            tables = [write_table(Path(root, str(count)), "mixed", count, seed, target) for count in (few, 10 * few)]
            for loss in (loss for loss, own in LOSSES.items() if own == target):
                flags = "--data.val_fraction=0", "--data.test_fraction=0"
                train(tables[0], loss, *flags)  # compiling a kernel takes memory too
                low, high = (train(table, loss, *flags, watch=True).peak_bytes for table in tables)
                growth = (high - low) / (9 * few)
                yield f"| `{loss}` | {low / 1e6:,.0f} MB | {high / 1e6:,.0f} MB | {growth:.0f} bytes |"
