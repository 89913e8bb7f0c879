"""The table and the chart."""

import statistics
from pathlib import Path

from benchmarks.race import Result

HEADER = "| workload | shape | torchlin | fastest peer | its time | ratio |\n| --- | --- | --: | --- | --: | --: |"


def table_row(result: Result) -> str:
    peer = f"{result.peer} ({result.note})" if result.note else result.peer
    cells = f"`{result.name}`", result.shape, _time(result.seconds), peer, _time(result.peer_seconds)
    return f"| {' | '.join(cells)} | {result.ratio:.{1 if result.ratio >= 1 else 2}f}× |"


def mean_ratio(results: list[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    results = sorted(results, key=lambda result: result.ratio)
    figure = Figure(figsize=(7.5, 1 + 0.26 * len(results)), layout="constrained")
    axes, ratios = figure.subplots(), [result.ratio for result in results]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    bars = axes.barh([result.name for result in results], [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2g}×" if ratio < 99.5 else f"{ratio:.0f}×" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 2, max(ratios) * 2), xlabel="fastest peer's time ÷ torchlin's time")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.02)
    figure.savefig(path, dpi=110)


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
