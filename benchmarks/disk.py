"""`torchlin train` on a table that is larger than the memory that the process may take."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import torchlin

ROWS, COLUMNS, CAP = 5_000_000, 100, 1_500_000_000
ALPHA, GROUP = 1e-4, 100_000
NAMES = [f"column{k + 1}" for k in range(COLUMNS)]


def make_table(rows: int, seed: int) -> np.ndarray:
    """The last column is the target. Five decimals make the CSV file hold the same numbers, in about as many bytes."""
    generator, table = np.random.default_rng(seed), np.empty((rows, COLUMNS))
    truth = generator.standard_normal(COLUMNS)
    for block in np.array_split(table, -(-rows // GROUP)):
        generator.standard_normal(out=block)
        block[:, -1] = block @ truth
        block.round(5, out=block)
    return table


def write(table: np.ndarray, path: Path) -> None:
    if path.suffix == ".npy":
        np.save(path, table)
        return
    schema = pa.schema(dict.fromkeys(NAMES, pa.float64()))
    plain = {"compression": None, "use_dictionary": False}
    is_csv = path.suffix == ".csv"
    with pa.csv.CSVWriter(path, schema) if is_csv else pa.parquet.ParquetWriter(path, schema, **plain) as writer:
        for start in range(0, len(table), GROUP):
            writer.write_table(pa.table(list(table[start : start + GROUP].T.copy()), schema=schema))


def plain_reading(path: Path) -> float:
    """The seconds that NumPy or pyarrow takes to stream the file's numbers, and do nothing with them."""
    start = time.perf_counter()
    if path.suffix == ".npy":
        np.load(path, mmap_mode="r").sum()
    else:
        for _ in pa.csv.open_csv(path) if path.suffix == ".csv" else pa.parquet.ParquetFile(path).iter_batches():
            pass
    return time.perf_counter() - start


def train(path: Path, *flags: str, cap: int | None = None) -> tuple[float, dict]:
    """The command's seconds and its summary. The cap is RLIMIT_DATA, which counts all but code and mapped files."""
    root = Path(tempfile.mkdtemp(dir=path.parent))
    command = [sys.executable, "-m", "torchlin", "train", "--config=ridge.yaml", "--model.solver=auto"]
    command += [f"--model.alpha={ALPHA}", f"--data.source={path}", f"--data.target={NAMES[-1]}"]
    command += ["--data.val_fraction=0", "--data.test_fraction=0", f"--trainer.default_root_dir={root}", *flags]
    start = time.perf_counter()
    subprocess.run(
        command,
        env=os.environ | {"TORCHLIN_CACHE_DIR": str(path.parent / "cache")},
        preexec_fn=None if cap is None else lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - start, json.loads(next(root.rglob("summary.json")).read_text())


def beyond_memory(seed: int, size: float, repeats: int) -> Iterator[str]:
    """Each figure is from one run, with the files in the system's cache where it has room."""
    yield "| file | size | plain reading | first run | its throughput | later runs | coefficients differ by |"
    yield "| --- | --: | --: | --: | --: | --: | --: |"
    for suffix, share in (("npy", 0.25), ("npy", 0.5), ("npy", 1), ("parquet", 1), ("csv", 1)):
        with tempfile.TemporaryDirectory() as folder:
            table, path = make_table(int(ROWS * size * share), seed), Path(folder, f"rows.{suffix}")
            write(table, path)
            expected = torchlin.Ridge(alpha=ALPHA).fit(table[:, :-1], table[:, -1]).coef_
            del table
            reading, gigabytes = plain_reading(path), path.stat().st_size / 1e9
            (first, summary), (later, _) = train(path, cap=CAP), train(path, cap=CAP)
        error = abs([summary["coefficients"][name] for name in NAMES[:-1]] - expected).max() / abs(expected).max()
        if not (summary["converged"] and error < 1e-9):
            raise RuntimeError(f"The coefficients from {path.name} differ by {error:.1e} from those in memory.")
        times = f"{reading:.1f} s | {first:.0f} s | {1000 * gigabytes / first:.0f} MB/s | {later:.1f} s"
        yield f"| {suffix} | {gigabytes:.1f} GB | {times} | {error:.1g} |"
