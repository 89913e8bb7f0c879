"""The scores of a validation or test epoch, kept until its end: R² and AUROC are not means over batches."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor

from torchlin.data.shards import counted_rows
from torchlin.models.estimator import Scored
from torchlin.rows import Communicator


class Evaluation:
    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self._batches: dict[int, list[tuple[Any, ...]]] = defaultdict(list)

    def add(self, loader: int, centred: Tensor, y: np.ndarray, weight: Any) -> None:
        self._batches[loader].append((centred.cpu(), y, None if weight is None else torch.as_tensor(weight).cpu()))

    def drain(self, loaders: Any) -> Iterator[tuple[int, Scored]]:
        """For each loader that gave rows to any process, its position and this process's rows."""
        own, self._batches = self._batches, defaultdict(list)
        forms = {index: tuple(map(_none_of, batches[0])) for index, batches in own.items()}
        forms = {index: form for each in self.comm.collect(forms) for index, form in each.items()}
        for index in sorted(forms):
            scores, labels, weights = zip(*own[index] or [forms[index]], strict=True)
            centred, y = torch.cat(scores), np.concatenate(labels)
            kept: Any = slice(None)
            if self.comm.size > 1:
                kept = counted_rows(CombinedLoader(loaders).flattened[index], centred.numpy(), y, self.comm)
            yield index, (centred[kept], y[kept], None if weights[0] is None else torch.cat(weights)[kept], self.comm)


def _none_of(rows: Any) -> Any:
    return rows if rows is None else rows[:0].clone() if isinstance(rows, Tensor) else rows[:0]
