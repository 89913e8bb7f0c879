"""`partial_fit`, and what it remembers of the pieces that it has seen: enough to define J on all of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from torchlin.data.arrays import TrainingData, check_finite, on_host
from torchlin.data.inputs import training_data
from torchlin.data.label_matrices import is_matrix
from torchlin.data.names import as_frame, as_frames, is_frame, matched_columns, matched_targets
from torchlin.errors import InputError
from torchlin.models import fitting
from torchlin.problem.certificate import Report
from torchlin.problem.moments import check_span, is_rounding
from torchlin.rows.spill import SpillBuffer
from torchlin.training.base import Model
from torchlin.training.overrides import STEP, overridden

WIDEST_SUMMARY = 2000
"""Beyond this many columns, a matrix with one entry per pair of them is slower than the rows."""
NO_ROWS = "partial_fit keeps only a summary of the rows; use fit"


def add_piece(model: Model, X: Any, y: Any, weight: Any, offset: Any, classes: Any, solve: bool) -> "StoredRows":
    """The model's record of its pieces, with this one added. With `solve`, the model is fitted to all of them."""
    pieces, has_classes = model._pieces, model.target_kind.has_classes
    if model.fitted_state.report != (pieces and pieces.report):
        raise InputError(
            "The model has no record of the rows that it was trained on, so partial_fit would forget them. "
            "Start with a new model. pickle keeps the pieces, and a checkpoint does not."
        )
    if pieces is None:
        piece = training_data(X, y, weight, None, has_classes, offset)
    else:
        piece = pieces.read(X, y, weight, offset, has_classes)
    check_finite(piece.features, "X")
    if classes is not None and not is_matrix(piece.target) and not (known := np.isin(piece.target, classes)).all():
        raise InputError(f"y holds the label {piece.target[~known].tolist()[0]!r}, which is not among classes.")
    kind = IncrementalStatistics if _can_summarise(model, piece) else StoredRows
    pieces = pieces or kind(piece, list(X.columns) if is_frame(X := as_frame(X)) else None)
    mark, is_summary = pieces.mark(), isinstance(pieces, IncrementalStatistics)
    try:
        pieces.add(piece)
        if solve and model.target_kind.for_data(rows := pieces.rows()).is_ready(rows, classes):
            # With no penalty, only a start from zero gives the answer of least norm.
            fitting.fit(model, rows, warm=model.settings.penalty != "none" and not is_summary, dtype=pieces.dtype)
            pieces.report = model.fitted_state.report
            if is_summary:
                model.fitted_state = replace(model.fitted_state, inference={"reason": NO_ROWS})
    except BaseException:
        pieces.cut_back(mark)
        raise
    return pieces


def _can_summarise(model: Model, piece: TrainingData) -> bool:
    settings = model.settings
    is_squares = settings.loss_class.quadratic and piece.target.dtype.kind in "biuf" and not overridden(model, STEP)
    is_squares = is_squares and piece.offset is None
    return is_squares and settings.exact and not settings.chooses_alpha and piece.features.shape[1] <= WIDEST_SUMMARY


class StoredRows:
    """All rows so far, which move to disk when they outgrow memory."""

    target_names: list[str] | None = None

    def __init__(self, first: TrainingData, columns: list[Any] | None) -> None:
        self.columns = columns
        """Those of the first piece, if it was a DataFrame."""
        self.names, self.preparation, self.dtype = first.feature_names, first.preparation, first.dtype
        self.shapes, self.target_names = _shapes(first), first.target_names
        self.buffers = tuple(SpillBuffer() for _ in range(3 if first.offset is None else 4))
        self.report: Report | None = None
        """That of the latest fit to these rows."""
        self.labels = np.unique(first.target).tolist() if first.target.dtype.kind == "U" else []

    def read(self, X: Any, y: Any, weight: Any, offset: Any, has_classes: bool) -> TrainingData:
        """A further piece. A DataFrame's columns are found by name, and read as those of the first piece were."""
        X, y = as_frames(X, y, weight, offset=offset)
        y = matched_targets(X, y, self.target_names)
        if not is_frame(X) or self.columns is None:
            return TrainingData.part(matched_columns(X, self.names), y, weight, offset=offset)
        from torchlin.data.tables import frames

        if self.preparation is None:
            if missing := [name for name in self.columns if name not in X.columns]:
                raise InputError(f"X lacks the column {missing[0]!r}, which the first piece had.")
            return TrainingData.part(
                X if list(X.columns) == self.columns else X[self.columns], y, weight, offset=offset
            )
        return frames.further_rows(X, y, weight, offset, has_classes, self.preparation, self.labels)

    def add(self, piece: TrainingData) -> None:
        if _shapes(piece) != self.shapes:
            (width,), target, is_numbers = self.shapes
            raise InputError(
                f"The pieces before had {width:,} features, and a y of {'numbers' if is_numbers else 'labels'} with "
                f"{len(target) + 1} axes. This one has X of shape {piece.features.shape} and y of shape "
                f"{piece.target.shape} and type {piece.target.dtype}. Give all pieces one form."
            )
        if (piece.offset is not None) != (len(self.buffers) == 4):
            raise InputError("Some pieces have an offset, and others do not. Give one with all of them, or with none.")
        weight = np.ones(len(piece.target)) if piece.weight is None else piece.weight
        self._add(on_host(piece.features), piece.target, weight, *([] if piece.offset is None else [piece.offset]))

    def _add(self, *parts: Any) -> None:
        for buffer, part in zip(self.buffers, parts, strict=True):
            buffer.add(part.astype(str) if part.dtype == object else part)

    def mark(self) -> Any:
        """What `cut_back` needs to undo the next `add`."""
        return [buffer.mark() for buffer in self.buffers]

    def cut_back(self, mark: Any) -> None:
        for buffer, length in zip(self.buffers, mark, strict=True):
            buffer.cut_back(length)

    def rows(self) -> TrainingData:
        features, target, weight, *offset = (buffer.whole() for buffer in self.buffers)
        rows = self._named(features, target, None if (weight == 1).all() else weight)
        return replace(rows, offset=next(iter(offset), None))

    def _named(self, features: Any, target: np.ndarray, weight: np.ndarray | None) -> TrainingData:
        return TrainingData(
            features, target, weight, None, self.names, self.preparation, target_names=self.target_names
        )


