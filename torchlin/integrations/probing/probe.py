"""A certified linear fit on the features of each of a network's layers."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.utils.data import DataLoader

from torchlin.arguments import choice, count, fraction
from torchlin.data.batch_forms import check_keys, inputs_of
from torchlin.data.batches import Batches
from torchlin.data.loaders import in_order
from torchlin.data.splits import split_groups, split_rows
from torchlin.errors import InputError, NotFittedError
from torchlin.integrations.probing import few_shot, saving, scoring
from torchlin.integrations.probing.backbone import find_layers
from torchlin.integrations.probing.features import Extracted, Extractor
from torchlin.integrations.probing.heads import Head, copy_of, fit_head, for_target, strata
from torchlin.integrations.probing.pooling import POOLINGS, Pooling
from torchlin.models import LinearClassifier
from torchlin.models.fitting import unfitted_copy
from torchlin.models.overconfidence import without_notice

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

HELD_OUT = 0.2
OPTIONS = ("control", "level", "alpha_from", "shots", "seeds")
"""The arguments that a probe keeps, and saves, under their own names."""


class LinearProbe:
    """What a linear model gets on a frozen network's features, layer by layer.

    The backbone stays on its device, and its weights, buffers, modes and hooks are left as they were.

    Args:
        backbone: Any module. It is called with a batch's inputs, or with those entries of a dict that it names.
        layers: Names from `named_modules()`, in which `*` stands for one part. None is the backbone's "output".
        head: The model that each layer gets a copy of. None is `LinearClassifier(alpha="cv")`.
        pooling: How tokens become one vector: "mean", "max", "first" or "last", each within the `attention_mask`.
            "tokens" makes each a row, for labels of shape (batch, tokens). Feature maps are averaged over their
            positions, unless it is "max", and "channels" does that for (batch, channels, time) too. "flatten" keeps
            everything. A function gets the layer's output and, if it takes a second argument, the mask.
        batch_keys: The keys or positions of a batch's inputs, target and perhaps weights. None is the head's.
        cache_dir: A folder in which features are kept for the next run.
        control: Whether to also fit each layer to shuffled labels, which shows the score that chance gives.
        level: The coverage of the confidence intervals.
        alpha_from: What chooses an α that the head leaves open: "folds" of the training rows, or "validation" rows.
        shots: Also fit each layer to this many examples per class. It may be a list.
        seeds: How often those examples are drawn.

    After `fit`:
        results_: A DataFrame with one row per layer.
        heads_: Each layer's fitted model.
        best_layer_: The layer with the highest score. `head` is then its model.
        test_: That layer's score on the test rows, with its interval and baseline. None without a test loader.
        few_shot_: A DataFrame with one row per number of shots and layer. None without `shots`.
    """

    # A probe that was pickled before these existed has none of its own.
    alpha_from, shots, seeds = "folds", list[int](), 5
    test_: dict[str, Any] | None = None
    few_shot_: "DataFrame | None" = None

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
        alpha_from: str = "folds",
        shots: int | Sequence[int] | None = None,
        seeds: int = 5,
    ) -> None:
        self.head = self._template = LinearClassifier(alpha="cv") if head is None else head
        if not isinstance(backbone, nn.Module) or not isinstance(self.head, Head):
            raise InputError("backbone must be an nn.Module, and head a LinearClassifier or a LinearRegressor.")
        if isinstance(self.head.arguments.get("threshold"), str):
            raise InputError("A threshold chosen on the validation rows would flatter their score. Give it a number.")
        if not callable(pooling):
            choice("pooling", pooling, POOLINGS, " A function will do too.")
        choice("alpha_from", alpha_from, ("folds", "validation"))
        self.backbone, self.control, self.alpha_from = backbone, bool(control), alpha_from
        self.level, self.seeds = fraction("level", level), count("seeds", seeds)
        self.shots = [] if shots is None else sorted({count("shots", k) for k in np.ravel(shots).tolist()})
        classes = self.head.target_kind if isinstance(self.head, LinearClassifier) else None
        if self.shots and classes is None:
            raise InputError("shots counts examples per class, so it needs a classifier as the head.")
        keys = check_keys(batch_keys) or self.head.settings.batch_keys
        self._extractor = Extractor(backbone, find_layers(backbone, layers), pooling, keys, cache_dir, classes)

    @without_notice()
    def fit(
        self,
        train_loader: Any,
        val_loader: Any = None,
        *,
        test_loader: Any = None,
        progress: Callable[[float, str], None] | None = None,
    ) -> Self:
        """With no `val_loader`, a fifth of the examples is held out for the score, and the heads are refitted on all.

        `test_loader` is read last, once the layer and α are chosen, and only for that layer.
        """
        import pandas as pd

        if test_loader is not None and (test_loader is train_loader or test_loader is val_loader):
            warnings.warn("The test rows also train or validate, which flatters their score.", stacklevel=3)
        report = progress or (lambda share, step: None)
        report(0, "features")
        whole = self._extractor.of_loader(train_loader)
        template = for_target(self._template, whole.target)
        train, val = _split(template, whole) if val_loader is None else (whole, self._extractor.of_loader(val_loader))
        draws = few_shot.draws(template, train, self.shots, self.seeds)
        judge = val if self.alpha_from == "validation" else None
        heads, results, drawn_heads, drawn_results = {}, [], {}, {}
        for done, layer in enumerate(train.features):
            report(done / len(train.features), layer)
            heads[layer] = head = fit_head(template, layer, train, judge)
            scores = self._scores(template, head, layer, train, val)
            if val_loader is None:
                heads[layer] = head = copy_of(template, head).fit(*whole.arguments(layer))
            fit = {name: getattr(head.report_, name) for name in ("objective", "gap", "converged")}
            alpha = head.fitted_state.alpha
            results.append({"layer": layer, **scores, "features": head.linear.in_features, "alpha": alpha, **fit})
            for k, seeds in draws.items():
                fitted = [few_shot.fit_draw(template, layer, train.take(rows), k, judge) for rows in seeds]
                drawn_heads[k, layer], drawn_results[k, layer] = fitted, few_shot.spread_of(fitted, layer, val)
        best, tested = _best({row["layer"]: row["score"] for row in results}), None
        if test_loader is not None:
            report(1, "test")
            chosen = {k: _best({layer: drawn_results[k, layer]["mean"] for layer in heads}) for k in draws}
            test = self._extractor.only([best, *chosen.values()]).of_loader(test_loader)
            tested = {"layer": best} | self._summary(heads[best], best, test, whole)
            for k, layer in chosen.items():
                spread = few_shot.spread_of(drawn_heads[k, layer], layer, test)
                drawn_results[k, layer] |= {f"test_{name}": value for name, value in spread.items()}
        table = [{"shots": k, "layer": layer} | drawn_results[k, layer] for k in draws for layer in heads]
        self.heads_, self.results_, self.best_layer_, self.head = heads, pd.DataFrame(results), best, heads[best]
        self.test_, self.few_shot_ = tested, pd.DataFrame(table) if table else None
        return self

    def features(self, x: Any, layer: str | None = None) -> Tensor:
        """The pooled output of a layer, by default the best, for a batch or for a loader's rows, unshuffled.

        With pooling="tokens" it has a row for each token that the `attention_mask` keeps, whatever its label.
        """
        layer = layer or self.best_layer_
        choice("probed layer", layer, self._extractor.layers)
        one, keys = self._extractor.only([layer]), self._extractor.keys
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
        return self.head.target_kind.headline

    def figure(self) -> "Figure":
        """The score against the layer, with its interval, the baseline, and any control and few-shot scores."""
        from torchlin.integrations.probing.figure import layers_figure

        return layers_figure(self.results_, self.few_shot_, scoring.METRICS[self.metric], self.level)

    def save(self, path: str | os.PathLike) -> None:
        """Writes the heads, results and options as plain data, without the backbone. `torchlin.load` gives `head`."""
        pooling, few = self._extractor.pooling, self.few_shot_
        plain = {
            "options": {name: getattr(self, name) for name in OPTIONS} | {"batch_keys": self._extractor.keys},
            "pooling": None if callable(pooling) else pooling,
            "head": self._template.arguments,
            "results": self.results_.to_dict("list"),
            "few_shot": None if few is None else few.to_dict("list"),
            "test": self.test_,
        }
        saving.write_probe(path, self.backbone, self.heads_, self.best_layer_, plain)

    @classmethod
    def load(cls, path: str | os.PathLike, backbone: nn.Module, *, pooling: Pooling | None = None) -> Self:
        """The probe that `save` wrote, on the same backbone. No code in the file is run.

        Args:
            path: The file.
            backbone: The network. It draws a warning if its weights are not those that it had at `save`.
            pooling: The pooling function, if the probe had one, since a file cannot hold it.
        """
        import pandas as pd

        stored = saving.read_probe(path, backbone)
        if stored["pooling"] is None and not callable(pooling):
            raise InputError("The probe was fitted with a pooling function. Pass the same one as pooling.")
        if stored["pooling"] is not None and pooling not in (None, stored["pooling"]):
            raise InputError(f"The probe was fitted with pooling={stored['pooling']!r}. Leave pooling out.")
        heads, best, few = stored["heads"], stored["best_layer"], stored["few_shot"]
        template = unfitted_copy(heads[best], **stored["head"])
        probe = cls(backbone, list(heads), template, pooling=pooling or stored["pooling"], **stored["options"])
        probe.heads_, probe.results_, probe.best_layer_ = heads, pd.DataFrame(stored["results"]), best
        probe.head, probe.test_, probe.few_shot_ = heads[best], stored["test"], few and pd.DataFrame(few)
        return probe

    def __getattr__(self, name: str) -> Any:
        if name in ("heads_", "results_", "best_layer_"):
            raise NotFittedError(f"The probe has no {name} yet. Call fit.")
        raise AttributeError(f"'LinearProbe' object has no attribute {name!r}")

    def _head_of(self, layer: str | None) -> Head:
        choice("probed layer", layer or self.best_layer_, self.heads_)
        return self.heads_[layer or self.best_layer_]

    def _summary(self, head: Head, layer: str, rows: Extracted, train: Extracted) -> dict[str, Any]:
        scores = dict(zip(("score", "lower", "upper"), scoring.score(head, layer, rows, self.level), strict=True))
        return scores | {"baseline": scoring.baseline(head, layer, rows, train)}

    def _scores(self, template: Head, head: Head, layer: str, train: Extracted, val: Extracted) -> dict[str, float]:
        scores = self._summary(head, layer, val, train)
        if self.control:
            shuffled = np.random.default_rng(0).permutation(train.target)
            chance = copy_of(template, head).fit(train.features[layer], shuffled, train.weight)
            scores["control"] = scoring.score(chance, layer, val).value
        return scores | {"train_score": head.evaluate(*train.arguments(layer)).get(head.target_kind.headline, np.nan)}


def _split(template: Head, rows: Extracted) -> tuple[Extracted, Extracted]:
    """Training and validation rows. The tokens of one example stay together."""
    classes = strata(template, rows.target)
    if rows.groups is None:
        parts = split_rows(classes, HELD_OUT, 0, seed=0)
    else:
        parts = split_groups(classes, rows.groups, HELD_OUT, 0, seed=0)
    return rows.take(parts["train"]), rows.take(parts["val"])


def _best(scores: dict[str, float]) -> str:
    return max(scores, key=lambda layer: -np.inf if np.isnan(scores[layer]) else scores[layer])
