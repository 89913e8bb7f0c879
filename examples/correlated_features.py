"""Lasso, ridge and elastic net on correlated features: python examples/correlated_features.py [OUTPUT.png]

Three features are near copies of the signal that makes the target, and five are noise. The lasso drops the noise, but
splits the weight among the copies by chance. Ridge shares it evenly as α grows, but sets nothing to zero. The elastic
net shares it evenly and drops the noise.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from torchlin import ElasticNet, Lasso, Ridge, regularization_path
from torchlin.analysis.style import COLOURS, GREY, as_png, panels

ROWS, COPIES, NOISE = 60, 3, 5


def make_rows() -> tuple[np.ndarray, np.ndarray]:
    """The copies come first. They correlate at about 0.99, and each is as useful as the others."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=ROWS)
    copies = signal[:, None] + 0.1 * rng.normal(size=(ROWS, COPIES))
    X = np.hstack([copies, rng.normal(size=(ROWS, NOISE))])
    return X, 3 * signal + 1.5 * rng.normal(size=ROWS)


def draw() -> Figure:
    X, y = make_rows()
    models = {"Lasso": Lasso(), "Ridge": Ridge(), "Elastic net, l1_ratio = 0.5": ElasticNet(l1_ratio=0.5)}

    figure, axes = panels(3, width=3.3)
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        path = regularization_path(model, X, y, alphas=np.geomspace(0.03, 30, 60))
        for j, style in enumerate(["-", "--", "-."]):
            ax.plot(path.alphas, path.coefs[:, j], style, color=COLOURS[j], label=f"copy {j + 1}", zorder=3)
        noise = ax.plot(path.alphas, path.coefs[:, COPIES:], ":", color=GREY, linewidth=1)
        noise[0].set_label("noise features")
        ax.set(title=title, xscale="log", xlabel="penalty strength α (log scale)", ylabel="coefficient")
    for ax in axes[1:]:
        ax.sharey(axes[0])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    figure = draw()
    Path(sys.argv[1] if len(sys.argv) > 1 else "correlated_features.png").write_bytes(as_png(figure))