class IncrementalStatistics(StoredRows):
    """Least squares needs only the weight, the mean and the covariance of [X, y], so its memory does not grow.

    The covariance is kept as a triangular factor R, updated by QR, which squares nothing and so loses no digits.
    """

    reach: Any = 0.0
    fits_single: Any = True
    """Per column, the greatest distance of a value from `origin`, and whether float32 can hold all its values."""

    def __init__(self, first: TrainingData, columns: list[Any] | None) -> None:
        super().__init__(first, columns)
        row = [0 if first.weight is None else int(first.weight.argmax())]  # one that counts, so a constant becomes 0
        self.origin = _side_by_side(on_host(first.features[row]), first.target[row])[0]
        self.state = 0.0, np.zeros_like(self.origin), np.zeros((0, len(self.origin)))
        """The total weight, the mean less `origin`, and R."""

    def _add(self, *parts: Any) -> None:
        (features, target, weights), step = parts, max(4 * len(self.origin), 2**19 // len(self.origin))
        for span in (slice(start, start + step) for start in range(0, len(target), step)):
            given, weight = _side_by_side(features[span], target[span]), weights[span].astype(np.float64)
            if added := weight.sum():
                rows = given - self.origin
                self._note_sizes(given if weight.all() else given[weight > 0])
                before, mean, factor = self.state
                own, total = weight @ rows / added, before + added
                between = (own - mean) * np.sqrt(before * added / total)
                stacked = np.vstack([factor, (rows - own) * np.sqrt(weight)[:, None], between])
                factor = scipy.linalg.qr(stacked, mode="r", overwrite_a=True)[0][: len(mean)].copy()
                self.state = total, mean + (own - mean) * (added / total), factor

    @np.errstate(over="ignore")
    def _note_sizes(self, rows: np.ndarray) -> None:
        """The summary cannot show whether a column varies by rounding alone, or holds values of all sizes."""
        self.reach = np.maximum(self.reach, np.maximum(rows.max(axis=0) - self.origin, self.origin - rows.min(axis=0)))
        close = np.flatnonzero(self.reach < 1e-4 * abs(self.origin))  # the others are far from constant
        self.fits_single = np.full(len(self.origin), self.fits_single)
        self.fits_single[close] &= (rows[:, close] == rows[:, close].astype(np.float32)).all(axis=0)
        (width,) = self.shapes[0]
        check_span(np.where(self.origin != 0, abs(self.origin), np.inf)[:width], self.reach[:width])

    def mark(self) -> Any:
        return self.state, self.reach, self.fits_single

    def cut_back(self, mark: Any) -> None:
        self.state, self.reach, self.fits_single = mark

    def rows(self) -> TrainingData:
        """A few rows with the same moments: the mean, plus and minus each row of R."""
        total, mean, factor = self.state
        deviations, (width,) = factor * np.sqrt(len(factor) / total), self.shapes[0]
        if len(factor):
            spread, is_single = np.hypot.reduce(factor, axis=0) / np.sqrt(total), self.dtype.itemsize == 4
            reach = self.reach - abs(mean)
            deviations[:, :width] *= ~is_rounding(self.origin + mean, abs(spread), reach, is_single, self.fits_single)[
                :width
            ]
        rows = self.origin + (mean + np.vstack([deviations, -deviations]))
        target, weight = rows[:, width:].reshape(-1, *self.shapes[1]), np.full(len(rows), total / len(rows))
        return self._named(rows[:, :width].copy(), target, weight)


def _shapes(rows: TrainingData) -> tuple[tuple[int, ...], tuple[int, ...], bool]:
    """Those of one row's features and target, and whether the target is numbers."""
    return rows.features.shape[1:], rows.target.shape[1:], rows.target.dtype.kind in "biuf"


def _side_by_side(features: Any, target: np.ndarray) -> np.ndarray:
    return np.column_stack([features.toarray() if scipy.sparse.issparse(features) else features, target]).astype(float)
