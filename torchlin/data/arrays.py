"""Checks the arrays that users pass, and brings them to the few forms that the rest of the package knows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchlin.data.names import column_names, target_names
from torchlin.errors import InputError
from torchlin.objective.arrays import as_entries, has_float64, namespace, to_numpy
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.canonical import canonical
from torchlin.rows.disk import folder_of, is_mapped
from torchlin.rows.spill import take_rows

NO_WEIGHT = "sample_weight is 0 in every row. At least one weight must be positive."
# Values checked for NaN at a time: larger blocks need fewer calls, and more memory for their mask.
CHECKED_VALUES = 2**20
PER_ROW = ("target", "weight", "groups", "offset")


@dataclass(frozen=True)
class TrainingData:
    """Rows as the user gave them, checked but for NaN in the features, which the first pass over them reveals."""

    features: Any
    """See `as_features`."""
    target: np.ndarray
    weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    feature_names: list[str] | None = None
    preparation: dict[str, Any] | None = None
    """How a DataFrame's columns became the features."""
    comm: Communicator = LOCAL
    """The communicator of the processes, each of which holds one shard of the rows."""
    target_names: list[str] | None = None
    in_time_order: bool = False
    """Whether a DataModule has split the rows by time, so that later rows must not help to predict earlier ones."""
    offset: np.ndarray | None = None
    """What is added to each row's scores: one number, or one per output."""
    windowing: dict[str, Any] | None = None
    """How a series became these rows."""
    device: torch.device | None = None
    """That of the user's features, if they were a dense tensor that is not on the CPU."""

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> "TrainingData":
        return cls.part(X, y, sample_weight, groups, offset).with_some_weight()

    @classmethod
    def part(cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> "TrainingData":
        """A shard or a chunk of the training rows, so its weights may all be 0."""
        features = as_features(X)
        rows = features.shape[0]
        weight = as_weight(sample_weight, rows, may_be_zero=True)
        if weight is not None and not weight.all():
            check_finite(features, "X")  # a pass over the rows skips those of weight 0, and would miss their NaN
        target, groups = as_target(y, rows), as_groups(groups, rows)
        offset = None if offset is None else as_offset(offset, rows)
        names, device = column_names(X), X.device if _is_on_a_device(X) else None
        return cls(
            features, target, weight, groups, names, target_names=target_names(X, y), offset=offset, device=device
        )

    def take(self, rows: np.ndarray | slice) -> "TrainingData":
        """The rows at these positions. A slice of dense rows shares their memory or their file."""
        parts = {name: values[rows] for name in PER_ROW if (values := getattr(self, name)) is not None}
        return replace(self, features=_take(self.features, rows), **parts)

    def with_some_weight(self) -> "TrainingData":
        if self.weight is not None and not self.comm.sum(self.weight.any()):
            raise InputError(NO_WEIGHT)
        return self

    @property
    def dtype(self) -> torch.dtype:
        """The floating type of a model trained on these rows."""
        kind = self.features.dtype
        is_narrow = kind.is_floating_point if isinstance(kind, torch.dtype) else kind.kind == "f"
        return torch.float32 if is_narrow and kind.itemsize <= 4 else torch.float64


def _take(features: Any, rows: np.ndarray | slice) -> Any:
    if not isinstance(rows, slice):
        return take_rows(features, rows)
    span = range(features.shape[0])[rows]
    if span == range(features.shape[0]) and hasattr(features, "dtype"):  # a table's encoded columns are no matrix yet
        return features
    if span and isinstance(features, np.ndarray | Tensor):
        return features[rows]
    return take_rows(features, np.arange(span.start, span.stop, span.step))


def _is_on_a_device(X: Any) -> bool:
    return isinstance(X, Tensor) and not X.is_cpu and X.layout == torch.strided


def as_features(X: Any) -> Any:
    """A NumPy array in any layout, a CSR matrix in canonical form, or a dense tensor on a device that has float64."""
    is_sparse = scipy.sparse.issparse(X) or (isinstance(X, Tensor) and X.layout != torch.strided)
    if _is_on_a_device(X) and has_float64(X.device) and not X.is_complex():
        X = X.detach()
    elif not is_sparse:
        X = _as_numbers(X, "X")
    if X.ndim != 2 or 0 in X.shape:
        is_vector = X.ndim == 1 and X.shape[0] > 0
        advice = " Pass X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row." if is_vector else ""
        raise InputError(f"X must have rows and columns, but its shape is {tuple(X.shape)}.{advice}")
    return _as_csr(X) if is_sparse else X


def as_target(y: Any, rows: int, name: str = "y") -> np.ndarray:
    """Finite numbers, in one column or several, or one column of other labels with none missing."""
    _refuse_name(y, name)
    target = _as_labels(y, name)
    target = _as_numbers(y, name) if target is None else target
    if target.ndim not in (1, 2) or len(target) != rows or 0 in target.shape:
        raise InputError(f"X has {rows:,} rows, but {name} has shape {target.shape}. Give one for each row.")
    check_finite(target, name)
    return target


def as_groups(groups: Any, rows: int) -> np.ndarray | None:
    return None if groups is None else as_target(groups, rows, "groups").ravel()


def as_offset(offset: Any, rows: int) -> np.ndarray:
    values = _as_numbers(offset, "offset").astype(np.float64, copy=False)
    values = np.full(rows, values) if values.ndim == 0 else values
    if values.ndim > 2 or len(values) != rows:
        raise InputError(f"X has {rows:,} rows, but offset has shape {values.shape}. Give one for each row.")
    try:
        check_finite(values, "offset")
    except InputError as error:
        raise InputError(f"{error} An exposure of 0 has no logarithm, and tells the model nothing.") from None
    return values


def offset_columns(offset: Any, outputs: int, coupled: bool) -> Any:
    """An array or a tensor with a column per output. One number per row serves all, unless it would cancel."""
    columns = offset if offset.ndim == 2 else offset[:, None]
    if columns.shape[1] != outputs and (coupled or columns.shape[1] != 1):
        raise InputError(f"offset has shape {tuple(offset.shape)}, but needs a column for each of {outputs:,} outputs.")
    return namespace(columns).broadcast_to(columns, (len(columns), outputs))


def as_weight(sample_weight: Any, rows: int, may_be_zero: bool = False) -> np.ndarray | None:
    """The one check of a caller's `sample_weight`. From here on it is the `weight` of a `TrainingData`."""
    if sample_weight is None:
        return None
    _refuse_name(sample_weight, "sample_weight")
    weight = _as_numbers(sample_weight, "sample_weight")
    if weight.shape != (rows,):
        raise InputError(f"X has {rows:,} rows, but sample_weight has shape {weight.shape}. Give one weight per row.")
    check_finite(weight, "sample_weight")
    weight = weight if weight.dtype.kind == "f" else weight.astype(np.float64)
    if weight.min() < 0:
        raise InputError(f"sample_weight is negative at row {int(weight.argmin())}. Weights must be 0 or more.")
    if not (may_be_zero or weight.any()):
        raise InputError(NO_WEIGHT)
    return weight


def as_tensor(values: np.ndarray | Tensor) -> Tensor:
    """A view where torch can have one: not of memory that is read-only or reversed."""
    if isinstance(values, Tensor):
        return values
    if values.dtype.kind == "u" and values.itemsize > 1:  # torch can barely compute with these
        values = values.astype(np.int64)
    values = np.require(values, requirements=["C", "W", "A"])
    # NumPy calls an array contiguous whatever the stride of an axis of length 1 is, and torch does not.
    is_odd = any(stride < 0 or stride % values.itemsize for stride in values.strides)
    return torch.from_numpy(values.copy() if is_odd else values)


def on_host(features: Any) -> Any:
    """An array or a CSR matrix, wherever the features are."""
    return features if scipy.sparse.issparse(features) else to_numpy(features)


def for_batches(features: Any) -> Any:
    """Features as `Batches` holds them. Rows on disk stay an array, since a tensor cannot be read-only."""
    return features if scipy.sparse.issparse(features) or is_mapped(features) else as_tensor(features)


def check_finite(values: Any, name: str) -> None:
    """Name the place of the first NaN or infinity."""
    if isinstance(values, Tensor):
        if values.is_floating_point() and not (values.min().isfinite() and values.max().isfinite()):
            check_finite(_as_numbers(values, name), name)
        return
    stored = values.data if scipy.sparse.issparse(values) else values
    if stored.dtype.kind != "f" or not stored.size:
        return
    step = max(CHECKED_VALUES * len(stored) // stored.size, 1)
    for start in range(0, len(stored), step):
        if np.count_nonzero(is_finite := np.isfinite(stored[start : start + step])) < is_finite.size:
            break
    else:
        return
    row, *rest = np.argwhere(~is_finite)[0]
    place = (start + row, *rest)
    kind = "NaN" if np.isnan(stored[place]) else "infinity"
    if stored is not values:
        place = tuple(axis[place] for axis in values.tocoo().coords)
    where = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), place, strict=False))
    raise InputError(f"{name} holds {kind} at {where}. Fill in the value or remove the row.")


