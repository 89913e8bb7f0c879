"""Powers and products of a table's numbers."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torchlin.data.tables.encoding import Encoded, Entry
from torchlin.errors import InputError
from torchlin.lazy import lazy

# The terms are dense, and beyond this degree float64 cannot tell one power from the next.
MAX_TERMS, MAX_DEGREE = 20_000, 30


class Spread(NamedTuple):
    """One feature in some rows."""

    rows: int
    mean: float
    variance: float
    values: set[float]
    """Its least and greatest, and another if there is one."""


def spreads_of(encoded: Encoded, features: list[int], rows: np.ndarray | slice) -> dict[int, Spread]:
    spreads = {}
    for feature, whole in _numbers(encoded, features).items():
        if len(values := whole[rows]):
            low, high = values.min(), values.max()
            some = {low, high, values[np.argmax((values != low) & (values != high))]}
            spreads[feature] = Spread(len(values), values.mean(), values.var(), some)
    return spreads


@dataclass(frozen=True)
class Polynomial:
    """Every product of 2 to `degree` factors, each a feature less its centre.

    Without a centre, a year and its square would be almost the same column, and a penalty would remove the curve. The
    centre is a round number and stands in the term's name, so coefficients stay in the user's units.
    """

    degree: int
    features: list[int]
    centres: list[float]
    two_valued: list[bool]
    """The square of such a feature is a line through it, so it is a factor only once."""

    @classmethod
    def learn(cls, encoded: Encoded, features: list[int], train: np.ndarray, degree: int) -> "Polynomial":
        return cls.of([spreads_of(encoded, features, train)], degree)

    @classmethod
    def of(cls, pieces: list[dict[int, Spread]], degree: int) -> "Polynomial":
        if isinstance(degree, bool) or not isinstance(degree, int | np.integer) or not 1 <= degree <= MAX_DEGREE:
            raise InputError(f"degree must be a whole number from 1 to {MAX_DEGREE}, not {degree!r}.")
        centres: dict[int, float] = {}
        two_valued = []
        for feature in max(pieces, key=len):
            spreads = [piece[feature] for piece in pieces if piece]
            if (distinct := len({value for spread in spreads for value in spread.values})) > 1:
                two_valued.append(distinct == 2)
                centres[feature] = 0.0 if two_valued[-1] else _centre(spreads)
        if (count := count_terms(len(centres) - sum(two_valued), sum(two_valued), degree)) > MAX_TERMS:
            raise InputError(
                f"Degree {degree} on {len(centres):,} numbers gives {count:,} terms, and the limit is {MAX_TERMS:,}. "
                "Lower data.degree, or choose columns with data.features."
            )
        return cls(int(degree), list(centres), list(centres.values()), two_valued)

    @lazy
    def terms(self) -> list[tuple[int, ...]]:
        """The factors of each term, as sorted positions in `features`."""
        level: list[tuple[int, ...]] = [(k,) for k in range(len(self.features))]
        terms = []
        for _ in range(self.degree - 1):
            level = [(*t, k) for t in level for k in range(t[-1] + self.two_valued[t[-1]], len(self.features))]
            terms += level
        return terms

    def names(self, feature_names: list[str]) -> Iterator[str]:
        bases = [
            f"({feature_names[j]}{-centre:+.15g})" if centre else feature_names[j]
            for j, centre in zip(self.features, self.centres, strict=True)
        ]
        for term in self.terms:
            powers = [(k, len(list(repeats))) for k, repeats in itertools.groupby(term)]
            yield "*".join(bases[k] + f"^{power}" * (power > 1) for k, power in powers)

    def extend(self, encoded: Encoded, keep: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Encoded:
        columns = _numbers(encoded, self.features).values()
        products: dict[tuple[int, ...], np.ndarray]
        products = {(k,): keep(values - self.centres[k]) for k, values in enumerate(columns)}
        with np.errstate(over="ignore"):  # the model names a value that is not finite
            for term in self.terms:
                products[term] = keep(products[term[:-1]] * products[term[-1:]])
        rows, width = encoded.shape
        added = [Entry(width + position, products[term]) for position, term in enumerate(self.terms)]
        return replace(encoded, entries=encoded.entries + added, shape=(rows, width + len(added)))


def count_terms(free: int, two_valued: int, degree: int) -> int:
    every = sum(
        math.comb(two_valued, k) * math.comb(free + degree - k, free) for k in range(min(two_valued, degree) + 1)
    )
    return every - 1 - free - two_valued


def _numbers(encoded: Encoded, features: list[int]) -> dict[int, np.ndarray]:
    values = {feature: value for feature, value in encoded.entries if isinstance(feature, int)}
    return {feature: values[feature] for feature in features}


def _centre(spreads: list[Spread]) -> float:
    rows, means, variances = np.array([spread[:3] for spread in spreads]).T
    mean = float(rows / rows.sum() @ means)
    spread = math.sqrt(rows / rows.sum() @ (variances + (means - mean) ** 2))
    return round(mean, -math.floor(math.log10(spread))) if abs(mean) > spread > 0 else 0.0
