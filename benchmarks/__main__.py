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

from benchmarks import disk, epochs, large_tables, processes, resources, tables, workloads
from benchmarks.datasets import Missing
from benchmarks.race import Result, race, race_real_job, time_alone
from benchmarks.report import HEADER, draw, load, mean_line, save, table_row
from benchmarks.workloads import CORE, GENERATED, GLM, REAL, SINGLE_FITS, SMALL, WITHOUT_PEER
from torchlin import ConvergenceWarning

EPOCHS = {
    name: getattr(epochs, name) for name in ("sgd_epoch", "sgd_epoch_sparse", "sgd_20_epochs_sparse", "autograd_epoch")
}
TABLES = {"csv_ridge": partial(tables.from_csv, "csv_ridge"), "csv_logistic": partial(tables.from_csv, "csv_logistic")}
OWN_RACES = EPOCHS | TABLES
RESOURCES = {name: getattr(resources, name) for name in ("floor", "memory", "growth", "start")}
RESOURCES |= {"beyond_memory": disk.beyond_memory, "processes": processes.processes}
RESOURCES |= {"parquet_speed": large_tables.parquet_speed, "bytes_per_row": large_tables.bytes_per_row}
RACES = (*REAL, *GLM, *WITHOUT_PEER, *GENERATED, *OWN_RACES, *epochs.REAL_ROWS, *SINGLE_FITS, *SMALL)
MEANS = {"real jobs": REAL, "core real jobs": CORE, "GLM and group jobs": GLM, "generated fits": GENERATED}
GROUPS = {
    "real": REAL, "core": CORE, "glm": GLM, "alone": WITHOUT_PEER, "generated": GENERATED, "tables": TABLES,
    "epochs": (*EPOCHS, *epochs.REAL_ROWS), "single": (*SINGLE_FITS, *SMALL), "resources": RESOURCES,
}  # fmt: skip


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = ", ".join([*GROUPS, *RACES, *RESOURCES])
    parser.add_argument("names", nargs="*", help=f"the groups or workloads to run (default: all): {choices}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the rows of the generated problems")
    parser.add_argument("--repeats", type=int, default=3, help="the least number of runs, except of a real job")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("TORCHLIN_REFERENCE_DATA") or None,
        help="the folder of data files that docs/performance.md lists (default: $TORCHLIN_REFERENCE_DATA)",
    )
    parser.add_argument("--chart", type=Path, help="a PNG file to draw the ratios in")
    parser.add_argument("--results", type=Path, default=Path("build/benchmark.jsonl"), help="where each row is saved")
    parser.add_argument("--saved", action="store_true", help="run nothing; print and draw the rows in --results")
    options = parser.parse_args(argv)
    names = [name for given in options.names for name in GROUPS.get(given, [given])]
    names = names or [*RACES, *RESOURCES]
    for name in names:
        if name not in RACES and name not in RESOURCES:
            parser.error(f"nothing is called {name!r}; see --help")
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", ConvergenceWarning)
    if not options.saved:
        machine = f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads"
        print(f"{machine}, seed {options.seed}.\n", flush=True)

    results = _print_table([name for name in REAL if name in names], options)
    results += _print_table([name for name in RACES if name in names and name not in REAL], options)
    if options.chart and results:
        draw(results, options.chart)
    for name in (name for name in names if name in RESOURCES and not options.saved):
        print()
        for line in RESOURCES[name](options.seed, options.size, options.repeats):
            print(line, flush=True)


def _print_table(names: list[str], options: argparse.Namespace) -> list[Result]:
    """Run these workloads. Print their rows, then what was skipped, then the means. Return those that had a peer."""
    results, notes = [], []
    for name in names:
        try:
            results.append(result := _run(name, options))
        except Missing as reason:
            notes.append(f"Skipped `{name}`: {reason}.")
            continue
        if not options.saved:
            save(result, options.results)
        notes += [f"Skipped {peer}: {reason}." for peer, reason in result.skipped]
        print(f"{HEADER}\n" * (len(results) == 1) + table_row(result), flush=True)
    compared, groups = [result for result in results if result.peer], {}
    for what, members in MEANS.items():  # where two groups have the same results, the first names them
        groups.setdefault(tuple(result for result in compared if result.name in members), what)
    notes += [mean_line(counted, what) for counted, what in groups.items() if len(counted) > 1]
    if names:
        print("".join(f"\n{note}\n" for note in dict.fromkeys(notes)), flush=True)
    return compared


def _run(name: str, options: argparse.Namespace) -> Result:
    if options.saved:
        if name not in (saved := load(options.results)):
            raise Missing(f"{options.results} has no row for it")
        return saved[name]
    if name in REAL or name in GLM:
        return race_real_job(name, workloads.real_job(name, options.data))
    if name in WITHOUT_PEER:
        return time_alone(name, workloads.without_peer(name, options.data, options.seed, options.size))
    if name in epochs.REAL_ROWS:
        return epochs.sgd_on_real_rows(name, options.data, options.repeats)
    if name in OWN_RACES:
        return OWN_RACES[name](options.seed, options.size, options.repeats)
    if absent := [peer for peer in ("skglm", "glum", "statsmodels") if importlib.util.find_spec(peer) is None]:
        raise Missing(f'it needs {", ".join(absent)}; run pip install -e ".[benchmark]"')
    if name in SINGLE_FITS:
        return race(name, workloads.read(name, options.data), options.repeats)
    return race(name, workloads.build(name, options.seed, options.size), options.repeats)


if __name__ == "__main__":
    main()
