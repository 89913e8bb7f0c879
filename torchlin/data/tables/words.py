"""Free text as TF-IDF features, as scikit-learn makes them. Only its words and their weights are stored."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from torchlin.data.tables.cells import mostly, sample
from torchlin.data.tables.encoding import Block, EncodingLog, Entry
from torchlin.data.tables.labels import read_cells
from torchlin.data.tables.table import Table

# A word of one row could only learn that row by heart. On news, asking for 5 rows cost two points of accuracy.
MIN_WORD_ROWS = 2
# The commonest words of a column are kept. A checkpoint holds each of them, with a weight per output.
MAX_WORDS = 100_000
# Cells of this many words are sentences. With fewer, people's names would be too.
SENTENCE_WORDS = 5


@dataclass(frozen=True)
class TextColumn:
    """One feature per word: (1 + ln count)·idf, with the cell's values scaled to length 1. A missing cell has none."""

    kind: ClassVar[str] = "text"
    name: str
    words: list[str]
    idf: list[float]

    @classmethod
    def learn(cls, table: Table, name: str, train: np.ndarray) -> "TextColumn | None":
        """None if no word is common enough."""
        rows, occurrences, documents = table.fold(lambda piece: _count_words(piece, name, piece.own(train)), _added)
        words = sorted(word for word, count in documents.items() if count >= MIN_WORD_ROWS)
        commonest = np.argsort([-float(occurrences[word]) for word in words])[:MAX_WORDS]
        words = [words[k] for k in np.sort(commonest)]
        idf = np.log((rows + 1) / (np.array([documents[word] for word in words]) + 1)) + 1
        return cls(name, words, idf.tolist()) if words else None

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}: {word}" for word in self.words]

    def encode(self, table: Table, log: EncodingLog) -> list[Entry]:
        codes, cells = _cells(table, self.name)
        vectoriser = _vectoriser(vocabulary=self.words)
        vectoriser.idf_ = np.array(self.idf)
        matrix = vectoriser.transform(cells)[codes]
        log.wordless(self.name, int((np.diff(matrix.indptr) == 0).sum()))
        return [Block(0, matrix)]


def holds_sentences(table: Table, name: str) -> bool:
    return table.is_text(name) and mostly(sample(table, name), rf"^(?:\S+\s+){{{SENTENCE_WORDS - 1}}}\S")


Counts = tuple[int, Counter[str], Counter[str]]
"""The number of rows and, for each word, how often it occurs and in how many rows."""


def _count_words(table: Table, name: str, rows: np.ndarray | slice) -> Counts:
    (codes, cells), split = _cells(table, name), _vectoriser().build_analyzer()
    occurrences: Counter[str] = Counter()
    documents: Counter[str] = Counter()
    for code in (codes := codes[rows]):
        occurrences.update(words := split(cells[code]))
        documents.update(set(words))
    return len(codes), occurrences, documents


def _added(parts: list[Counts]) -> Counts:
    (rows, occurrences, documents), *others = parts
    for count, more_occurrences, more_documents in others:
        rows += count
        occurrences.update(more_occurrences)
        documents.update(more_documents)
    return rows, occurrences, documents


def _cells(table: Table, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the distinct cells. A missing cell has the position −1, which holds no words."""
    codes, cells = read_cells(table, name)
    return codes, [*cells.to_pylist(), ""]


def _vectoriser(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and most tables have no free text

    # Stored models depend on these settings, so they do not follow scikit-learn's defaults.
    return TfidfVectorizer(lowercase=True, token_pattern=r"\w\w+", norm="l2", sublinear_tf=True, **options)
