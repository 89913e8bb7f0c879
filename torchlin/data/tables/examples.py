"""A table with a target: the rows that a model can learn from, and the preparation that any subset of them gives."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import unwrap
from typing import Any

import numpy as np

from torchlin.data.tables import outcomes
from torchlin.data.tables.columns import CategoryColumn, DateColumn, NamedColumn
from torchlin.data.tables.dates import survey_dates
from torchlin.data.tables.encoding import Encoded, EncodingLog
from torchlin.data.tables.guessing import ColumnLearner, LeftOut, guess_kind, row_counter
from torchlin.data.tables.leaks import leaking_columns, sample_rows, sorting_keys
from torchlin.data.tables.numbers import survey_numbers
from torchlin.data.tables.options import OFFSETS
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.statistics import Tally
from torchlin.data.tables.table import FEATURE, HEAD_CELLS, Table
from torchlin.data.tables.words import TextColumn
from torchlin.errors import InputError
from torchlin.rows.blocks import map_rows
from torchlin.wording import Caution, counted, joined, listing

# A column may be named by at most one option of each of these groups.
EXCLUSIVE = (
    ("target", "weight", "groups", "features", "drop"),
    ("numeric", "categorical", "dates", "text"),
    ("target", "time", "text"),
    ("target", *OFFSETS),
)
# A column remembers this many footnotes from the rows without a target. Each is stored in the checkpoint.
MAX_NOTES = 100


@dataclass(frozen=True)
class Examples:
    """With several processes, whatever has one value per row covers this process's rows."""

    table: Table
    named: dict[str, list[str]]
    """The columns that each option names, spelt as in the table."""
    target: np.ndarray
    """Numbers, or positions in `classes`."""
    has_target: np.ndarray
    """A mask over the rows of the source. The others were dropped."""
    notices: list[str]
    classes: list[str] | None = None
    min_level_rows: int | None = None
    counter: str | None = None
    """The column that numbers the rows of the file."""
    dropped: Table | None = None
    """The rows without a target."""

    @classmethod
    def of(
        cls, table: Table, named: dict[str, list[str]], has_classes: bool | None, min_level_rows: int | None = None
    ) -> "Examples":
        """`named` maps "target", and any other option of `TableDataModule` that names columns, to those names."""
        named = resolve(table, named)
        targets, first = named["target"], named["target"][0]
        notices: list[str] = []
        classes = None
        may_be_text = len(targets) == 1 and first not in named["numeric"]
        if may_be_text and (first in named["categorical"] or outcomes.holds_labels(table, first, has_classes)):
            classes = outcomes.find_labels(table, first, notices)
        target, has_target = outcomes.read_target(table, targets, classes)
        if not (kept := int(table.comm.sum(np.count_nonzero(has_target)))):
            raise InputError(f"{table.name}: no row has a value for {listing(targets)}. Choose another target.")
        notices += outcomes.dropped_notices(table.all_rows - kept)
        counter, dropped = row_counter(table), None
        if kept < table.all_rows:
            dropped, table = table.filter(~has_target), table.filter(has_target)
            target = map_rows(lambda values, is_kept: values[is_kept], target, has_target)
        outcomes.reject_total_row(table)
        outcomes.reject_repeated_header(table, first, classes or [], target)
        return cls(table, named, target, has_target, notices, classes, min_level_rows, counter, dropped)

    @property
    def labels(self) -> np.ndarray:
        """The target, with text labels in place of their positions."""
        return self.target if self.classes is None else np.array(self.classes)[self.target]

    @property
    def weight(self) -> np.ndarray | None:
        return outcomes.read_weight(self.table, self.named["weight"][0]) if self.named["weight"] else None

    @property
    def offset_names(self) -> dict[str, str]:
        return {role: self.named[role][0] for role in OFFSETS if self.named[role]}

    @property
    def offset(self) -> np.ndarray | None:
        return outcomes.read_offset(self.table, self.offset_names)

    @property
    def groups(self) -> np.ndarray | None:
        return outcomes.read_groups(self.table, self.named["groups"][0]) if self.named["groups"] else None

    @property
    def times(self) -> np.ndarray | None:
        time = self.named["time"]
        return outcomes.read_times(self.table, time[0], time[0] in self.named["dates"]) if time else None

    def prepare(self, train: np.ndarray, degree: int = 1) -> tuple[Preparation, list[str]]:
        """The preparation that these rows give, and notices on how it reads each column."""
        table, named, offsets = self.table, self.named, self.offset_names
        unused = {"", *named["target"], *named["drop"], *named["weight"], *named["groups"], *offsets.values()}
        columns: list[NamedColumn] = []
        learner = ColumnLearner(table, train, named, self.min_level_rows, self.counter)
        left_out: dict[str, list[str]] = defaultdict(list)
        names = named["features"] or table.find([c for c in table.columns if c not in unused], FEATURE)
        for name in names:
            try:
                columns.append(learner.learn(name))
            except LeftOut as reason:
                left_out[str(reason)].append(name)
        if columns and columns[0].name == self.counter and not learner.is_requested(self.counter):
            if len(columns) > 1:
                left_out[f"it counts the rows ({table.spelling.option('features')} would keep it)"] = [self.counter]
                del columns[0]
            else:
                learner.notices.append(Caution(f'The only feature is "{self.counter}", which counts the rows.'))
        remarks = learner.notices + [Caution(f"Left out {listing(names)}: {why}.") for why, names in left_out.items()]
        if unnamed := sum(_has_text(table, k) for k, name in enumerate(table.columns) if not name):
            remarks.append(Caution(f"Left out {counted(unnamed, 'column')} without a name."))
        if not columns:
            targets = listing(named["target"])
            raise InputError(" ".join([f"{table.name} has no column to predict {targets} from.", *remarks]))
        used = {*named["target"], *named["weight"], *offsets.values(), *(column.name for column in columns)}
        styles = {name: style for name, style in table.styles.items() if name in used}
        for column in columns:
            if notes := self._notes(column):
                styles[column.name] = styles[column.name] | {"notes": notes}
                found = f'"{column.name}" holds {listing(notes, 2)} in rows without a target.'
                remarks.append(Caution(f"{found} Predictions will read such a cell as missing."))
        preparation = Preparation(
            list(columns),
            named["target"],
            list(table.spelling.na_values),
            table.spelling.match_case,
            next(iter(named["weight"]), None),
            styles,
            list(table.columns) if table.by_position else [],
            offset_names=offsets,
        ).with_degree(degree, table, train)
        if offsets:
            remarks.append(f"Took {' + '.join(preparation.offset_terms)} as the offset of each row's score.")
        if polynomial := preparation.polynomial:
            numbers = counted(len(polynomial.features), "number")
            remarks.append(f"Added {len(polynomial.terms):,} powers and products of {numbers}, up to degree {degree}.")
        name, uses = Counter(preparation.feature_names).most_common(1)[0]
        if uses > 1:
            raise InputError(f'{table.name}: two features would be named "{name}". Rename the column of that name.')
        return preparation, _describe(columns, table.styles) + remarks

    def _notes(self, column: NamedColumn) -> list[str]:
        """Words such as a footnote, among the numbers or dates of rows that training skips and `predict` does not."""
        if self.dropped is None or column.kind not in ("number", "date") or not self.dropped.is_text(column.name):
            return []
        survey, option = (survey_numbers, "decimal") if column.kind == "number" else (survey_dates, "day_first")
        scan, convention = survey(self.dropped, column.name).scan, self.table.styles[column.name].get(option)

        def unreadable(piece: Table) -> Tally:
            readings = scan(piece)
            return Tally.of(piece.text(column.name).filter(readings.present & ~np.isfinite(readings.under(convention))))

        return self.dropped.fold(unreadable, partial(Tally.joined, most=MAX_NOTES)).cells[:MAX_NOTES].to_pylist()

    def take(self, rows: np.ndarray) -> "Examples":
        """Some of the rows, whose columns' kinds and doubtful cells are read as they were among all."""
        table = self.table.take(rows)
        table.spelling = replace(table.spelling, trained=dict(self.table.styles))
        table.results |= {key: kind for key, kind in self.table.results.items() if key[0] is unwrap(guess_kind)}
        return replace(self, table=table, target=self.target[rows])

    def encode(self, preparation: Preparation, train: np.ndarray, has_classes: bool) -> tuple[Encoded, list[str]]:
        """The features of a table that is in one piece, and notices on them."""
        rows, log = sample_rows(train, self.table.comm), EncodingLog()
        encoded = preparation.encode(self.table, log)
        keys = sorting_keys(preparation.named_columns, encoded, rows)
        return encoded, log.notices() + self.leak_notices(preparation, keys, self.target[rows], has_classes)

    def leak_notices(
        self, preparation: Preparation, keys: Iterable[np.ndarray], target: np.ndarray, has_classes: bool
    ) -> list[str]:
        names = leaking_columns(preparation.named_columns, keys, target, has_classes)
        return [
            Caution(
                f'"{name}" alone gives the target away. If it is not known when a prediction is needed, the scores '
                f"are too good: list it under {self.table.spelling.option('drop')}."
            )
            for name in names[:5]
        ]


