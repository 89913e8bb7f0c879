"""Early stopping on a polynomial of degree 20: python examples/early_stopping.py [OUTPUT.png]

The rows come from a parabola. The training error keeps falling, but the validation error turns upwards once the
model starts to fit the noise. `EarlyStopping` waits, ends the run, and restores the weights of the best epoch.
"""

import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer
from matplotlib.figure import Figure

from torchlin import LinearRegression
from torchlin.analysis.style import BLACK, BLUE, GREEN, GREY, PINK, RED, as_png, panels
from torchlin.callbacks import EarlyStopping
from torchlin.data import TableDataModule

GRID = pd.DataFrame({"x": np.linspace(-1, 1, 200)})
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class RecordedStopping(EarlyStopping):
    def on_train_start(self, trainer: Trainer, model: LinearRegression) -> None:
        self.errors: list[list[float]] = []

    def on_train_epoch_end(self, trainer: Trainer, model: LinearRegression) -> None:
        super().on_train_epoch_end(trainer, model)
        self.errors.append([float(trainer.callback_metrics[tag]) for tag in ("rmse/train", "rmse/val")])

    def on_train_end(self, trainer: Trainer, model: LinearRegression) -> None:
        self.last_fit = model.predict(GRID)  # before the best weights are restored


def draw() -> Figure:
    rng = np.random.default_rng(8)  # a sample on which the overfitting is easy to see
    x = np.concatenate([np.linspace(-1, 1, 12), rng.uniform(-1, 1, 200)])
    frame = pd.DataFrame({"x": x, "y": 2 * x**2 + x + rng.normal(size=len(x))})
    train, val = frame[:12], frame[12:]
    data = TableDataModule(train, "y", degree=20, val_source=val, test_fraction=0, batch_size=200, seed=0)
    model, stopping = LinearRegression(solver="gd"), RecordedStopping(monitor="rmse/val", patience=100)
    Trainer(max_epochs=1000, accelerator="cpu", callbacks=[stopping], **QUIET).fit(model, data)

    figure, (curves, fits) = panels(2, width=4.8)
    train_error, val_error = np.transpose(stopping.errors)
    epochs, best = np.arange(1, len(val_error) + 1), val_error.argmin()
    curves.plot(epochs, train_error, "--", color=BLUE, label="training")
    curves.plot(epochs, val_error, "-", color=RED, label="validation")
    curves.plot(epochs[best], val_error[best], "o", color=BLACK, label=f"validation minimum: epoch {epochs[best]}")
    curves.set(xscale="log", xlabel="epoch (log scale)", ylabel="root mean squared error (units of y)")
    curves.legend()
    fits.scatter(train.x, train.y, s=14, color=GREY, label="training rows")
    fits.plot(GRID.x, 2 * GRID.x**2 + GRID.x, ":", color=BLACK, label="truth")
    fits.plot(GRID.x, model.predict(GRID), "-", color=GREEN, label=f"restored: epoch {epochs[best]}")
    fits.plot(GRID.x, stopping.last_fit, "-.", color=PINK, label=f"last: epoch {epochs[-1]}")
    fits.set(xlabel="feature x", ylabel="target y", xticks=[-1, -0.5, 0, 0.5, 1])
    fits.legend()
    return figure


if __name__ == "__main__":
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")  # its advice on hardware, and its own deprecated calls
    figure = draw()
    Path(sys.argv[1] if len(sys.argv) > 1 else "early_stopping.png").write_bytes(as_png(figure))
