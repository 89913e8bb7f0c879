"""What every way of storing the features must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from torchlin.objective.arrays import EPS, Array, like, namespace
from torchlin.objective.losses import Loss

ROW_COST = 20
"""A row's loss costs about as much as reading this many values."""


class Matrix(ABC):
    """The matrix M = [X − origin, 1], which is never formed whole, or a chunk of its rows.

    The origin is any point near the column means. Subtracting it as values are read keeps sums from cancelling when a
    mean dwarfs its spread, as with timestamps. `Rows` applies the exact centring and scaling to the small results.

    Weights come as NumPy arrays of shape (outputs, columns + 1). Everything else is in the matrix's own library.
    """

    def __init__(self, values: Any, origin: np.ndarray) -> None:
        self.values = values
        self.origin = origin

    def rows(self, index: slice | np.ndarray) -> Self:
        """Some of the rows: a view for a slice, a copy for positions."""
        return type(self)(self.values[index], self.origin)

    def columns(self, index: np.ndarray) -> Self:
        """A copy of some of the columns."""
        return type(self)(self.values[:, index], self.origin[index])

    def moved(self, origin: np.ndarray) -> Self:
        """The same features, read from another origin."""
        return type(self)(self.values, origin)

    def divided(self, units: np.ndarray) -> Self:
        """A copy with each column divided by its unit."""
        return type(self)(self.values / self.array(units), self.origin / units)

    def in_single_precision(self) -> Self:
        """The same features, whose products with several outputs may be taken in float32 where that is faster."""
        return self

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """The least size other than 0, and the greatest, in each column."""
        sizes = abs(np.asarray(self.raw(), dtype=np.float64))
        return sizes.min(axis=0, initial=np.inf, where=sizes > 0), sizes.max(axis=0, initial=0)

    def array(self, values: Array) -> Array:
        """`values` as float64, in the library and on the device of this matrix."""
        return np.ascontiguousarray(values, dtype=np.float64)

    @property
    def precision(self) -> float:
        """The relative rounding error of the stored values."""
        return 2.0**-23 if self.values.dtype.char in "ef" else EPS

    @property
    def size(self) -> int:
        """The number of stored values."""
        return int(self.values.size)

    @abstractmethod
    def chunk_length(self, outputs: int, copied: bool) -> int:
        """How many rows to take at a time; `copied` says that the work needs them as a dense float64 array."""

    def tasks(self, effort: int) -> int:
        """Into how many tasks for threads a pass is split, if it costs `effort` times as much as reading the values.

        Each must be long enough to pay for a thread's start, and an even number shares out better.
        """
        work = self.size * effort + ROW_COST * self.values.shape[0]
        least = 2 if self.size >= 750_000 else 1  # beyond a core's own caches, two read faster than one
        return min(max(work // 2_000_000 * 2, least), 64)

    @abstractmethod
    def raw(self) -> np.ndarray:
        """X as a dense NumPy array. For chunks only."""

    @abstractmethod
    def times(self, weights: np.ndarray) -> Array:
        """M·Wᵀ, of shape (rows, outputs)."""

    @abstractmethod
    def correlate(self, u: Array) -> Array:
        """uᵀ·M, in the shape of the weights."""

    @abstractmethod
    def squares(self, h: Array) -> tuple[Array, Array]:
        """hᵀ·M and hᵀ·M², entry by entry, for one factor h per row."""

    @abstractmethod
    def gram(self, h: Array, extra: Array) -> Array:
        """Aᵀ·diag(h)·A, for A = [M, extra] and h ≥ 0."""

    @abstractmethod
    def softmax_hessian(self, probability: Array, share: Array, chosen: np.ndarray) -> Array:
        """Σ share·(diag(p) − p·pᵀ) ⊗ m·mᵀ over the rows m of M, in the weights that the mask `chosen` marks."""

    def sweep(self, weights: np.ndarray, respond: Callable[[Array], tuple[Array, ...]]) -> tuple[Array, ...]:
        """Give the scores to `respond`, and return the correlation of its first result, followed by the others."""
        u, *others = respond(self.times(weights))
        return self.correlate(u), *others

    def evaluate(self, weights: np.ndarray, loss: Loss, target: Array, share: Array) -> tuple[Array, ...]:
        """The sums over the rows, by their `share`, of the loss's gradient, its value and its `mass`."""

        def respond(scores: Array) -> tuple[Array, ...]:
            value, slope, _ = loss.derivatives(scores, target)
            mass = share @ loss.mass(slope, target)
            slope *= share[:, None]
            return slope, share @ value[:, 0], mass

        return self.sweep(weights, respond)

    def hessian_times(self, change: np.ndarray, loss: Loss, curvature: Array, share: Array) -> tuple[Array, ...]:
        """How the summed gradient moves when the weights move by `change`."""
        return self.sweep(change, lambda scores: (share[:, None] * loss.curvature_times(curvature, scores),))

    def gram_in(self, basis: np.ndarray, h: Array) -> Array:
        """The Gram matrix of M·basisᵀ. Changing basis before the squaring keeps weak directions above rounding."""
        scaled = self.times(basis) * namespace(h).sqrt(h)[:, None]
        return scaled.T @ scaled


class DenseAlgebra(Matrix):
    """The products of a matrix whose chunks can be read as one dense float64 array."""

    @abstractmethod
    def read(self, extra: int = 0) -> Array:
        """A new array [M, `extra` columns that are not filled in]."""

    def times(self, weights: np.ndarray) -> Array:
        chunk = self.read()
        return chunk @ like(weights, chunk).T

    def correlate(self, u: Array) -> Array:
        return u.T @ self.read()

    def squares(self, h: Array) -> tuple[Array, Array]:
        chunk = self.read()
        first = h @ chunk
        chunk *= chunk
        return first, h @ chunk

    def gram(self, h: Array, extra: Array) -> Array:
        chunk = self.read(extra.shape[1])
        chunk[:, len(self.origin) + 1 :] = extra
        chunk *= namespace(h).sqrt(h)[:, None]
        return chunk.T @ chunk

    def softmax_hessian(self, probability: Array, share: Array, chosen: np.ndarray) -> Array:
        (output, column), root = np.nonzero(chosen), namespace(share).sqrt(share)
        plain = (self.read().T * root)[column]
        scaled = probability.T[output] * plain
        hessian = scaled @ scaled.T
        hessian *= -1
        for k in range(len(chosen)):
            own = slice(*np.searchsorted(output, [k, k + 1]))
            hessian[own, own] += scaled[own] @ plain[own].T
        return hessian

    def sweep(self, weights: np.ndarray, respond: Callable[[Array], tuple[Array, ...]]) -> tuple[Array, ...]:
        chunk = self.read()
        u, *others = respond(chunk @ like(weights, chunk).T)
        return u.T @ chunk, *others
