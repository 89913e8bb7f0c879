"""A certified linear fit on the features of each of a network's layers."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.utils.data import DataLoader

from torchlin.arguments import choice, fraction
from torchlin.data.batch_forms import check_keys, inputs_of
from torchlin.data.batches import Batches
from torchlin.data.loaders import in_order
from torchlin.data.splits import split_rows
from torchlin.errors import InputError, NotFittedError
from torchlin.integrations.probing import scoring
from torchlin.integrations.probing.backbone import find_layers
from torchlin.integrations.probing.features import Extracted, Extractor
from torchlin.integrations.probing.pooling import POOLINGS, Pooling
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.models.fitting import unfitted_copy
from torchlin.models.overconfidence import without_notice
from torchlin.selection.search import USUAL_ALPHAS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Head = LinearRegressor | LinearClassifier
HELD_OUT = 0.2
# A classifier's path costs a fit per α, and its accuracy hardly changes within a factor of five.
CLASSIFIER_ALPHAS = 13
# The fits that only compare values of α need no more than this. The head itself is fitted to its own tol.
SEARCH_TOL = 1e-3


class LinearProbe:
    """What a linear model gets on a frozen network's features, layer by layer.

    The backbone stays on its device, and its weights, buffers, modes and hooks are left as they were.

    Args:
        backbone: Any module. It is called with a batch's inputs, or with those entries of a dict that it names.
        layers: Names from `named_modules()`, in which `*` stands for one part. None is the backbone's "output".
        head: The model that each layer gets a copy of. None is `LinearClassifier(alpha="cv")`.
        pooling: How tokens become one vector: "mean", "first" or "last", each within the `attention_mask`. Feature
            maps are averaged over their positions, and "channels" does that for (batch, channels, time) too. "flatten"
            keeps everything. A function gets the layer's output and, if it takes a second argument, the mask.
        batch_keys: The keys or positions of a batch's inputs, target and perhaps weights. None is the head's.
        cache_dir: A folder in which features are kept for the next run.
        control: Whether to also fit each layer to shuffled labels, which shows the score that chance gives.
        level: The coverage of the confidence intervals.

    After `fit`:
        results_: A DataFrame with one row per layer.
        heads_: Each layer's fitted model.
        best_layer_: The layer with the highest score. `head` is then its model.
    """

    def __init__(
        self,
        backbone: nn.Module,
        layers: str | Sequence[str] | None = None,
        head: Head | None = None,
        *,
        pooling: Pooling = "mean",
        batch_keys: Sequence[str | int] | None = None,
        cache_dir: str | os.PathLike | None = None,
        control: bool = False,
        level: float = 0.95,
    ) -> None:
        self.head = self._template = LinearClassifier(alpha="cv") if head is None else head
        if not isinstance(backbone, nn.Module) or not isinstance(self.head, Head):
            raise InputError("backbone must be an nn.Module, and head a LinearClassifier or a LinearRegressor.")
        if isinstance(self.head.arguments.get("threshold"), str):
            raise InputError("A threshold chosen on the validation rows would flatter their score. Give it a number.")
        if not callable(pooling):
            choice("pooling", pooling, POOLINGS, " A function will do too.")
        self.backbone, self.control = backbone, control
        self.level = fraction("level", level)
        keys = check_keys(batch_keys) or self.head.settings.batch_keys
        self._extractor = Extractor(backbone, find_layers(backbone, layers), pooling, keys, cache_dir)

    @without_notice()
    def fit(
        self, train_loader: Any, val_loader: Any = None, *, progress: Callable[[float, str], None] | None = None
    ) -> Self:
        """With no `val_loader`, a fifth of the rows is held out for the score, and the heads are refitted on all."""
        import pandas as pd

        report = progress or (lambda share, step: None)
        report(0, "features")
        whole = train = self._extractor.of_loader(train_loader)
        if (is_classes := self.metric == "accuracy") and whole.target.size != len(whole.target):
            raise InputError(
                f"A classifier takes one label per row, but the targets have the shape {whole.target.shape}."
            )
        if val_loader is None:
            strata = (
                np.unique(whole.target, return_inverse=True)[1].ravel() if is_classes else np.zeros(len(whole.target))
            )
            rows = split_rows(strata, HELD_OUT, 0, seed=0)
            train, val = _take(whole, rows["train"]), _take(whole, rows["val"])
        else:
            val = self._extractor.of_loader(val_loader)
        heads, results = {}, []
        for done, layer in enumerate(train.features):
            report(done / len(train.features), layer)
            heads[layer] = head = self._fit_head(layer, train, val)
            scores = self._scores(head, layer, train, val)
            if val_loader is None:
                heads[layer] = head = self._copy(head).fit(whole.features[layer], whole.target, whole.weight)
            fit = {name: getattr(head.report_, name) for name in ("objective", "gap", "converged")}
            alpha = head.fitted_state.alpha
            results.append({"layer": layer, **scores, "features": head.linear.in_features, "alpha": alpha, **fit})
        self.heads_, self.results_ = heads, pd.DataFrame(results)
        self.best_layer_ = results[int(np.argmax(self.results_["score"].fillna(-np.inf)))]["layer"]
        self.head = heads[self.best_layer_]
        return self

    def features(self, x: Any, layer: str | None = None) -> Tensor:
        """The pooled output of a layer, by default the best, for a batch or for a loader's rows, unshuffled."""
        layer = layer or self.best_layer_
        choice("probed layer", layer, self._extractor.layers)
        one = Extractor(self.backbone, {layer: self._extractor.layers[layer]}, self._extractor.pooling)
        keys = self._extractor.keys
        if isinstance(x, DataLoader | Batches) or (
            isinstance(x, list) and all(isinstance(b, tuple | list | Mapping) for b in x)
        ):
            with isolate_rng():
                return torch.cat([one.of_inputs(inputs_of(batch, keys))[layer] for batch in in_order(x)[0]])
        if isinstance(x, Mapping):
            x = inputs_of(x, keys if keys and keys[0] in (*x, "*") else None)
        elif isinstance(x, tuple | list) and isinstance(x[0], Tensor | Mapping):
            x = inputs_of(x, keys)
        return one.of_inputs(x)[layer]

    def predict(self, x: Any, layer: str | None = None) -> Any:
        return self._head_of(layer).predict(self.features(x, layer))

    def predict_proba(self, x: Any, layer: str | None = None) -> Any:
        head = self._head_of(layer)
        if not isinstance(head, LinearClassifier):
            raise InputError("Only a classifier gives probabilities.")
        return head.predict_proba(self.features(x, layer))

    @property
    def metric(self) -> str:
        return "accuracy" if self._template.target_kind.has_classes else "r2"

    def figure(self) -> "Figure":
        """The score against the layer, with its interval, the baseline and any control."""
        from torchlin.analysis.style import BLUE, GREY, RED, as_text, panels

        table = self.results_
        figure, (axes,) = panels(width=max(5.6, 2 + 0.3 * len(table)))
        places, reach = np.arange(len(table)), [table["score"] - table["lower"], table["upper"] - table["score"]]
        label = f"probe, with its {self.level:.0%} interval"
        axes.errorbar(places, table["score"], np.clip(reach, 0, None), fmt="o-", color=BLUE, capsize=3, label=label)
        constant = "majority class" if self.metric == "accuracy" else "training mean"
        axes.axhline(table["baseline"].iloc[0], color=GREY, linestyle=":", label=constant)
        if self.control:
            axes.plot(places, table["control"], "s--", color=RED, markersize=4, label="shuffled labels")
        axes.set_xticks(places, [as_text(name, 24) for name in table["layer"]], rotation=40, ha="right")
        axes.set(
            xlabel="layer",
            ylabel="validation accuracy (share of rows)" if self.metric == "accuracy" else "validation R²",
        )
        figure.legend(frameon=False, loc="outside upper right", ncols=3, fontsize="small")
        return figure

    def __getattr__(self, name: str) -> Any:
        if name in ("heads_", "results_", "best_layer_"):
            raise NotFittedError(f"The probe has no {name} yet. Call fit.")
        raise AttributeError(f"'LinearProbe' object has no attribute {name!r}")

    def _head_of(self, layer: str | None) -> Head:
        choice("probed layer", layer or self.best_layer_, self.heads_)
        return self.heads_[layer or self.best_layer_]

    def _copy(self, fitted: Head | None = None, **changes: Any) -> Head:
        """A new head like the given one, or with the α that a `fitted` one chose."""
        template = self._template
        changes["in_features"] = None
        if isinstance(template, LinearClassifier) and template.settings.alpha != "auto":
            changes["alphas"] = (
                CLASSIFIER_ALPHAS if template.settings.alphas == USUAL_ALPHAS else template.settings.alphas
            )
        if fitted is not None and template.settings.chooses_alpha:
            changes |= {"alpha": fitted.alpha_, "l1_ratio": fitted.l1_ratio_, "alphas": USUAL_ALPHAS}
        return unfitted_copy(template, **changes)

    def _fit_head(self, layer: str, train: Extracted, val: Extracted) -> Head:
        for rows in (train, val):
            if not np.isfinite(rows.features[layer]).all():
                raise InputError(f'Layer "{layer}" gives NaN or infinity. Check the inputs, or the precision.')
        given, settings = (train.features[layer], train.target, train.weight), self._template.settings
        if not settings.chooses_alpha:
            return self._copy().fit(*given)
        search = self._copy(tol=max(settings.tol, SEARCH_TOL)).fit(*given)
        head = self._copy(search).fit(*given)
        found = search.fitted_state
        head.fitted_state = replace(head.fitted_state, cv_results=found.cv_results, alpha_method=found.alpha_method)
        return head

    def _scores(self, head: Head, layer: str, train: Extracted, val: Extracted) -> dict[str, float]:
        def score(predicted: Any, rows: Extracted) -> scoring.Score:
            weight = np.ones(len(rows.target)) if rows.weight is None else rows.weight.astype(np.float64)
            return getattr(scoring, self.metric)(predicted, rows.target, weight, self.level)

        # The majority is the validation rows' own, since a sampler may have balanced the training rows.
        is_classes = self.metric == "accuracy"
        usual = scoring.most_common(val.target, val.weight) if is_classes else np.average(train.target, 0, train.weight)
        scores = dict(zip(("score", "lower", "upper"), score(head.predict(val.features[layer]), val), strict=True))
        scores["baseline"] = score(np.broadcast_to(usual, val.target.shape), val).value
        if self.control:
            shuffled = np.random.default_rng(0).permutation(train.target)
            chance = self._copy(head).fit(train.features[layer], shuffled, train.weight)
            scores["control"] = score(chance.predict(val.features[layer]), val).value
        return scores | {
            "train_score": head.evaluate(train.features[layer], train.target, train.weight).get(self.metric, np.nan)
        }


def _take(rows: Extracted, chosen: np.ndarray) -> Extracted:
    features = {layer: values[chosen] for layer, values in rows.features.items()}
    return Extracted(features, rows.target[chosen], None if rows.weight is None else rows.weight[chosen])