def _as_numbers(values: Any, name: str) -> np.ndarray:
    if isinstance(values, Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
        if array.dtype.kind in "mMV":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype.kind in "OSUT" or (array.dtype.kind == "f" and array.itemsize > 8):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a rectangular array of numbers ({error}). Text needs a DataFrame or a TableDataModule."
        ) from error
    _refuse_complex(array, name)
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))


def _as_csr(X: Any) -> Any:
    if isinstance(X, Tensor):
        entries = as_entries(X.detach().cpu()).coalesce()
        values = _as_numbers(entries.values(), "X")
        values = values.astype(np.float32) if values.dtype == np.float16 else values  # SciPy has no half type
        rows, columns = indices = entries.indices().numpy()
        if indices.min(initial=0) < 0 or (indices.max(axis=1, initial=0) >= X.shape).any():
            raise _outside(X)
        X = scipy.sparse.csr_array((values, columns, rows.searchsorted(np.arange(len(X) + 1))), shape=tuple(X.shape))
    _refuse_complex(X, "X")
    if isinstance(X, scipy.sparse.csr_array) and X.dtype == np.float64 and folder_of(X.data) and X.has_canonical_format:
        return X  # torchlin has put it on disk, and a check would read all its indices again
    _check_indices(X)
    if X.dtype.itemsize <= 2:  # repeated entries add up as they do in `toarray`, where True + True is True
        X = X.tocsr(copy=True)
        X.sum_duplicates()
    return canonical(scipy.sparse.csr_array(X, dtype=np.float32 if X.dtype == np.float32 else np.float64))


