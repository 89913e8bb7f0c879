"""A model, its rows and their folds: what every analysis starts from."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
import torch

from torchlin.analysis.sources import Features, Source
from torchlin.arguments import count
from torchlin.data.arrays import TrainingData
from torchlin.errors import InputError
from torchlin.models import LinearClassifier, LinearRegressor, regularization_path
from torchlin.models.classes import Classes
from torchlin.models.fitting import EXACT, changed_arguments, loss_argument, unfitted_copy
from torchlin.models.overconfidence import without_notice
from torchlin.models.structure import STRUCTURE
from torchlin.models.structure import Features as NamedFeatures
from torchlin.selection.folds import fold_rows
from torchlin.training.copies import builtin_class
from torchlin.training.overrides import STEP, overridden

Model = LinearRegressor | LinearClassifier
Weights = tuple[np.ndarray, np.ndarray]
"""Coefficients of shape (outputs, features), and intercepts."""


class Part(NamedTuple):
    """One fold's rows, with the features that its training rows give."""

    train: np.ndarray
    val: np.ndarray
    train_features: Any
    val_features: Any
    names: list[str]
    structure: dict[str, Any]
    """The model's penalty factors, bounds and groups, with an entry for each of these features."""


@dataclass(frozen=True)
class Trial:
    """One candidate's mean loss in each fold, and each row's loss when it was held out, or NaN if it never was."""

    train: np.ndarray
    val: np.ndarray
    by_row: np.ndarray


