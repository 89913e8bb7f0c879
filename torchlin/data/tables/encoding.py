"""The features of a table's rows before they are laid out as a matrix, and a log of the cells that were filled in."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from torchlin.objective.compiled import scalar_kernel
from torchlin.wording import Caution, counted, joined, listing

# The matrix is sparse from this many features, if at most this share of it can be other than zero.
SPARSE_WIDTH, SPARSE_SHARE = 256, 1 / 8
# On disk, a narrower matrix is stored sparsely up to this share, since writing it takes most of the time.
COMPACT_SHARE = 1 / 4
# Values written at a time: few enough to stay in the cache while each column adds its part, but with enough rows to
# outweigh the cost of a call.
BLOCK_VALUES, MIN_BLOCK_ROWS = 2**18, 1024


class Entry(NamedTuple):
    """One value per row, all for one feature or, for one-hot levels, each for the feature of that row's level."""

    feature: int | np.ndarray
    value: Any

    def shifted(self, start: int, keep: Callable[[np.ndarray], np.ndarray]) -> "Entry":
        """This entry with its features numbered from `start`. `keep` moves an array to disk if the table is there."""
        feature = self.feature + start
        return Entry(feature if isinstance(feature, int) else keep(feature), keep(self.value))


class Block(Entry):
    """A CSR matrix of consecutive features, which begin at `feature`."""

    def shifted(self, start: int, keep: Callable[[np.ndarray], np.ndarray]) -> "Block":
        parts = tuple(map(keep, (self.value.data, self.value.indices, self.value.indptr)))
        return Block(self.feature + start, scipy.sparse.csr_matrix(parts, self.value.shape))


def one_hot(positions: np.ndarray, codes: np.ndarray, start: int = 0) -> Entry:
    """Each row has the position that its code picks. A negative position gives all zeros."""
    codes = codes.astype(np.intp, copy=False)
    return Entry((np.maximum(positions, 0).astype(np.int32) + start).take(codes), (positions >= 0).take(codes))


@dataclass(frozen=True)
class Encoded:
    """`encoded[rows]` is the float64 matrix of those rows: an array or, when levels or words make it wide, CSR."""

    entries: list[Entry]
    shape: tuple[int, int]
    firsts: Sequence[int] = ()
    """The position in `entries` at which each of a table's columns begins."""
    is_compact: bool = False
    """Whether the matrix is for the disk, and may be sparse although it is narrow."""

    @property
    def is_sparse(self) -> bool:
        share = SPARSE_SHARE if self.shape[1] >= SPARSE_WIDTH else COMPACT_SHARE * self.is_compact
        return len(self.entries) <= share * self.shape[1]

    @property
    def nnz(self) -> int:
        """The size as a CSR matrix would give it, where one stored value takes the memory of two dense ones."""
        if not self.is_sparse:
            return self.shape[0] * -(-self.shape[1] // 2)
        return sum(entry.value.size for entry in self.entries)

    def matrix(self) -> Any:
        return self[np.arange(self.shape[0])]

    def __getitem__(self, rows: np.ndarray) -> Any:
        return self._sparse(rows) if self.is_sparse else self._dense(rows)

    def _dense(self, rows: np.ndarray) -> np.ndarray:
        matrix, step = np.zeros((len(rows), self.shape[1])), max(MIN_BLOCK_ROWS, BLOCK_VALUES // self.shape[1])
        for start in range(0, len(rows), step):
            block, chosen = matrix[start : start + step], rows[start : start + step]
            _lay_out(*self._gathered(chosen), block)
            for first, words in (entry for entry in self.entries if isinstance(entry, Block)):
                block[:, first : first + words.shape[1]] = words[chosen].toarray()
        return matrix

    def _gathered(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry but a `Block`: its one feature, or else −1 and that of each of these rows; and its values."""
        singles = [entry for entry in self.entries if not isinstance(entry, Block)]
        fixed = np.array([feature if isinstance(feature, int) else -1 for feature, _ in singles], np.int32)
        features, values = np.empty((len(singles), len(rows)), np.int32), np.empty((len(singles), len(rows)))
        for position, (feature, value) in enumerate(singles):
            if not isinstance(feature, int):
                features[position] = feature.take(rows)
            values[position] = value.take(rows)
        return fixed, features, values

    def _sparse(self, rows: np.ndarray) -> Any:
        matrix = scipy.sparse.csr_matrix(_stored(*self._gathered(rows)), (len(rows), self.shape[1]))
        for first, words in (entry for entry in self.entries if isinstance(entry, Block)):
            part = words[rows].sorted_indices()
            matrix += scipy.sparse.csr_matrix((part.data, part.indices + first, part.indptr), matrix.shape)
        return matrix


@scalar_kernel
def _lay_out(fixed: np.ndarray, features: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """A few rows at a time, so that both the rows that are read and those that are written stay in the cache."""
    for first in range(0, len(out), 16):
        for entry in range(len(values)):
            feature = fixed[entry]
            for row in range(np.uintp(first), np.uintp(min(first + 16, len(out)))):
                out[row, np.uint32(feature if feature >= 0 else features[entry, row])] = values[entry, row]


@scalar_kernel
def _stored(fixed: np.ndarray, features: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values other than zero, in the CSR layout. The entries are in the order of their features."""
    data, columns = np.empty(values.size + 1), np.empty(values.size + 1, np.int32)
    starts, count = np.zeros(values.shape[1] + 1, np.int64), 0
    for row in range(values.shape[1]):
        for entry in range(len(values)):
            data[count] = values[entry, row]
            columns[count] = fixed[entry] if fixed[entry] >= 0 else features[entry, row]
            count += values[entry, row] != 0
        starts[row + 1] = count
    return data[:count], columns[:count], starts


class EncodingLog:
    """Counts imputed cells and unseen categories over all the chunks of a file, and gives each notice once."""

    def __init__(self) -> None:
        self._filled: Counter[str] = Counter()
        self._wordless: Counter[str] = Counter()
        self._unseen: Counter[tuple[str, str]] = Counter()
        self._examples: dict[str, list[str]] = {}
        self._others: dict[str, None] = {}

    def fill(self, column: str, count: int) -> None:
        self._filled[column] += count

    def wordless(self, column: str, count: int) -> None:
        self._wordless[column] += count

    def unseen(self, column: str, count: int, examples: list[str], treatment: str) -> None:
        self._unseen[column, treatment] += count
        self._examples[column] = sorted(dict.fromkeys(self._examples.get(column, []) + examples), key=bool)[:3]

    def note(self, notices: list[str]) -> None:
        self._others |= dict.fromkeys(notices)

    def add(self, later: "EncodingLog") -> None:
        self._filled.update(later._filled)
        self._wordless.update(later._wordless)
        for (column, treatment), count in later._unseen.items():
            self.unseen(column, count, later._examples[column], treatment)
        self._others |= later._others

    def notices(self) -> list[str]:
        notices = list(self._others)
        if filled := [f'"{column}" ({count:,})' for column, count in self._filled.items() if count]:
            notices.append(f"Filled missing cells with the training median: {joined(filled)}.")
        if wordless := [f'"{column}" ({count:,})' for column, count in self._wordless.items() if count]:
            notices.append(f"Cells without a word that the model knows add nothing to a score: {joined(wordless)}.")
        for (column, treatment), count in (+self._unseen).items():
            examples = joined([listing([cell]) if cell else "a missing cell" for cell in self._examples[column]])
            seen = f"{counted(count, 'row')} (such as {examples})"
            notices.append(Caution(f'"{column}" has a category that training did not see in {seen}, {treatment}.'))
        return notices
