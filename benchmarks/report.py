"""The table, the file of saved results, and the chart."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.race import Result

HEADER = "| workload | shape | torchlin | fastest peer | its time | ratio |\n| --- | --- | --: | --- | --: | --: |"


def table_row(result: Result) -> str:
    note = "; ".join(filter(None, [result.note, *(f"{peer} skipped" for peer, _ in result.skipped)]))
    peer = (result.peer or "none") + f" ({note})" * bool(note)
    ratio = f"{result.ratio:.{1 if result.ratio >= 1 else 2}f}×"
    comparison = (_time(result.peer_seconds), ratio) if result.peer else ("", "")
    return f"| {' | '.join([f'`{result.name}`', result.shape, _time(result.seconds), peer, *comparison])} |"


def mean_line(results: Sequence[Result], what: str) -> str:
    mean = statistics.geometric_mean(result.ratio for result in results)
    incomplete = sum(bool(result.skipped) for result in results)
    caveat = f" A peer was skipped in {incomplete} of them." * bool(incomplete)
    return f"Geometric mean of the {len(results)} {what}: {mean:.{1 if mean >= 10 else 2}f}×.{caveat}"


def load(path: Path) -> dict[str, Result]:
    """The latest saved result of each workload."""
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return {row["name"]: Result(**row | {"skipped": tuple(map(tuple, row["skipped"]))}) for row in rows}


def save(result: Result, path: Path) -> None:
    """Append one line of JSON, so that a run that is interrupted loses nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(asdict(result)), file=file)


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    results = sorted(results, key=lambda result: result.ratio)
    figure = Figure(figsize=(9, 1 + 0.26 * len(results)), layout="constrained")
    axes, ratios = figure.subplots(), [result.ratio for result in results]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    labels = [f"{result.name} vs {result.peer}" for result in results]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2g}×" if ratio < 99.5 else f"{ratio:.0f}×" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 2, max(ratios) * 2), xlabel="fastest peer's time ÷ torchlin's time")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.02)
    figure.savefig(path, dpi=110)


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
