"""Three losses on a line with outliers: python examples/outliers.py [OUTPUT.png]

A row pulls on the fit with the slope of its loss. Under the square that grows with the residual, so a few wild rows
tilt the whole line. Under the absolute and Huber losses it has a limit, and the fit stays with the other rows.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from torchlin import LinearRegressor
from torchlin.analysis.style import BLACK, BLUE, GREEN, GREY, RED, as_png, panels

INTERCEPT, SLOPE = 1.0, 2.0
FITS = [("square", "mse", "-", BLUE), ("absolute", "absolute", "-.", GREEN), ("Huber", "huber", "--", RED)]


def make_rows() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y, and which rows are outliers: six of sixty, far too low and all on the right."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, size=60)
    y = INTERCEPT + SLOPE * x + rng.normal(size=60)
    is_outlier = np.zeros(60, dtype=bool)
    is_outlier[rng.choice(np.flatnonzero(x > 7), size=6, replace=False)] = True
    y[is_outlier] -= rng.uniform(18, 25, size=6)
    return x, y, is_outlier


def draw() -> Figure:
    x, y, is_outlier = make_rows()
    ends = np.array([0.0, 10.0])

    figure, (ax,) = panels(width=7.0, height=4.4)
    ax.scatter(x[~is_outlier], y[~is_outlier], s=12, color=GREY, alpha=0.6, label="ordinary rows")
    ax.scatter(x[is_outlier], y[is_outlier], marker="x", color=BLACK, label="outliers")
    ax.plot(ends, INTERCEPT + SLOPE * ends, ":", color=BLACK, label=f"truth: slope {SLOPE:.2f}")
    for name, loss, style, colour in FITS:
        model = LinearRegressor(loss=loss, penalty="none").fit(x[:, None], y)
        ax.plot(ends, model.predict(ends[:, None]), style, color=colour, label=f"{name}: slope {model.coef_[0]:.2f}")
    ax.set(xlabel="feature x", ylabel="target y")
    ax.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    figure = draw()
    Path(sys.argv[1] if len(sys.argv) > 1 else "outliers.png").write_bytes(as_png(figure))
