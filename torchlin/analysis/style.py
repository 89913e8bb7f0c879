"""What all figures share. They are built without pyplot, so they need no screen and leave its state alone."""

import io
import re
import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLOURS
GREY = "#777777"


def panels(count: int = 1, width: float = 5.6, height: float = 3.7, rows: int = 1) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes in each row, each of this size in inches."""
    figure = Figure(figsize=(width * count, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, count, squeeze=False).flat)
    for each in axes:
        each.set_prop_cycle(color=COLOURS)
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def logarithmic(axes: Any, which: str) -> None:
    """With plain labels and no minor ticks, which take most of the time that drawing a figure does."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if np.ptp(np.log10(axis.get_view_interval())) < 2 else (1,), numticks=7)
    )


def as_text(name: Any, limit: int = 36) -> str:
    """A user's name or label, which matplotlib must not read as mathematics or hide for its leading underscore."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(name))
    text = text if len(text) <= limit else f"{text[: limit - 1]}…"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables have the names in any script
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
