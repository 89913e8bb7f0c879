"""The DataModule for arrays and tensors."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError


class ArrayDataModule(SplitDataModule):
    """Splits and batches rows that are already in memory.

    Args:
        X: Features of shape (rows, columns): an array, a tensor, nested lists, or a SciPy or torch sparse matrix.
            A floating type is kept, and any other becomes float64.
        y: Numbers or text labels, one per row. Regression also takes several columns.
        sample_weight: One weight per row, none of them negative.
        val_fraction: The share of rows held out for validation. It may be 0.
        test_fraction: The share of rows held out for testing. It may be 0.
        batch_size: Rows per training batch.
        seed: Decides the splits and the shuffles. None takes the seed of `seed_everything`, or else 0.
        task: "regression" or "classification". None asks the Trainer's model, or else guesses from `y`.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        val_fraction: float = 0.2,
        test_fraction: float = 0.1,
        batch_size: int = 32,
        seed: int | None = None,
        task: str | None = None,
    ) -> None:
        super().__init__(
            val_fraction=val_fraction, test_fraction=test_fraction, batch_size=batch_size, seed=seed, task=task
        )
        self._features = _as_features(X)
        rows = self._features.shape[0]
        self._target = _as_target(y, rows)
        self._weight = None if sample_weight is None else _as_weight(sample_weight, rows)

    def _load(self) -> None:
        self._split(lambda _: self._features, self._target, self._weight)


def _as_features(X: Any) -> Any:
    is_sparse = scipy.sparse.issparse(X) or (isinstance(X, Tensor) and X.layout != torch.strided)
    X = X if is_sparse else _as_tensor(X, "X")
    if X.ndim != 2 or 0 in X.shape:
        advice = " For a single feature, pass X.reshape(-1, 1)." if X.ndim == 1 and X.shape[0] else ""
        raise InputError(f"X must have rows and columns, but its shape is {tuple(X.shape)}.{advice}")
    if is_sparse:
        return _as_csr(X)
    _check_finite(X, "X")
    return X if X.is_floating_point() else X.double()


def _as_csr(X: Any) -> Any:
    if isinstance(X, Tensor):
        entries = X.detach().cpu().to_sparse_coo().coalesce()
        values = entries.values()
        if values.dtype in (torch.float16, torch.bfloat16):  # SciPy has no half types
            values = values.float()
        X = scipy.sparse.coo_matrix((values.numpy(), tuple(entries.indices().numpy())), shape=tuple(X.shape))
    if X.dtype.kind == "c":
        raise InputError("X holds complex numbers. Pass their real and imaginary parts as separate columns.")
    matrix = scipy.sparse.csr_matrix(X, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if not np.isfinite(matrix.data).all():
        coo = matrix.tocoo()
        first = np.flatnonzero(~np.isfinite(coo.data))[0]
        raise _not_finite("X", coo.data[first], [coo.row[first], coo.col[first]])
    return matrix


def _as_target(y: Any, rows: int) -> Tensor | np.ndarray:
    labels = _text_labels(y)
    target = _as_tensor(y, "y") if labels is None else labels
    if target.ndim not in (1, 2) or len(target) != rows or 0 in target.shape:
        raise InputError(f"X has {rows:,} rows, but y has shape {tuple(target.shape)}. Give one target per row.")
    if isinstance(target, Tensor):
        _check_finite(target, "y")
    return target


def _text_labels(y: Any) -> np.ndarray | None:
    """`y` as an array of text, or None if it holds no text."""
    if isinstance(y, Tensor) or getattr(getattr(y, "dtype", None), "kind", "O") not in "OSUT":
        return None
    # As objects, because NumPy would turn the NaN in ["a", nan] into the label "nan".
    cells = np.asarray(y, dtype=object)
    is_text = np.array([isinstance(cell, str | bytes) for cell in cells.flat])
    if not is_text.any():
        return None
    if cells.ndim == 0 or cells.size != len(cells):
        raise InputError(f"Text labels must form one column, but y has shape {cells.shape}.")
    if not is_text.all():
        row = int(np.argmin(is_text))
        raise InputError(f"y holds {cells.flat[row]!r} at row {row}, among text labels. Fix or remove that row.")
    return cells.ravel().astype(str)


def _as_weight(sample_weight: Any, rows: int) -> Tensor:
    weight = _as_tensor(sample_weight, "sample_weight")
    if weight.shape != (rows,):
        raise InputError(
            f"X has {rows:,} rows, but sample_weight has shape {tuple(weight.shape)}. Give one weight per row."
        )
    _check_finite(weight, "sample_weight")
    weight = weight if weight.is_floating_point() else weight.double()
    if weight.min() < 0:
        raise InputError(f"sample_weight is negative at row {int(weight.argmin())}. Weights must be 0 or more.")
    if not weight.any():
        raise InputError("sample_weight is 0 in every row. At least one weight must be positive.")
    return weight


def _as_tensor(values: Any, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
            if array.dtype.kind in "OSUT":
                array = array.astype(np.float64)
            # torch cannot view memory that is read-only, reversed or in another byte order.
            values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must be a rectangular array of numbers ({error}). TableDataModule reads tables with text."
            ) from error
    if values.is_complex():
        raise InputError(f"{name} holds complex numbers. Pass their real and imaginary parts as separate columns.")
    if values.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch can barely compute with these
        values = values.long()
    return values.detach()


def _check_finite(values: Tensor, name: str) -> None:
    # The extremes reveal any NaN or infinity without a mask the size of the matrix.
    if values.is_floating_point() and not (values.min().isfinite() and values.max().isfinite()):
        place = (~values.isfinite()).nonzero()[0].tolist()
        raise _not_finite(name, float(values[tuple(place)]), place)


def _not_finite(name: str, value: float, place: list[int]) -> InputError:
    where = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), place, strict=False))
    return InputError(
        f"{name} holds {'NaN' if np.isnan(value) else 'infinity'} at {where}. Fill in the value or remove the row."
    )
