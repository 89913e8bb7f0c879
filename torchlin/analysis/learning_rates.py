"""A grid search over learning rates, for the solvers that have one."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from matplotlib.figure import Figure

from torchlin.analysis.results import Result
from torchlin.analysis.sources import Source
from torchlin.analysis.study import Model, Study
from torchlin.analysis.style import BLUE, GREEN, ORANGE, RED, logarithmic, panels
from torchlin.arguments import count, positive
from torchlin.callbacks import TensorBoard
from torchlin.data import ArrayDataModule
from torchlin.errors import DivergenceError, InputError
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.models.settings import plain
from torchlin.training.quiet import quiet_trainer

RATES = (1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0)
# A rate is right if it closes all but this share of the distance from the starting objective to the optimum.
LEFT_OVER = 0.01
LOOKS = {"too slow": (BLUE, "--"), "right": (GREEN, "-"), "unsteady": (ORANGE, "-."), "diverging": (RED, ":")}


@dataclass(frozen=True)
class RateSearch(Result):
    """Per rate, the objective at the start and after each epoch, and "too slow", "right", "unsteady" or "diverging"."""

    best: float
    rates: list[float]
    outcomes: list[str]
    curves: list[np.ndarray]
    optimum: float

    def figure(self) -> Figure:
        figure, (axes,) = panels(width=7)
        start = max(self.curves[0][0] - self.optimum, 1e-300)
        for rate, outcome, curve in zip(self.rates, self.outcomes, self.curves, strict=True):
            (colour, style), is_best = LOOKS[outcome], rate == self.best
            left = np.clip((curve[np.isfinite(curve)] - self.optimum) / start, 1e-8, 1e3)
            label = f"{rate:g}: {outcome}" + ", the best" * is_best
            axes.plot(left, style, color=colour, linewidth=2.5 if is_best else 1.2, label=label)
            if not 0.9 < left[-1] < 1.1:  # those that hardly move would share a place
                axes.annotate(f" {rate:g}", (len(left) - 1, left[-1]), color=colour, fontsize="small", va="center")
        axes.set(xlabel="epoch", ylabel="objective above the optimum\n(1 at the start)")
        axes.xaxis.get_major_locator().set_params(integer=True)
        logarithmic(axes, "y")
        axes.margins(x=0.08)
        figure.legend(frameon=False, title="learning rate", loc="outside right upper")
        return figure


@torch.inference_mode(False)
def search_learning_rate(
    model: Model,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    rates: Any = RATES,
    epochs: int = 30,
    batch_size: int | None = None,
    log_dir: str | os.PathLike | None = None,
    seed: int = 0,
) -> RateSearch:
    """Trains a copy of the model at each rate. The best ends lowest or, of those that converge, does so first.

    With `log_dir`, each rate is also a TensorBoard run there. `batch_size` defaults to the DataModule's, or 32.
    """
    if model.exact:
        raise InputError('An exact solver has no learning rate. Use solver="gd", "sgd", "sag", "saga" or "autograd".')
    if not (rates := sorted({positive("Each of rates", rate) for rate in plain(rates)})):
        raise InputError("rates is empty. Give the learning rates to try.")
    study = Study(model, Source.of(X, y, sample_weight, None, model.target_kind.has_classes), cv=2, seed=seed)
    rows = study.whole.train_features, study.source.target, study.source.weight
    size = batch_size or getattr(X, "batch_size", 32)
    data = ArrayDataModule(*rows, val_fraction=0, test_fraction=0, batch_size=size, seed=seed, task=model.task)
    start = np.zeros((len(study.source), study.reference.linear.out_features)) + study.reference.scaling.target_shift
    first, optimum = (
        float(study.mean(study.losses(start, study.everything), study.everything)),
        study.reference.report_.objective,
    )
    curves = [np.array([first, *_objectives(study, data, rate, count("epochs", epochs), log_dir)]) for rate in rates]

    reached = [max(curve[-1], optimum * (1 + model.settings.tol)) for curve in curves]
    best = min(range(len(rates)), key=lambda k: (reached[k], len(curves[k])))
    if not reached[best] < first:
        raise DivergenceError(f"Every rate diverged, down to {rates[0]:g}. Try smaller rates.")
    outcomes = [
        "diverging" if not end <= first * (1 + 1e-9)
        else "right" if end - optimum <= LEFT_OVER * (first - optimum)
        else "too slow" if k <= best else "unsteady"
        for k, end in enumerate(reached)
    ]  # fmt: skip
    return RateSearch(rates[best], rates, outcomes, curves, optimum)


def _objectives(study: Study, data: ArrayDataModule, rate: float, epochs: int, log_dir: Any) -> list[float]:
    own = {name: study.model.arguments[name] for name in ("solver", "solver_options")}
    model: LinearRegressor | LinearClassifier = study.variant(**own, **study.whole.structure, lr=rate, max_iter=epochs)
    objectives: list[float] = []
    record = LambdaCallback(on_train_epoch_end=lambda *_: objectives.append(model.report_.objective))
    logger = TensorBoard(log_dir, "", version=f"lr={rate:g}") if log_dir else False
    with quiet_trainer(), contextlib.suppress(DivergenceError):
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        Trainer(accelerator="cpu", max_epochs=epochs, logger=logger, callbacks=record, **quiet).fit(model, data)  # type: ignore[arg-type]
        return objectives
    return [*objectives, np.inf]
