"""The score against the layer."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from torchlin.analysis.style import BLUE, GREY, RED, as_text, panels
from torchlin.integrations.probing.scoring import Metric


def layers_figure(table: Any, few_shot: Any, metric: Metric, level: float) -> Figure:
    """The tables are a probe's `results_`, and its `few_shot_` or None."""
    figure, (axes,) = panels(width=max(5.6, 2 + 0.3 * len(table)))
    places, reach = np.arange(len(table)), [table["score"] - table["lower"], table["upper"] - table["score"]]
    label = f"probe, with its {level:.0%} interval"
    axes.errorbar(places, table["score"], np.clip(reach, 0, None), fmt="o-", color=BLUE, capsize=3, label=label)
    axes.axhline(table["baseline"].iloc[0], color=GREY, linestyle=":", label=metric.constant_label)
    if "control" in table:
        axes.plot(places, table["control"], "s--", color=RED, markersize=4, label="shuffled labels")
    by_shots = [] if few_shot is None else list(few_shot.groupby("shots"))
    for (k, rows), shade in zip(by_shots, np.linspace(0.35, 0.85, len(by_shots)), strict=True):
        color, label = colormaps["summer_r"](shade), f"{k}-shot, mean ± SD"
        axes.errorbar(places, rows["mean"], rows["std"], fmt=".-", color=color, linewidth=1, capsize=2, label=label)
    axes.set_xticks(places, [as_text(name, 24) for name in table["layer"]], rotation=40, ha="right")
    axes.set(xlabel="layer", ylabel=f"validation {metric.label}")
    figure.set_figheight(figure.get_figheight() + 0.25 * len(by_shots))  # room for the longer legend
    figure.legend(frameon=False, loc="outside upper right", ncols=3, fontsize="small")
    return figure
