"""The rows under study, whose features are made anew from each set of training rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from torchlin.data.arrays import TrainingData, check_finite, on_host
from torchlin.data.names import as_frames, is_frame
from torchlin.data.split_module import SplitDataModule
from torchlin.data.tables import frames
from torchlin.data.tables.encoding import Encoded, Entry
from torchlin.data.tables.examples import Examples
from torchlin.data.tables.polynomial import Polynomial
from torchlin.errors import InputError
from torchlin.rows.spill import stack
from torchlin.selection.folds import fold_rows


class Features(NamedTuple):
    names: list[str]
    matrix: Any
    """Of all rows. Indexing it with positions gives an array or a CSR matrix."""
    numbers: int
    """How many features a polynomial would multiply."""
    preparation: dict[str, Any] | None = None


@dataclass(frozen=True)
class Source:
    data: TrainingData
    examples: Examples | None = None
    """The raw cells of a table. `data` then has no features, since they depend on the training rows."""
    degree: int = 1
    in_time_order: bool = False
    has_target: np.ndarray | None = None
    """For a DataFrame, a mask of the rows that are here. The user's row numbers count the others too."""

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, groups: Any, has_classes: bool) -> "Source":
        if isinstance(X, SplitDataModule):
            if y is not None or sample_weight is not None or groups is not None:
                raise InputError("A DataModule has its own target, weights and groups. Leave those arguments out.")
            return cls._of_module(X, has_classes)
        if y is None:
            raise InputError("y is missing. Give the target, or the name of its column in a DataFrame.")
        X, y = as_frames(X, y, sample_weight, groups)
        if is_frame(X) and frames.needs_preparing(X, y):
            examples, data = frames.examples_of(X, y, sample_weight, groups, has_classes)
            return cls(data, examples, has_target=examples.has_target)
        data = TrainingData.of(X, y, sample_weight, groups)
        check_finite(data.features, "X")
        return cls(replace(data, features=on_host(data.features)))

    @classmethod
    def _of_module(cls, module: SplitDataModule, has_classes: bool) -> "Source":
        """Its training and validation rows. The test rows stay unseen, so that they can judge what is chosen here."""
        if module.has_classes is None:
            module.has_classes = has_classes
        module.setup()
        if module.splits["train"].offset is not None:
            raise InputError("An analysis takes no offsets. Model the rate instead, with the exposure as the weight.")
        if module.splits["train"].windowing:
            raise InputError(
                "This analysis holds out rows that would overlap the training windows of a series. "
                "torchlin train reports the errors of forecasts, and so does torchlin.analysis.backtest."
            )
        if (examples := getattr(module, "examples", None)) is not None:
            data = TrainingData(np.empty((len(examples.target), 0)), examples.labels, examples.weight, examples.groups)
            source = cls(data, examples, getattr(module, "degree", 1), module.split == "time")
            return source.take(np.concatenate([module.rows["train"], module.rows["val"]]))
        splits = [module.rows_of(name) for name in ("train", "val") if len(module.splits[name])]
        features = stack([on_host(rows.features) for rows in splits])
        parts = {part: stack([getattr(rows, part) for rows in splits]) for part in ("target", "weight", "groups")}
        data = TrainingData(features, **parts, feature_names=module.feature_names)
        return cls(data, in_time_order=module.split == "time")

    @property
    def target(self) -> np.ndarray:
        return self.data.target

    @property
    def weight(self) -> np.ndarray | None:
        return self.data.weight

    @property
    def groups(self) -> np.ndarray | None:
        return self.data.groups

    @property
    def target_name(self) -> str:
        return "the target" if self.examples is None else ", ".join(self.examples.named["target"])

    def __len__(self) -> int:
        return len(self.target)

    def renumbered(self, folds: Any) -> list[Any]:
        """The user's folds, without the rows that have no target."""
        if self.has_target is None:
            return list(folds)
        here, places = self.has_target, np.cumsum(self.has_target) - 1
        given = fold_rows(list(folds), "auto", len(here), None, None)
        return [[places[rows[here[rows]]] for rows in fold] for fold in given]

    def take(self, rows: np.ndarray) -> "Source":
        return replace(self, data=self.data.take(rows), examples=self.examples and self.examples.take(rows))

    def features(self, train: np.ndarray, degree: int) -> Features:
        if self.examples is not None:
            preparation = self.examples.prepare(train, degree)[0]
            numbers = len(preparation.number_features)
            return Features(
                preparation.feature_names, preparation.encode(self.examples.table), numbers, preparation.to_dict()
            )
        matrix = self.data.features
        width, is_sparse = matrix.shape[1], scipy.sparse.issparse(matrix)
        names = self.data.feature_names or [f"x{j}" for j in range(width)]
        if degree == 1:
            return Features(names, matrix, 0 if is_sparse else width)
        if is_sparse:
            raise InputError("Polynomial features would make sparse rows dense. Leave degree at 1.")
        plain = Encoded([Entry(j, values.astype(float)) for j, values in enumerate(matrix.T)], matrix.shape)
        polynomial = Polynomial.learn(plain, list(range(width)), train, degree)
        return Features([*names, *polynomial.names(names)], polynomial.extend(plain), width)