def resolve(table: Table, named: dict[str, list[str]]) -> dict[str, list[str]]:
    """The columns that each option names, spelt as in the table."""
    spelt = table.spelling.option
    found: dict[str, list[str]] = defaultdict(list)
    found |= {key: table.find(names, f"{spelt(key)} names", key == "drop") for key, names in named.items() if names}
    for options in EXCLUSIVE:
        owners: dict[str, str] = {}
        for option in options:
            for name in found[option]:
                if (other := owners.setdefault(name, option)) != option and (option != "drop" or other == "features"):
                    raise InputError(
                        f'{spelt(option)} and {spelt(other)} both name "{name}". Remove it from one of them.'
                    )
    return found


def _has_text(table: Table, position: int) -> bool:
    heads = table.each(lambda piece: piece.arrays[position][: max(HEAD_CELLS - piece.start, 0)].tolist())
    return any(str(cell or "").strip() for cells in heads for cell in cells)


def _describe(columns: Sequence[NamedColumn], styles: dict[str, dict[str, Any]]) -> list[str]:
    """One line for each kind of column."""
    titles = {"number": "numbers", "boolean": "yes or no", "category": "categories", "date": "dates", "text": "text"}
    lines = []
    for kind, title in titles.items():
        if alike := [column for column in columns if column.kind == kind]:
            shown = [_with_details(column, styles.get(column.name, {})) for column in alike]
            has_commas = any(styles.get(column.name, {}).get("decimal") == "," for column in alike)
            lines.append(f"Read as {title}{', with decimal commas' * has_commas}: {joined(shown, 24)}.")
    return lines


def _with_details(column: NamedColumn, style: dict[str, Any]) -> str:
    name = listing([column.name])
    if isinstance(column, CategoryColumn):
        pooled = f", {len(column.rare):,} rare ones pooled" if column.rare else ""
        return f"{name} ({counted(len(column.levels), 'level')}{pooled})"
    if isinstance(column, TextColumn):
        return f"{name} ({counted(len(column.words), 'word')})"
    if isinstance(column, DateColumn):
        order = {True: "day first, ", False: "month first, ", None: ""}[style.get("day_first")]
        return f"{name} ({order}{' + '.join(['trend', *column.cycles])})"
    return f"{name} (in {style['unit']})" if "unit" in style else name
