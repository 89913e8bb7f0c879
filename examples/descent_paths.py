"""Four kinds of gradient descent on the contours of the loss: python examples/descent_paths.py [OUTPUT.png]

Each dot is one epoch. With features of one scale the contours are nearly round. Batch descent heads smoothly for the
minimum, stochastic descent gets there at once but keeps jumping about, a mini-batch jumps less, and SAG overshoots and
then settles. With one feature on a larger scale the bowl is a narrow valley. Its steep sides demand a small rate, so
all four crawl along its floor.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchlin import LinearRegression
from torchlin.analysis.style import BLACK, COLOURS, as_png, panels
from torchlin.objective.losses import SquaredError

EPOCHS = 20
DRAWS = {"sampling": "replacement", "seed": 0}
METHODS: list[tuple[str, str, dict[str, Any]]] = [
    ("Batch", "o-", {"solver": "gd", "lr": 0.1}),
    ("Stochastic", "o:", {"solver": "sgd", "lr": 0.04, "solver_options": DRAWS}),
    ("Mini-batch of 5", "o--", {"solver": "sgd", "lr": 0.04, "solver_options": DRAWS | {"batch_size": 5}}),
    ("SAG", "o-.", {"solver": "sag", "lr": 0.02}),
]


def path(X: np.ndarray, y: np.ndarray, **settings: Any) -> np.ndarray:
    """The weights at the start and after each epoch. The draws are seeded, so a longer fit retraces a shorter one."""
    settings |= {"fit_intercept": False, "standardize": False}
    fits = [LinearRegression(max_iter=epochs, **settings).fit(X, y) for epochs in range(1, EPOCHS + 1)]
    return np.array([np.zeros(2), *(fit.coef_ for fit in fits)])


def draw() -> Figure:
    rng = np.random.default_rng(1)
    scaled, noise = rng.normal(size=(20, 2)), rng.normal(size=20)
    scaled = (scaled - scaled.mean(axis=0)) / scaled.std(axis=0)
    grid = np.stack(np.meshgrid(np.linspace(-0.3, 4.7, 120), np.linspace(-0.3, 3.4, 120)), axis=-1)

    figure, each = panels(4, width=2.6, height=2.5, rows=2)
    for axes, (scaling, scale) in zip([each[:4], each[4:]], [("scaled", 1), ("unscaled", 5)], strict=True):
        X = scaled * [1, scale]
        y = X @ [3.5, 2] + noise
        loss = SquaredError().value(grid @ X.T, y).mean(axis=-1)
        best = LinearRegression(fit_intercept=False).fit(X, y).coef_
        for ax, colour, (name, style, settings) in zip(axes, COLOURS, METHODS, strict=False):
            # The root spaces the contours evenly.
            ax.contour(*grid.T, np.sqrt(loss - loss.min()).T, levels=7, colors="0.8", linewidths=0.7)
            # The steepest curvature grows as the square of the scale, and a stable rate shrinks with it.
            weights = path(X, y, **settings | {"lr": settings["lr"] / scale**2})
            ax.plot(*weights.T, style, color=colour, linewidth=1.2, markersize=2.5, label="path")
            ax.plot(*best, "+", color=BLACK, markersize=9, label="minimum")
            ax.set(title=f"{name}, {scaling}", xlabel="weight w₁", ylabel="weight w₂", aspect="equal")
    figure.suptitle(f"{EPOCHS} epochs from (0, 0) towards the minimum (+). Unscaled, feature 2 is five times as large.")
    return figure


if __name__ == "__main__":
    figure = draw()
    Path(sys.argv[1] if len(sys.argv) > 1 else "descent_paths.png").write_bytes(as_png(figure))
