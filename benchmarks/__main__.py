"""Prints Markdown tables of torchlin's speed beside its peers', and of its use of memory, disk and processes."""

import argparse
import importlib.util
import os
import platform
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks import disk, epochs, processes, resources, tables
from benchmarks.race import race
from benchmarks.report import HEADER, draw, mean_ratio, table_row
from benchmarks.workloads import GENERATED, REAL, SMALL, build, read
from torchlin import ConvergenceWarning

EPOCHS = {name: getattr(epochs, name) for name in ("sgd_epoch", "sgd_epoch_sparse", "autograd_epoch")}
TABLES = {"csv_ridge": partial(tables.from_csv, "csv_ridge"), "csv_logistic": partial(tables.from_csv, "csv_logistic")}
OWN_RACES = EPOCHS | TABLES
RESOURCES = {name: getattr(resources, name) for name in ("floor", "memory", "growth", "start")}
RESOURCES |= {"beyond_memory": disk.beyond_memory, "processes": processes.processes}
RACES = (*GENERATED, *OWN_RACES, *REAL, *SMALL)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"what to run (default: all): {', '.join([*RACES, *RESOURCES])}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the rows of the generated problems")
    parser.add_argument("--repeats", type=int, default=3, help="the shortest of this many runs counts")
    parser.add_argument("--data", type=Path, help="a folder with svmlight/a9a and tables/housing.csv")
    parser.add_argument("--chart", type=Path, help="a PNG file to draw the ratios in")
    options = parser.parse_args(argv)
    names = options.names or [name for name in (*RACES, *RESOURCES) if options.data or name not in REAL]
    for name in names:
        if name not in RACES and name not in RESOURCES:
            parser.error(f"nothing is called {name!r}; see --help")
        if name in REAL and not options.data:
            parser.error(f"{name} needs --data")
        if name in RACES and not all(map(importlib.util.find_spec, ("skglm", "glum", "statsmodels"))):
            parser.error('the peers are missing; run pip install -e ".[benchmark]"')
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", ConvergenceWarning)
    print(f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads, seed {options.seed}.\n")

    results = []
    for name in (name for name in names if name in RACES):
        if name in OWN_RACES:
            results.append(OWN_RACES[name](options.seed, options.size, options.repeats))
        else:
            problem = read(name, options.data) if name in REAL else build(name, options.seed, options.size)
            results.append(race(name, problem, options.repeats))
        print(f"{HEADER}\n" * (len(results) == 1) + table_row(results[-1]), flush=True)
    if len(counted := [result for result in results if result.name in GENERATED]) > 1:
        print(f"\nGeometric mean of the {len(counted)} generated fits: {mean_ratio(counted):.1f}×.")
    if options.chart and results:
        draw(results, options.chart)
    for name in (name for name in names if name in RESOURCES):
        print()
        for line in RESOURCES[name](options.seed, options.size, options.repeats):
            print(line, flush=True)


if __name__ == "__main__":
    main()
