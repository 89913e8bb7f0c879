"""`partial_fit`, for rows that arrive in pieces."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from torchlin.data.arrays import TrainingData, check_finite, is_frame
from torchlin.data.inputs import training_data
from torchlin.errors import InputError
from torchlin.models.estimator import Estimator
from torchlin.models.pieces import WIDEST_SUMMARY, Pieces, Summarised
from torchlin.objective.losses import LOSSES
from torchlin.objective.losses.base import HAS_CLASSES

NO_ROWS = "partial_fit keeps only a summary of the rows; use fit"


class Incremental(Estimator):
    _pieces: Pieces | None = None

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, classes: Any = None, solve: bool = True
    ) -> Self:
        """Add these rows to those of earlier calls, and minimise J on all of them. If it fails, nothing is added.

        The result is that of `fit` on all the pieces. Least squares keeps a summary of fixed size. Any other loss
        keeps the rows, on disk once they outgrow memory, and starts from the last weights.

        Args:
            X: As for `fit`. The first DataFrame decides the levels and medians of all.
            y: As for `fit`.
            sample_weight: As for `fit`.
            classes: The labels that may occur; any other is an error. The model has those that it has seen, and no
                weights until it has seen two, or all if `num_classes`, `positive_class` or a `class_weight` needs them.
            solve: False only adds the rows, and leaves the model as it is.
        """
        self.check_validation(has_rows=False)
        if self.facts.report != (self._pieces and self._pieces.report):
            raise InputError(
                "The model has no record of the rows that it was trained on, so partial_fit would forget them. "
                "Start with a new model. pickle keeps the pieces, and a checkpoint does not."
            )
        piece = self._read_piece(X, y, sample_weight)
        if classes is not None and not (known := np.isin(piece.target, classes)).all():
            raise InputError(f"y holds the label {piece.target[~known].tolist()[0]!r}, which is not among classes.")
        kind = Summarised if self._can_summarise(piece) else Pieces
        pieces = self._pieces or kind(piece, list(X.columns) if is_frame(X) else None)
        mark = pieces.mark()
        try:
            pieces.add(piece)
            if solve:
                self._solve(pieces, classes)
        except BaseException:
            pieces.cut_back(mark)
            raise
        self._pieces = pieces
        return self

    def _solve(self, pieces: Pieces, classes: Any) -> None:
        rows = pieces.rows()
        if self.task == "classification":
            assert rows.weight is not None
            if len(np.unique(rows.target[rows.weight > 0])) < self._classes_needed(classes):
                return
        # With no penalty, only a start from zero gives the answer of least norm.
        self.fit_to(
            rows, warm=self.settings.penalty != "none" and not isinstance(pieces, Summarised), dtype=pieces.dtype
        )
        pieces.report = self.facts.report
        if isinstance(pieces, Summarised):
            self.facts = replace(self.facts, inference={"reason": NO_ROWS})

    def _classes_needed(self, classes: Any) -> int:
        """An argument that names or counts classes means nothing until they are all there."""
        names_some = isinstance(self.hparams["class_weight"], dict) or self.hparams["positive_class"] is not None
        return self.hparams["num_classes"] or (len(np.unique(classes)) if names_some and classes is not None else 2)

    def _read_piece(self, X: Any, y: Any, weight: Any) -> TrainingData:
        if self._pieces is None:
            piece = training_data(X, y, weight, None, HAS_CLASSES[self.task])
        else:
            piece = self._pieces.read(X, y, weight, self.task)
        check_finite(piece.features, "X")
        return piece

    def _can_summarise(self, piece: TrainingData) -> bool:
        is_squares = LOSSES[self.settings.loss].quadratic and piece.target.dtype.kind in "biuf"
        is_plain = self.exact and not self.settings.cross_validates
        return is_squares and is_plain and piece.features.shape[1] <= WIDEST_SUMMARY