class Study:
    """Every fit is exact, so that a curve shows the model and not its optimiser.

    Args:
        cv: A number of folds, a list of (training rows, validation rows), or a scikit-learn splitter. A number deals
            shuffled folds that keep classes in proportion and groups whole, or folds in time for rows split by time.
        groups: One label per row, for rows that belong together.
        degree: That of the polynomial features. None is the DataModule's, or 1.
        repeats: How many times a number of folds is dealt.
        seed: Decides the folds and the resamples.
    """

    def __init__(
        self,
        model: Model,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        cv: Any = 5,
        groups: Any = None,
        degree: int | None = None,
        repeats: int = 1,
        seed: int = 0,
    ) -> None:
        if not isinstance(model, LinearRegressor | LinearClassifier):
            raise InputError(
                f"The model must be a LinearRegressor or a LinearClassifier, not a {type(model).__name__}."
            )
        self.model, self.seed = model, seed
        self.source = source = (
            X if isinstance(X, Source) else Source.of(X, y, sample_weight, groups, model.target_kind.has_classes)
        )
        self.degree = source.degree if degree is None else degree
        self.everything = np.arange(len(source))
        self.features = source.features(self.everything, self.degree)
        matrix, structure = self.features.matrix[self.everything], self._structure(self.features)
        self.whole = Part(self.everything, self.everything[:0], matrix, None, [], structure)
        self.pinned: dict[str, Any] = {}
        self.reference = self.fit(self.whole)
        """The model on all rows. Its loss judges every other fit."""
        if self.reference.fitted_state.multilabel:
            raise InputError("An analysis takes one class per row, but this target has several labels. Give it one.")
        self.pinned, kind = self._pins(), self.reference.target_kind
        self._loss = kind.loss_for(self.reference, source.target)
        self._target = kind.encode(self.reference, source.target)
        weight = kind.weigh(self.reference, source.target, source.weight)
        self.share = np.ones(len(source)) if weight is None else weight.numpy()
        self.strata = kind.positions(self.reference, source.target) if isinstance(kind, Classes) else None
        self.folds = self._make_folds(cv, count("repeats", repeats))

    @property
    def has_classes(self) -> bool:
        return self.model.target_kind.has_classes

    @property
    def loss_label(self) -> str:
        """What the losses are, with their unit."""
        name, power = self.model.settings.loss, self.reference.loss_function.degree
        if self.has_classes or not power:
            return f"{name} loss" + " (nats)" * getattr(self.model, "has_probabilities", False)
        return f"{name} loss\n(units of {self.source.target_name}{', squared' * (power == 2)})"

    def variant(self, builtin: bool = False, **changes: Any) -> Model:
        """An unfitted copy with the exact solver, and with the α and δ that the reference chose.

        It is of the model's own class, unless it is a `builtin` one to compare with, which treats all columns alike.
        """
        model, arguments = self.model, dict(EXACT)
        arguments["cv"] = 5 if isinstance(cv := model.arguments["cv"], list) else cv  # row numbers fit no subset
        if isinstance(model.arguments.get("threshold"), str):
            arguments["threshold"] = None
        arguments |= self.pinned | changes
        arguments |= dict.fromkeys(STRUCTURE) if builtin else {}
        arguments = changed_arguments(model, arguments)
        if self.source.in_time_order and arguments["alpha"] == arguments["cv_split"] == "auto":
            arguments["cv_split"] = "time"
        variant = builtin_class(model)(**arguments) if builtin else unfitted_copy(model, **arguments)
        if variant.exact and overridden(variant, ["configure_optimizers"]):  # an optimizer does not move the optimum
            vars(variant)["configure_optimizers"] = MethodType(builtin_class(model).configure_optimizers, variant)
        return variant

    def rows(self, part: Part, counts: np.ndarray | None = None) -> TrainingData:
        """The part's training rows. `counts` says how many times each of them counts."""
        data = replace(self.source.data, features=self.everything).take(part.train)
        data = replace(data, features=part.train_features, feature_names=None)
        if counts is None:
            return data
        if overridden(self.model, STEP):  # a subclass's step may know nothing of weights
            return data.take(np.repeat(np.arange(len(counts)), counts))
        return replace(data, weight=counts * (1.0 if data.weight is None else data.weight))

    @without_notice()
    def fit(self, part: Part, counts: np.ndarray | None = None, **changes: Any) -> Model:
        rows = self.rows(part, counts)
        return self.variant(**part.structure | changes).fit(rows.features, rows.target, rows.weight, groups=rows.groups)

    def path(self, part: Part, alphas: Any, **changes: Any) -> tuple[np.ndarray, list[Weights]]:
        rows = self.rows(part)
        model = self.variant(**part.structure | changes)
        path = regularization_path(model, rows.features, rows.target, rows.weight, alphas=alphas)
        return path.alphas, [(np.atleast_2d(w), b) for w, b in zip(path.coefs, path.intercepts, strict=True)]

    def part(self, train: np.ndarray, val: np.ndarray, degree: int | None = None) -> Part:
        features = self.source.features(train, degree or self.degree)
        return Part(train, val, features.matrix[train], features.matrix[val], features.names, self._structure(features))

    def parts(self, degree: int | None = None) -> Iterator[Part]:
        return (self.part(train, val, degree) for train, val in self.folds)

    def trials(self, parts: Iterable[Part], solve: Callable[[Part], Sequence[Weights]]) -> list[Trial]:
        """One trial for each of the candidates that `solve` fits in every part."""
        means, totals, visits = [], np.zeros(0), np.zeros(len(self.source))
        for part in parts:
            fitted = solve(part)
            train = np.array([self.losses(scores_of(part.train_features, each), part.train) for each in fitted])
            val = np.array([self.losses(scores_of(part.val_features, each), part.val) for each in fitted])
            means.append([self.mean(train, part.train), self.mean(val, part.val)])
            totals = totals if totals.size else np.zeros((len(fitted), len(visits)))
            totals[:, part.val] += val
            visits[part.val] += 1
        by_row = np.divide(totals, visits, out=np.full(totals.shape, np.nan), where=visits > 0)
        return list(map(Trial, *np.transpose(means, (1, 2, 0)), by_row))

    def trial(self, parts: Iterable[Part], **changes: Any) -> Trial:
        return self.trials(parts, lambda part: [self.fit(part, **changes).user_weights()])[0]

    def losses(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        centred = torch.from_numpy(scores) - self.reference.target_shift
        return self._loss.value(centred, self._target[rows]).sum(dim=1).numpy()

    def mean(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return values @ self.share[rows] / self.share[rows].sum()

    def can_train(self, rows: np.ndarray) -> bool:
        """Whether the rows hold some weight of every class."""
        counted = rows[self.share[rows] > 0]
        return len(counted) > 0 if self.strata is None else len(np.unique(self.strata[counted])) > self.strata.max()

    def _structure(self, features: Features) -> dict[str, Any]:
        """Fits here are to bare matrices, which know neither the names of columns nor which levels belong together."""
        settings = self.model.settings
        if not settings.is_structured:
            return {}
        own, other = (
            NamedFeatures(len(each.names), each.names, each.preparation) for each in (self.features, features)
        )
        return own.carried_over(other, settings.penalty == "group", *(getattr(settings, name) for name in STRUCTURE))

    def _pins(self) -> dict[str, Any]:
        reference = self.reference
        pins: dict[str, Any] = {"alphas": 100, "cv_split": "auto"}
        if reference.settings.penalty != "none":
            pins |= {"alpha": reference.alpha_, "l1_ratio": reference.l1_ratio_}
        if isinstance(reference, LinearClassifier):
            pins["ignore_index"] = reference.target_kind.ignored_label(reference.classes_)
            pins |= {"positive_class": reference.positive_class_} if len(reference.classes_) == 2 else {}
        return pins | loss_argument(reference)

    def _make_folds(self, cv: Any, repeats: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Folds that are dealt here have their training rows in an order of which any start is a fair sample."""
        source, generator = self.source, np.random.default_rng(self.seed)
        if not isinstance(cv, int | np.integer):
            given = cv if hasattr(cv, "split") else source.renumbered(cv)
            folds = fold_rows(given, "auto", len(source), self.strata, source.groups)
        elif source.in_time_order:
            folds = [
                (train[::-1], val) for train, val in fold_rows(count("cv", cv, 2), "time", len(source), None, None)
            ]
        else:
            units = self.everything if source.groups is None else np.unique(source.groups, return_inverse=True)[1]
            if count("cv", cv, 2) > units.max() + 1:
                raise InputError(f"{units.max() + 1} rows or groups are too few for {cv} folds. Lower cv.")
            folds = [fold for _ in range(repeats) for fold in self._shuffled_folds(units, int(cv), generator)]
        folds = [(train, val) for train, val in folds if self.share[train].any() and self.share[val].any()] or folds
        for number, (train, val) in enumerate(folds, 1):
            if not self.can_train(train) or not self.share[val].any():
                raise InputError(
                    f"Fold {number} has no validation rows, or no training row of some class. Use fewer folds, or "
                    "merge the rarest classes."
                )
        return folds

    def _shuffled_folds(self, units: np.ndarray, folds: int, generator: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        strata = np.zeros(len(units), dtype=np.intp) if self.strata is None else self.strata
        rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        classes = np.full(units.max() + 1, len(rarity))
        np.minimum.at(classes, units, rarity[strata])  # a group counts as its rarest class
        fold = np.argsort(np.lexsort((generator.random(len(classes)), classes))) % folds
        holders, held = np.unique(np.column_stack([units, strata]), axis=0).T
        fold[holders[np.bincount(held)[held] == 1]] = -1  # a row or group that alone holds a class always trains
        fold = fold[units]
        for k in range(folds):
            train = np.flatnonzero(fold != k)
            train = train[np.argsort(generator.random(len(classes))[units[train]], kind="stable")]
            firsts = np.unique(strata[train], return_index=True)[1]
            yield np.concatenate([train[firsts], np.delete(train, firsts)]), np.flatnonzero(fold == k)


def scores_of(features: Any, weights: Weights) -> np.ndarray:
    return np.asarray(features @ weights[0].T + weights[1], dtype=np.float64)


@contextlib.contextmanager
def counting(category: type[Warning]) -> Iterator[list[str]]:
    """Collects the messages of one kind of warning, which hundreds of fits would repeat. Others pass."""
    messages: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", category)
        show = warnings.showwarning

        def collect(message: Any, kind: type[Warning], *others: Any, **options: Any) -> None:
            messages.append(str(message)) if issubclass(kind, category) else show(message, kind, *others, **options)

        warnings.showwarning = collect  # type: ignore[assignment]
        yield messages
