"""From `penalty_factors`, `bounds` and `penalty_groups`, as users write them, to a number for each feature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchlin.arguments import number
from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.objective.penalties import StructuredPenalty
from torchlin.wording import counted

STRUCTURE = ("penalty_factors", "bounds", "penalty_groups")
BOUNDS = 'Give (lower, upper), where each is None, a number or a list, or a dict such as {"price": (None, 0)}.'


def check_structure(factors: Any, bounds: Any, groups: Any) -> None:
    """All that can be checked before the features are known."""
    if not isinstance(factors, list | dict | None):
        raise InputError(f'penalty_factors must be a list, or a dict such as {{"age": 0}}, not {factors!r}.')
    for factor in factors.values() if isinstance(factors, dict) else factors or ():
        number("Each of penalty_factors", factor, "a number of at least 0", low=0)
    for pair in () if bounds is None else bounds.values() if isinstance(bounds, dict) else [bounds]:
        if not isinstance(pair, list) or len(pair) != 2:
            raise InputError(f"bounds has {pair!r:.60}, which is no pair. {BOUNDS}")
        for end in pair:
            for value in end if isinstance(end, list) and not isinstance(bounds, dict) else [end]:
                if value is not None and (type(value) not in (int, float) or value != value):
                    raise InputError(f"bounds has {value!r:.60}, which is no number. {BOUNDS}")
    kinds = {type(label) for label in groups} if isinstance(groups, list) else None
    if groups is not None and kinds not in ({int}, {str}):
        raise InputError("penalty_groups must be a list with a label for each feature, all whole numbers or all text.")


@dataclass(frozen=True)
class Features:
    """A model's features, with their names and the table that they came from, if it has those."""

    count: int
    names: list[str] | None = None
    preparation: dict[str, Any] | None = None

    @lazy
    def sources(self) -> dict[str, list[int]]:
        """The features of each column of the table."""
        if self.preparation is None:
            return {}
        from torchlin.data import Preparation

        found, start = {}, 0
        for column in Preparation.from_dict(self.preparation).columns:
            features = range(start, start := start + len(column.feature_names))
            if hasattr(column, "name"):  # those of an svmlight file have none
                found[column.name] = list(features)
        return found

    def penalty(
        self, l1_ratio: float, is_grouped: bool = False, factors: Any = None, bounds: Any = None, labels: Any = None
    ) -> StructuredPenalty:
        groups = self._groups(labels) if is_grouped else None
        if groups is not None and isinstance(factors, list) and self.count != len(factors) == groups.max() + 1:
            factors = np.array(factors)[groups].tolist()
        strengths = self._spread("penalty_factors", factors, 1.0, lambda key: self.sources.get(key) or self._named(key))
        if groups is not None:
            first = np.unique(groups, return_index=True)[1][groups]
            if len(differing := np.flatnonzero(strengths != strengths[first])):
                one, other = (self.name(j) for j in (first[differing[0]], differing[0]))
                raise InputError(f"{one} and {other} are in one group, so give them the same penalty_factors.")
            strengths = strengths * np.sqrt(np.bincount(groups))[groups]
        ends = [{key: pair[k] for key, pair in bounds.items()} for k in (0, 1)] if isinstance(bounds, dict) else bounds
        lower, upper = (
            self._spread("bounds", end, default, lambda key: self._named(key) or self.sources.get(key))
            for end, default in zip(ends or (None, None), (-np.inf, np.inf), strict=True)
        )
        if len(empty := np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))):
            j = empty[0]
            raise InputError(f"No coefficient of {self.name(j)} lies within its bounds, {lower[j]:g} to {upper[j]:g}.")
        return StructuredPenalty(strengths, groups, lower, upper, l1_ratio)

    def carried_over(self, other: "Features", is_grouped: bool, *given: Any) -> dict[str, Any]:
        """The arguments `given` for these features, as lists for the `other` features, such as those of a fold.

        A level that only the others have is treated as the rest of its column. Any other new feature, such as a
        square, has the factor 1, a group of its own and the loosest of the bounds.
        """
        own, position = self.penalty(1.0, is_grouped, *given), {name: j for j, name in enumerate(self.names or ())}
        twins = np.full(other.count, -1)
        for source, features in other.sources.items():
            twins[features] = (self.sources.get(source) or [-1])[0]
        twins = np.array([position.get(name, twin) for name, twin in zip(other.names or (), twins, strict=True)])
        factors, groups = own.strengths, None
        if own.groups is not None:
            factors = factors / np.sqrt(np.bincount(own.groups))[own.groups]
            groups = np.where(twins < 0, self.count + np.arange(other.count), own.groups[twins])
        bounds = np.append(own.lower, own.lower.min())[twins], np.append(own.upper, own.upper.max())[twins]
        return dict(zip(STRUCTURE, (np.append(factors, 1.0)[twins], bounds, groups), strict=True))

    def name(self, j: int) -> str:
        return f"feature {j}" if self.names is None else repr(self.names[j])

    def _groups(self, labels: list[Any] | None) -> np.ndarray:
        if labels is not None:
            return np.unique(self._per_feature("penalty_groups", labels), return_inverse=True)[1]
        firsts = np.arange(self.count)
        for features in filter(None, self.sources.values()):
            firsts[features] = features[0]
        return np.unique(firsts, return_inverse=True)[1]

    def _named(self, key: Any) -> list[int]:
        if type(key) is int and str(key) not in (self.names or ()):
            return [key] if 0 <= key < self.count else []
        return [j for j, name in enumerate(self.names or ()) if name == str(key)]

    def _spread(self, argument: str, given: Any, default: float, find: Callable[[Any], Any]) -> np.ndarray:
        values = np.full(self.count, default)
        if isinstance(given, dict):
            for key, value in given.items():
                if not (features := find(key)):
                    known = list(dict.fromkeys([*self.sources, *(self.names or ())]))
                    offer = f"Choose from {', '.join(known[:20])}{', …' * (len(known) > 20)}."
                    unnamed = f"The features have no names, so give positions from 0 to {self.count - 1}."
                    raise InputError(f"{argument} names {key!r}, which is no feature. {offer if known else unnamed}")
                values[features] = default if value is None else value
        elif isinstance(given, list):
            values[:] = [default if value is None else value for value in self._per_feature(argument, given)]
        elif given is not None:
            values[:] = given
        return values

    def _per_feature(self, argument: str, given: list[Any]) -> list[Any]:
        if len(given) != self.count:
            advice = " A column of categories or dates becomes several; see feature_names." * bool(self.sources)
            raise InputError(
                f"{argument} has {counted(len(given), 'value')}, but the rows have {counted(self.count, 'feature')}. "
                f"Give one for each.{advice}"
            )
        return given
