"""A classifier's kinds of target: one class per row, given as a label or as probabilities, and several labels."""

import math
import warnings
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin import metrics
from torchlin.arguments import count, number, positive
from torchlin.data.arrays import TrainingData
from torchlin.data.label_matrices import as_probabilities, as_shares, is_matrix, is_zero_one, sums_to_one
from torchlin.errors import InputError
from torchlin.metrics import Scored
from torchlin.models.labels import find_classes, is_numbered, position_of, positions_in
from torchlin.models.state import FittedState
from torchlin.models.targets import Encoded, TargetKind, check_memory
from torchlin.objective.arrays import to_numpy
from torchlin.objective.losses import Loss
from torchlin.records import replaced
from torchlin.rows.blocks import map_rows
from torchlin.training.base import Model
from torchlin.wording import listing

TORCH_IGNORE_INDEX = -100
Given = tuple[np.ndarray, np.ndarray]
"""A checked target, as positions or as a float64 matrix, and which rows are ignored. Those hold a valid filler."""


@dataclass
class ClassifierTarget(TargetKind):
    """The arguments of `LinearClassifier`, and what its kinds of target share. The training rows decide the kind."""

    class_weight: str | dict[Any, float] | None
    num_classes: int | None
    threshold: float | str | None
    positive_class: Any
    multilabel: bool | None = None
    label_smoothing: float = 0.0
    ignore_index: int | str | None = None
    has_classes = True

    def __post_init__(self) -> None:
        if isinstance(self.class_weight, dict):
            for label, value in self.class_weight.items():
                positive(f"The class_weight of {label!r}", value)
        elif self.class_weight not in (None, "balanced"):
            raise InputError(f'class_weight must be "balanced", a dict or None, not {self.class_weight!r}.')
        if self.num_classes is not None:
            count("num_classes", self.num_classes, least=2)
        if not isinstance(self.multilabel, bool | None):
            raise InputError(f"multilabel must be True, False or None, not {self.multilabel!r}.")
        number("label_smoothing", self.label_smoothing, "between 0 and 1", low=0, high=1)
        if self.ignore_index not in (None, "auto") and type(self.ignore_index) is not int:
            raise InputError(f'ignore_index must be a whole number, "auto" or None, not {self.ignore_index!r}.')

    def for_data(self, data: TrainingData) -> TargetKind:
        several = self.multilabel
        if several is None and is_matrix(data.target):
            rows = data.target[~self._is_ignored(data.target, None)]
            several = not data.comm.sum(not is_zero_one(rows)) and bool(data.comm.sum(not sums_to_one(rows).all()))
        return self._as(Labels if several else Classes)

    def for_state(self, state: FittedState) -> TargetKind:
        return self._as(Labels if state.multilabel else Classes)

    def make_loss(self, loss: type[Loss], state: FittedState, outputs: int) -> Loss:
        built = loss.build(None, outputs)
        if state.soft:
            return built.for_probabilities(coupled=outputs > 1 and not state.multilabel)
        return built if state.multilabel else built.for_classes(max(outputs, 2))

    def loss_for(self, model: Model, y: Any) -> Loss:
        state = model.fitted_state
        if state.soft or not self._is_soft(state, y):
            return model.loss_function
        return self.make_loss(model.settings.loss_class, replace(state, soft=True), model.linear.out_features)

    @torch.compiler.disable
    def encode(self, model: Model, y: Any) -> Tensor:
        state = model.fitted_state
        target = self._target(self._given(state, y)[0], state, self._is_soft(state, y), model.loss_function)
        return torch.from_numpy(target)

    @torch.compiler.disable
    def weigh(self, model: Model, y: Any, weight: Any) -> Tensor | None:
        weight, state = super().weigh(model, y, weight), model.fitted_state
        if state.class_weights is None and self.class_weight == "balanced":
            raise InputError('class_weight="balanced" needs the class counts. Call calibrate(features, target) first.')
        if state.class_weights is None and not (state.has_ignored or self._is_ignored(y, state.classes).any()):
            return weight
        factor = torch.from_numpy(self._factors(*self._given(state, y), state))
        return factor if weight is None else weight * factor.to(weight.device)

    def tune(self, model: Model, rows: Scored, criterion: str) -> None:
        """Several labels share one threshold, for which each label of each row counts as a case."""
        (scores, truth, weight, comm, _), state = self.decided(model, rows), model.fitted_state
        weight = None if weight is None else np.repeat(weight, scores.shape[1])
        cases = Scored(scores.reshape(-1, 1), truth.ravel(), weight, comm)
        if (cut := metrics.best_cut(cases, state.positive, criterion)) is None:
            raise InputError("A threshold is chosen on rows of both classes, but these hold one. Hold out more rows.")
        model.fitted_state = replace(state, cut=cut)

    def decided(self, model: Model, rows: Scored) -> Scored:
        """The rows that are not ignored, with the target that a prediction should match."""
        given, is_ignored = self._given(model.fitted_state, rows.target)
        return rows._replace(target=self._truth(given)).take(~is_ignored if is_ignored.any() else slice(None))

    def ignored_label(self, classes: np.ndarray | None) -> int | None:
        """The label that marks rows to leave out, for a model with these classes."""
        if isinstance(self.ignore_index, str):
            return TORCH_IGNORE_INDEX if classes is None or is_numbered(classes) else None
        return self.ignore_index

    def check_validation(self, has_rows: bool) -> None:
        if isinstance(self.threshold, str) and not has_rows:
            raise InputError(
                f"threshold={self.threshold!r} is chosen on a Trainer's validation rows, and there are none. Hold some "
                "out, or leave the argument out and call tune_threshold(X, y) after fitting."
            )

    def learn_from_validation(self, model: Model, rows: Scored) -> None:
        if isinstance(self.threshold, str):
            self.tune(model, rows, self.threshold)

    @abstractmethod
    def _given(self, state: FittedState, y: Any) -> Given: ...

    @abstractmethod
    def _target(self, given: np.ndarray, state: FittedState, soft: bool, loss: Loss) -> np.ndarray:
        """What the loss takes."""

    @abstractmethod
    def _truth(self, given: np.ndarray) -> np.ndarray:
        """What a prediction should match."""

    def _factors(self, given: np.ndarray, is_ignored: np.ndarray, state: FittedState) -> np.ndarray:
        """What multiplies each row's weight."""
        return 1.0 - is_ignored

    def _encoded(self, data: TrainingData, loss: type[Loss], state: FittedState, outputs: int, given: Given) -> Encoded:
        built, weight = self.make_loss(loss, state, outputs), data.weight
        if outputs > 1 and (state.soft or not built.coupled):  # these have a target and a score per row and class
            check_memory(data, outputs, True, per_row=2 * outputs)
        if state.has_ignored or state.class_weights is not None:
            weight = self._factors(*given, state) * (1.0 if weight is None else weight)
        target = map_rows(lambda part: self._target(part, state, state.soft, built), given[0])
        return Encoded(state, built, outputs, target, weight, given[0])

    def _is_ignored(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        y = to_numpy(y)
        label = self.ignored_label(None if is_matrix(y) else classes)
        if label is None or y.dtype.kind not in "iuf" or not y.ndim:
            return np.zeros(y.shape[:1], dtype=bool)
        return (y == label).all(axis=tuple(range(1, y.ndim)))

    def _is_soft(self, state: FittedState, y: Any) -> bool:
        return state.soft or (is_matrix(y) and not is_zero_one(self._given(state, y)[0]))

    def _columns(self, data: TrainingData) -> FittedState:
        """The state for a target with a column per class, as far as its form decides it."""
        width, is_ignored = data.target.shape[1], self._is_ignored(data.target, None)
        if self.num_classes not in (None, width):
            raise InputError(f"num_classes is {self.num_classes}, but y has {width} columns.")
        if not data.comm.sum((~is_ignored if data.weight is None else data.weight[~is_ignored]).any()):
            raise InputError("ignore_index leaves out every training row.")
        soft = bool(self.label_smoothing or data.comm.sum(not is_zero_one(data.target[~is_ignored])))
        classes = np.arange(width) if data.target_names is None else np.array(data.target_names)
        return FittedState(classes=classes, soft=soft, has_ignored=bool(data.comm.sum(is_ignored.any())))

    def _cut(self, loss: type[Loss]) -> float:
        """The score at which a `threshold` that is a number lies."""
        if not isinstance(threshold := self.threshold, int | float):
            return 0.0
        return threshold if loss.log_odds is None else math.log(threshold / (1 - threshold)) / loss.log_odds

    def _as(self, kind: Any) -> TargetKind:
        return self if type(self) is kind else kind(**vars(self))


class Classes(ClassifierTarget):
    """One class per row."""

    headline = "accuracy"

    def read(self, data: TrainingData, loss: type[Loss]) -> Encoded:
        if is_matrix(data.target):
            state = self._columns(data)
            with data.comm.together():
                given = self._given(state, data.target)
        else:
            state, given = self._read_labels(data)
        assert state.classes is not None
        weight = data.weight if not state.has_ignored else ~given[1] * (1.0 if data.weight is None else data.weight)
        if given[0].ndim == 1:
            (totals,) = data.comm.sums(np.bincount(given[0], weight, minlength=len(state.classes)))
        else:
            (totals,) = data.comm.sums(given[0].sum(axis=0) if weight is None else weight @ given[0])
        if not totals.all():
            raise InputError(
                f"No training row gives the class {state.classes[totals.argmin()].item()!r} any probability. Remove "
                "its column."
            )
        state, outputs = self._completed(state, loss, totals)
        if self.class_weight == "balanced":
            state = replace(state, class_weights=(totals.mean() / totals).tolist())
        return self._encoded(data, loss, state, outputs, given)

    def blank(self, loss: type[Loss]) -> tuple[FittedState, int]:
        classes = np.arange(self.num_classes or 2)
        return self._completed(FittedState(classes=classes, soft=self.label_smoothing > 0), loss, np.ones(len(classes)))

    def predictions(self, model: Model, scores: Tensor) -> Any:
        return model.classes_[metrics.predicted_positions(to_numpy(scores), model.fitted_state.cut)]

    def probabilities(self, model: Model, scores: Tensor) -> Tensor:
        return model.loss_function.inverse_link(scores)

    def metrics(self, model: Model, rows: Scored) -> dict[str, float]:
        state = model.fitted_state
        return metrics.classification_metrics(self.decided(model, rows), state.positive, state.cut)

    def confusion(self, model: Model, rows: Scored) -> np.ndarray:
        return metrics.confusion_counts(self.decided(model, rows), model.fitted_state.cut)

    def positions(self, model: Model, y: Any) -> np.ndarray:
        """That of each row's class, or of its likeliest. It is 0 in a row that is ignored."""
        return self._truth(self._given(model.fitted_state, y)[0])

    def is_ready(self, rows: TrainingData, classes: Any) -> bool:
        """An argument that names or counts classes means nothing until they are all there."""
        if is_matrix(rows.target):
            return True
        names_some = isinstance(self.class_weight, dict) or self.positive_class is not None
        needed = self.num_classes or (len(np.unique(classes)) if names_some and classes is not None else 2)
        seen = np.unique(rows.target if rows.weight is None else rows.target[rows.weight > 0])
        return bool((~self._is_ignored(seen, None)).sum() >= needed)

    def _read_labels(self, data: TrainingData) -> tuple[FittedState, Given]:
        classes, positions = find_classes(data.target, data.weight, data.comm)
        is_ignored, is_mark = np.zeros(len(positions), dtype=bool), self._is_ignored(classes, None)
        if has_ignored := bool(is_mark.any() and self.ignored_label(classes[~is_mark]) is not None):
            is_ignored = self._is_ignored(data.target, None)
            classes, positions = find_classes(
                data.target, ~is_ignored * (1.0 if data.weight is None else data.weight), data.comm
            )
            if self.ignore_index == "auto":
                warnings.warn(
                    "Rows with the label -100 are left out, as in torch. ignore_index=-100 confirms that, and "
                    "ignore_index=None makes -100 a class.",
                    stacklevel=2,
                )
        if self.num_classes not in (None, len(classes)):
            raise InputError(
                f"num_classes is {self.num_classes}, but the training rows have {len(classes)} classes. "
                "Each class needs a row."
            )
        return FittedState(classes=classes, soft=self.label_smoothing > 0, has_ignored=has_ignored), (
            positions,
            is_ignored,
        )

    def _completed(self, state: FittedState, loss: type[Loss], totals: np.ndarray) -> tuple[FittedState, int]:
        """The state with the given class weights and threshold, and the number of outputs."""
        classes, label, factors = state.classes, self.positive_class, None
        assert classes is not None
        if isinstance(self.class_weight, dict):
            given = {position_of(name, classes, "class_weight"): value for name, value in self.class_weight.items()}
            factors = [float(given.get(position, 1.0)) for position in range(len(classes))]
        if len(classes) > 2:
            if self.threshold is not None or label is not None:
                raise InputError(f"threshold and positive_class are for two classes, but there are {len(classes)}.")
            return replaced(state, class_weights=factors), len(classes)
        position = metrics.usual_positive(totals) if label is None else position_of(label, classes, "positive_class")
        return replaced(
            state, class_weights=factors, positive=position, cut=self._cut(loss) * (2 * position - 1) + 0.0
        ), 1

    def _given(self, state: FittedState, y: Any) -> Given:
        y, classes = to_numpy(y), state.classes
        assert classes is not None
        is_ignored = self._is_ignored(y, classes)
        if is_matrix(y):
            _check_width(y, classes)
            return as_probabilities(np.where(is_ignored[:, None], np.arange(len(classes)) == 0, y)), is_ignored
        if not is_ignored.any():
            return map_rows(lambda labels: positions_in(classes, labels), y), is_ignored
        positions = np.zeros(len(y), dtype=np.intp)
        positions[~is_ignored] = positions_in(classes, y[~is_ignored])
        return positions, is_ignored

    def _target(self, given: np.ndarray, state: FittedState, soft: bool, loss: Loss) -> np.ndarray:
        assert state.classes is not None
        if not soft:
            return loss.encode(self._truth(given)[:, None].astype(np.float64), len(state.classes))
        shares = self._weighted_shares(given, state)
        shares /= shares.sum(axis=1, keepdims=True)
        return shares if len(state.classes) > 2 else shares[:, 1:].copy()

    def _truth(self, given: np.ndarray) -> np.ndarray:
        return given if given.ndim == 1 else given.argmax(axis=1)

    def _factors(self, given: np.ndarray, is_ignored: np.ndarray, state: FittedState) -> np.ndarray:
        if state.class_weights is None:
            return 1.0 - is_ignored
        if given.ndim == 1 and not self.label_smoothing:
            return np.take(state.class_weights, given) * ~is_ignored
        return self._weighted_shares(given, state).sum(axis=1) * ~is_ignored

    def _weighted_shares(self, given: np.ndarray, state: FittedState) -> np.ndarray:
        """How much each class's log-probability counts in a row's loss, as in `torch.nn.CrossEntropyLoss`."""
        assert state.classes is not None
        count, smoothing = len(state.classes), self.label_smoothing
        shares = given if given.ndim == 2 else given[:, None] == np.arange(count)
        return ((1.0 - smoothing) * shares + smoothing / count) * (state.class_weights or 1.0)


class Labels(ClassifierTarget):
    """Several labels per row. Each is a problem of two classes, and a row's loss is the sum of theirs."""

    headline = "mean_average_precision"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("class_weight", "positive_class"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} is for one class per row, but this target has several labels. Leave it out.")

    def read(self, data: TrainingData, loss: type[Loss]) -> Encoded:
        if not is_matrix(data.target):
            raise InputError(f"multilabel=True needs a column of y per label, but y has shape {data.target.shape}.")
        state = replace(self._columns(data), multilabel=True, cut=self._cut(loss))
        with data.comm.together():
            given = self._given(state, data.target)
        weight = ~given[1] * (1.0 if data.weight is None else data.weight)
        has, lacks = data.comm.sums(weight @ given[0], weight @ (1 - given[0]))
        if (is_constant := (has == 0) | (lacks == 0)).any():
            assert state.classes is not None
            names = listing(state.classes[is_constant].astype(str).tolist())
            warnings.warn(f"All training rows agree on the label {names}, so its prediction is constant.", stacklevel=2)
        return self._encoded(data, loss, state, data.target.shape[1], given)

    def blank(self, loss: type[Loss]) -> tuple[FittedState, int]:
        classes, soft = np.arange(self.num_classes or 2), self.label_smoothing > 0
        return FittedState(classes=classes, multilabel=True, soft=soft, cut=self._cut(loss)), len(classes)

    def predictions(self, model: Model, scores: Tensor) -> Any:
        return (scores > model.fitted_state.cut).long()

    def probabilities(self, model: Model, scores: Tensor) -> Tensor:
        return (scores * model.loss_function.log_odds).sigmoid()

    def metrics(self, model: Model, rows: Scored) -> dict[str, float]:
        return metrics.multilabel_metrics(self.decided(model, rows), model.fitted_state.cut)

    def confusion(self, model: Model, rows: Scored) -> np.ndarray:
        return metrics.label_confusions(self.decided(model, rows), model.fitted_state.cut)

    def _given(self, state: FittedState, y: Any) -> Given:
        assert state.classes is not None
        _check_width(y := to_numpy(y), state.classes)
        is_ignored = self._is_ignored(y, None)
        return as_shares(np.where(is_ignored[:, None], 0, y)), is_ignored

    def _target(self, given: np.ndarray, state: FittedState, soft: bool, loss: Loss) -> np.ndarray:
        return (1 - self.label_smoothing) * given + self.label_smoothing / 2 if soft else 2 * given - 1

    def _truth(self, given: np.ndarray) -> np.ndarray:
        return given > 0.5


def _check_width(y: np.ndarray, classes: np.ndarray) -> None:
    if y.shape[1:] != classes.shape:
        raise InputError(f"y needs a column for each of the model's {len(classes):,} classes, but has shape {y.shape}.")
