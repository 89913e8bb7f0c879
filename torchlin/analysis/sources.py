"""The rows under study, whose features are made anew from each set of training rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from torchlin.data.arrays import TrainingData, as_target, as_weight, check_finite, is_frame, on_host
from torchlin.data.split_module import SplitDataModule
from torchlin.data.tables import frames
from torchlin.data.tables.encoding import Encoded, Entry, Tally
from torchlin.data.tables.examples import Examples
from torchlin.data.tables.polynomial import Polynomial
from torchlin.errors import InputError
from torchlin.rows.spill import stack, take_rows
from torchlin.selection.folds import fold_rows


class Features(NamedTuple):
    names: list[str]
    matrix: Any
    """Of all rows. Indexing it with positions gives an array or a CSR matrix."""
    numbers: int
    """How many features a polynomial would multiply."""


@dataclass(frozen=True)
class Source:
    rows: Any
    """`Examples`, an array or a CSR matrix."""
    target: np.ndarray
    weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    names: list[str] | None = None
    target_name: str = "the target"
    degree: int = 1
    in_time_order: bool = False
    has_target: np.ndarray | None = None
    """For a DataFrame, a mask of the rows that are here. The user's row numbers count the others too."""

    @classmethod
    def of(cls, X: Any, y: Any, weight: Any, groups: Any, has_classes: bool) -> "Source":
        if isinstance(X, SplitDataModule):
            if y is not None or weight is not None or groups is not None:
                raise InputError("A DataModule has its own target, weights and groups. Leave those arguments out.")
            return cls._of_module(X, has_classes)
        if y is None:
            raise InputError("y is missing. Give the target, or the name of its column in a DataFrame.")
        if is_frame(X) and frames.needs_preparing(X, y):
            examples, target, kept = frames.examples_of(X, y, has_classes)
            weight = None if weight is None else as_weight(weight, len(X))[kept]
            groups = None if groups is None else as_target(groups, len(X), "groups").ravel()[kept]
            return cls(
                examples,
                target,
                weight,
                groups,
                target_name=", ".join(examples.named["target"]),
                has_target=np.isin(np.arange(len(X)), kept),
            )
        data = TrainingData.of(X, y, weight, groups)
        check_finite(data.features, "X")
        return cls(on_host(data.features), data.target, data.weight, data.groups, data.feature_names)

    @classmethod
    def _of_module(cls, module: SplitDataModule, has_classes: bool) -> "Source":
        """Its training and validation rows. The test rows stay unseen, so that they can judge what is chosen here."""
        if module.has_classes is None:
            module.has_classes = has_classes
        module.setup()
        if (examples := getattr(module, "examples", None)) is not None:
            target = examples.target if module.classes is None else np.array(module.classes)[examples.target]
            name, degree = ", ".join(examples.named["target"]), getattr(module, "degree", 1)
            source = cls(examples, target, examples.weight, examples.groups, None, name, degree, module.split == "time")
            return source.take(np.concatenate([module.rows["train"], module.rows["val"]]))
        splits = [module.rows_of(name) for name in ("train", "val") if len(module.splits[name])]
        matrix = stack([on_host(rows.features) for rows in splits])
        target, weight, groups = (
            stack([getattr(rows, part) for rows in splits]) for part in ("target", "weight", "groups")
        )
        return cls(matrix, target, weight, groups, module.feature_names, in_time_order=module.split == "time")

    def __len__(self) -> int:
        return len(self.target)

    def renumbered(self, folds: Any) -> list[Any]:
        if self.has_target is None:
            return list(folds)
        here, places = self.has_target, np.cumsum(self.has_target) - 1
        given = fold_rows(list(folds), "auto", len(here), None, None)
        return [[places[rows[here[rows]]] for rows in fold] for fold in given]

    def take(self, chosen: np.ndarray) -> "Source":
        rows = self.rows.take(chosen) if isinstance(self.rows, Examples) else take_rows(self.rows, chosen)
        weight, groups = (None if values is None else values[chosen] for values in (self.weight, self.groups))
        return replace(self, rows=rows, target=self.target[chosen], weight=weight, groups=groups)

    def features(self, train: np.ndarray, degree: int) -> Features:
        if isinstance(self.rows, Examples):
            preparation = self.rows.prepare(train, degree)[0]
            numbers = sum(column.kind in ("number", "boolean") for column in preparation.columns)
            return Features(preparation.feature_names, preparation._encode(self.rows.table, Tally()), numbers)
        width, is_sparse = self.rows.shape[1], scipy.sparse.issparse(self.rows)
        names = self.names or [f"x{j}" for j in range(width)]
        if degree == 1:
            return Features(names, self.rows, 0 if is_sparse else width)
        if is_sparse:
            raise InputError("Polynomial features would make sparse rows dense. Leave degree at 1.")
        plain = Encoded([Entry(j, values.astype(float)) for j, values in enumerate(self.rows.T)], self.rows.shape)
        polynomial = Polynomial.learn(plain, list(range(width)), train, degree)
        return Features([*names, *polynomial.names(names)], polynomial.extend(plain), width)