def _check_indices(X: Any) -> None:
    """SciPy does not check those of a compressed format, and neither its loops nor ours would stay in their arrays."""
    if X.format not in ("csr", "csc", "bsr"):
        return
    limit = X.shape[0] if X.format == "csc" else X.shape[1] // getattr(X, "blocksize", (1, 1))[1]
    if X.indices.view(f"u{X.indices.itemsize}").max(initial=0) >= limit:  # read so, a negative index is a huge one
        raise _outside(X)
    if (X.indptr[1:] < X.indptr[:-1]).any():
        raise InputError("X is not a valid sparse matrix, since its indptr falls. Build it again.")


def _outside(X: Any) -> InputError:
    return InputError(f"X has an index outside its shape {tuple(X.shape)}. Indices count from 0.")


def _refuse_name(values: Any, name: str) -> None:
    if isinstance(values, str):
        raise InputError(
            f"{name} is the text {values!r}, but needs one value per row. For a column of a DataFrame, pass "
            f"frame[{values!r}], and leave it out of X if it is no feature."
        )


def _as_labels(y: Any, name: str) -> np.ndarray | None:
    """`y` as one column of text, dates or other objects, or None if it holds numbers."""
    kind = getattr(getattr(y, "dtype", None), "kind", "O")
    if isinstance(y, Tensor) or kind not in "OSUTmM":
        return None
    # As objects, because NumPy would turn the NaN in ["a", nan] into the label "nan".
    cells = np.asarray(y, dtype=object if kind in "OT" else None)
    plain = (int, float, np.number, np.bool_, list, np.ndarray, Tensor, type(None))
    if cells.dtype == object and all(isinstance(cell, plain) for cell in cells.flat):
        return None if cells.ndim == 0 else _as_numbers(cells.tolist(), name)
    if cells.ndim == 0 or cells.size != len(cells):
        raise InputError(f"Text labels must form one column, but {name} has shape {cells.shape}.")
    cells = cells.ravel()
    if cells.dtype == object:
        is_text = np.array([isinstance(cell, str) for cell in cells])
        odd = ~is_text if is_text.any() else np.array([isinstance(cell, plain) for cell in cells])
    else:
        odd = cells != cells  # a missing date
    if odd.any():
        row = int(np.argmax(odd))
        raise InputError(f"{name} holds {cells[row]!r} at row {row}, among text labels. Fix or remove that row.")
    return cells.astype(str) if isinstance(cells[0], str) else cells


def _refuse_complex(values: Any, name: str) -> None:
    if values.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers. Pass their real and imaginary parts as separate columns.")
