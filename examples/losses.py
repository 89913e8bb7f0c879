"""The losses for classes and for quantities: python examples/losses.py [OUTPUT.png]

Left: the 0-1 loss counts mistakes, but has no slope to follow. The hinge, logistic and cross-entropy losses are convex
and lie above it, so a small mean loss guarantees few mistakes. For the two logarithmic losses that holds in bits:
torchlin reports them in natural logarithms, which are divided by ln 2 here.

Right: Huber's loss is the square up to δ and a straight line beyond, so a far point pulls no harder than one at δ.
"""

import math
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure

from torchlin.analysis.style import BLACK, BLUE, GREEN, GREY, RED, as_png, panels
from torchlin.objective.losses import Absolute, CrossEntropy, Hinge, Huber, Logistic, SquaredError

DELTA = 1.0


def draw() -> Figure:
    figure, (classes, quantities) = panels(2, width=4.8)
    scores = torch.arange(-300, 301, dtype=torch.float64) / 100

    # Where the target is +1, the score is the margin.
    target, bit = torch.ones_like(scores), math.log(2)
    classes.step(scores, (scores <= 0).double(), color=BLACK, label="0-1")
    classes.plot(scores, Hinge().value(scores, target), "--", color=BLUE, label="hinge")
    classes.plot(scores, Logistic().value(scores, target) / bit, "-.", color=RED, label="logistic (bits)")
    classes.plot(scores, CrossEntropy().value(scores, target) / bit, ":", color=GREEN, label="cross-entropy (bits)")
    classes.set(title="Classification", xlabel="margin y·f (negative is a mistake)", ylabel="loss", ylim=(-0.1, 4))
    classes.legend(frameon=False)

    # Where the target is 0, the score is the residual.
    target = torch.zeros_like(scores)
    quantities.plot(scores, SquaredError().value(scores, target), "-", color=BLUE, label="square")
    quantities.plot(scores, Absolute().value(scores, target), "-.", color=GREEN, label="absolute")
    quantities.plot(scores, Huber(DELTA).value(scores, target), "--", color=RED, label=f"Huber, δ = {DELTA:g}")
    quantities.vlines([-DELTA, DELTA], 0, DELTA**2, color=GREY, linestyle=":")
    quantities.set(title="Regression", xlabel="residual f − y (units of y)", ylim=(-0.15, 6))
    quantities.set_ylabel("loss (units of y², or of y for absolute)")
    quantities.legend(frameon=False, loc="upper center")
    return figure


if __name__ == "__main__":
    figure = draw()
    Path(sys.argv[1] if len(sys.argv) > 1 else "losses.png").write_bytes(as_png(figure))
