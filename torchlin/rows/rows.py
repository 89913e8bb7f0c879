"""`Rows`: the sums and products over the whole training set that solvers need."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from torchlin.errors import InputError
from torchlin.objective.arrays import Array, namespace, to_numpy
from torchlin.objective.losses import Loss
from torchlin.rows.blocks import BLOCK_VALUES, map_rows, sum_by_blocks
from torchlin.rows.communicator import LOCAL, Communicator
from torchlin.rows.coordinates import (
    MOST_MOVES,
    Coordinates,
    from_matrix,
    moments_from_sums,
    square_from_matrix,
    to_matrix,
)
from torchlin.rows.dense import DenseMatrix, middle_row
from torchlin.rows.device import TorchMatrix
from torchlin.rows.disk import is_windowed
from torchlin.rows.matrix import Matrix
from torchlin.rows.parallel import summed
from torchlin.rows.shifted import moved_as_read
from torchlin.rows.sparse import SparseMatrix


class Rows:
    """Features Z in given coordinates, a target, and each row's `share` of the total weight.

    Every mean is weighted by the shares. Weights have shape (outputs, width), with the intercept last, and are NumPy
    arrays, as are all results that do not grow with the rows. X is read in chunks and never changed.

    In a `comm` of several processes, whatever has one entry per row covers this process's shard, which may be empty.
    All other results, and the length, are those of all shards.
    """

    def __init__(self, matrix: Matrix, target: Array, weight: Array | None = None, comm: Communicator = LOCAL) -> None:
        self.matrix, self.comm = matrix, comm
        stays_a_view = is_windowed(matrix.values) and is_windowed(target) and target.dtype == np.float64
        self.target = target if stays_a_view else matrix.array(target)
        weight = None if weight is None else matrix.array(weight)
        self.total_weight = total = comm.sum(len(target) if weight is None else weight.sum())
        if self.total_weight == np.inf:
            raise InputError("The sum of the weights overflows float64. Divide them by the largest.")
        self.share = map_rows(lambda y, w: (matrix.array(np.ones(len(y))) if w is None else w) / total, target, weight)
        self.coordinates = Coordinates(matrix.origin, np.ones(len(matrix.origin)), intercept=True)
        self.units: np.ndarray | None = None
        """What each of the user's columns has been divided by, if some are of extreme size."""
        self._products: np.ndarray | None = None
        self._count()

    @classmethod
    def of(
        cls, features: Any, target: Array, weight: Array | None = None, origin: np.ndarray | None = None,
        comm: Communicator = LOCAL,
    ) -> "Rows":  # fmt: skip
        """Rows over a NumPy array or a CSR matrix, with compiled kernels, or over a tensor, in plain torch."""
        n, d = features.shape
        if sp.issparse(features):
            return cls(SparseMatrix(features, np.zeros(d)), target, weight, comm)
        if origin is None:
            # The median of a few rows is near the mean, and exactly the value of a constant column.
            counted = range(n) if weight is None or weight.all() else np.flatnonzero(to_numpy(weight))
            stride = max((len(counted) + 3) // 5, 1)
            few = features[::stride] if isinstance(counted, range) else features[list(counted[::stride])]
            few = few if isinstance(few, np.ndarray) else to_numpy(few.double())
            origin = middle_row(np.array(comm.joined(few), np.float64, order="C"))
        kind = DenseMatrix if isinstance(features, np.ndarray) else TorchMatrix
        return cls(kind(features, origin), target, weight, comm)

    def _count(self) -> None:
        self._length, first = len(self.share), 0
        self.size = self.matrix.size
        """The number of stored values."""
        if self.sharded:
            counts, sizes = self.comm.each((self._length, self.size)).T
            self._length, self.size, first = int(counts.sum()), int(sizes.sum()), int(counts[: self.comm.rank].sum())
        self.shard = slice(first, first + len(self.share))
        """The positions of this process's rows among all."""

    def __len__(self) -> int:
        return self._length

    @property
    def sharded(self) -> bool:
        return self.comm.size > 1

    @property
    def least_side(self) -> int:
        """The side of the smaller of `gram` and `row_products`. Rows in different processes cannot be paired."""
        return self.width if self.sharded else min(len(self), self.width)

    @property
    def width(self) -> int:
        """The number of weights per output."""
        return len(self.coordinates.gain) + self.coordinates.intercept

    @property
    def precision(self) -> float:
        """The relative rounding error of the stored features."""
        return self.matrix.precision

    def array(self, values: Array) -> Array:
        """`values` as float64, in the library and on the device of the rows."""
        return self.matrix.array(values)

    def holds_most_values(self, index: np.ndarray) -> bool:
        """Whether these columns, given as for `columns`, hold over half of the stored values in a sample of rows."""
        some = self.matrix.rows(np.arange(0, len(self.share), len(self) // 100 + 1))
        return self.comm.sum(some.columns(index[: len(index) - self.coordinates.intercept]).size - some.size / 2) > 0

    # Other views of the same features

    def replace(self, **fields: Any) -> "Rows":
        """A view with another matrix, target or coordinates."""
        other = object.__new__(type(self))
        # Python 3.11 is slow to find the attributes and methods of an object whose `__dict__` has been touched.
        other.matrix, other.comm, other.target, other.share = self.matrix, self.comm, self.target, self.share
        other.total_weight, other.coordinates, other.units = self.total_weight, self.coordinates, self.units
        other._length, other.size, other.shard = self._length, self.size, self.shard
        other._products = self._products if len(fields) == 1 and "coordinates" in fields else None
        for name, value in fields.items():
            setattr(other, name, value)
        if "matrix" in fields:
            other._count()
        return other

    def reweighted(self, factor: Array) -> "Rows":
        """The same rows with their weights multiplied by `factor`. Dense loops skip a row whose weight is zero."""
        weight = self.share * self.matrix.array(factor)
        total = self.comm.sum(weight.sum())
        return self.replace(share=weight / total, total_weight=self.total_weight * total)

    def take(self, index: slice | np.ndarray) -> "Rows":
        """Some of each shard's rows: a view for a slice, a copy for positions."""
        share = self.share[index]
        total = self.comm.sum(share.sum())
        return self.replace(
            matrix=self.matrix.rows(index),
            target=self.target[index],
            share=share / total,
            total_weight=self.total_weight * total,
        )

    def sample(self, count: int) -> "Rows":
        """A copy of `count` rows, or these rows themselves if the sample would hold too little of the weight."""
        # One row from each of `count` equal runs, so that sorted or periodic data is fairly represented.
        edges = np.arange(count + 1) * len(self) // count
        positions = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        own = positions[slice(*np.searchsorted(positions, [self.shard.start, self.shard.stop]))] - self.shard.start
        return self.take(own) if self.comm.sum(self.share[own].sum()) > 0.2 * count / len(self) else self

    def columns(self, index: np.ndarray) -> "Rows":
        """A copy of some columns, by their sorted positions. The intercept, if any, must be among them."""
        old = self.coordinates
        index = index[:-1] if old.intercept else index
        coordinates = Coordinates(old.shift[index], old.gain[index], old.intercept)
        units = None if self.units is None else self.units[index]
        return self.replace(matrix=self.matrix.columns(index), coordinates=coordinates, units=units)

    def output(self, j: int, outputs: int) -> "Rows":
        """The same rows with one output's column of the target, and of the offsets that may follow it."""
        other = self.replace(target=self.matrix.array(self.target[:, j::outputs]))
        if self._products is not None:
            width = len(self.matrix.origin) + 1
            kept = np.append(np.arange(width), width + j)
            other._products = self._products[np.ix_(kept, kept)]
        return other

    # Sums and products

    def mean(self, values: Array) -> np.ndarray:
        """The mean over the rows of each column of `values`."""
        if is_windowed(values):  # a matrix product would copy them
            return self.comm.sums(np.einsum("i,ij->j", self.share, values))[0]
        return self.comm.sums(to_numpy(self.share @ values))[0]

    def mean_of(self, function: Callable[..., Array], *arrays: Array) -> np.ndarray:
        """`mean(function(*arrays))`, for a function that treats each row by itself, with no long temporary array."""
        if not isinstance(self.share, np.ndarray):
            return self.mean(function(*arrays))
        return self.comm.sums(sum_by_blocks(lambda share, *parts: share @ function(*parts), self.share, *arrays))[0]

    def median(self, values: np.ndarray) -> np.ndarray:
        """The weighted median over the rows of each column of `values`."""
        half, share = 0.5 + 1e-10, to_numpy(self.share)  # so that rounding cannot decide between the two middle rows
        if self.sharded or len(values) > BLOCK_VALUES:
            return np.array([self.comm.quantile(column, share, half) for column in values.T])
        return np.quantile(values, half, axis=0, weights=share, method="inverted_cdf")

    def scores(self, weights: np.ndarray) -> Array:
        """Z·Wᵀ."""
        return self.map_scores(weights, lambda scores, span: scores)

    def curvature(self, loss: Loss, weights: np.ndarray) -> Array:
        """That of each row's loss at these weights."""
        return self.map_scores(weights, lambda scores, span: loss.derivatives(scores, self.target[span])[2])

    def map_scores(self, weights: np.ndarray, function: Callable[[Array, slice], Array]) -> Array:
        """What `function` makes of each chunk's scores, in their shape. Its temporaries are no longer than a chunk."""
        mapped, share = self._to_matrix(weights), self.share
        out = namespace(share).empty((len(share), len(weights)), dtype=share.dtype, device=share.device)

        def fill(chunk: Matrix, span: slice) -> tuple[()]:
            out[span] = function(chunk.times(mapped), span)
            return ()

        self.total(fill, len(weights))
        return out

    def scores_of(self, span: slice, weights: np.ndarray) -> Array:
        """Z·Wᵀ for a short run of this process's rows."""
        return self.matrix.rows(span).times(self._to_matrix(weights))

    def correlate(self, u: Array) -> np.ndarray:
        """mean(u·z), in the shape of the weights."""
        (total,) = self.total(lambda chunk, span: (chunk.correlate(self.share[span, None] * u[span]),), u.shape[1])
        return self._from_matrix(total)

    def evaluate(self, loss: Loss, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The mean loss, its gradient, and the mean `mass` of its slopes."""
        mapped = self._to_matrix(weights)
        gradient, value, mass = self.total(
            lambda chunk, span: chunk.evaluate(mapped, loss, self.target[span], self.share[span]), len(weights)
        )
        return float(value), self._from_matrix(gradient), mass

    def mean_loss(self, loss: Loss, weights: np.ndarray) -> float:
        mapped = self._to_matrix(weights)

        def of_chunk(chunk: Matrix, span: slice) -> tuple[Array]:
            return (self.share[span] @ loss.derivatives(chunk.times(mapped), self.target[span])[0],)

        return float(self.total(of_chunk, len(weights))[0][0])

    def sweep(
        self, weights: np.ndarray, respond: Callable[[Array, slice], Sequence[Array]], scored: "Rows | None" = None
    ) -> tuple[np.ndarray, ...]:
        """Give each chunk's scores to `respond`. Return the correlation of its first result and the others' means.

        The weights may be those of some `scored` columns of these rows.
        """
        mapped = (self if scored is None else scored)._to_matrix(weights)

        def weighted(scores: Array, span: slice) -> tuple[Array, ...]:
            u, *others = respond(scores, span)
            return self.share[span, None] * u, *(self.share[span] @ other for other in others)

        def of_chunk(chunk: Matrix, span: slice) -> tuple[Array, ...]:
            if scored is None:
                return chunk.sweep(mapped, lambda scores: weighted(scores, span))
            u, *others = weighted(scored.matrix.rows(span).times(mapped), span)
            return chunk.correlate(u), *others

        total, *means = self.total(of_chunk, len(weights), length=self._response_length(weights))
        return self._from_matrix(total), *means

    def mean_outer(self, weights: np.ndarray, respond: Callable[[Array, slice], Array]) -> np.ndarray:
        """mean(v·vᵀ), for the vector v that `respond` makes of each row's scores."""
        mapped = self._to_matrix(weights)

        def outer(chunk: Matrix, span: slice) -> tuple[Array]:
            scaled = respond(chunk.times(mapped), span) * self.share[span, None] ** 0.5
            return (scaled.T @ scaled,)

        return self.total(outer, len(weights), length=self._response_length(weights))[0]

    def hessian_times(self, loss: Loss, curvature: Array, change: np.ndarray) -> np.ndarray:
        """The Hessian of the mean loss, given each row's curvature, times `change`."""
        mapped = self._to_matrix(change)
        (total,) = self.total(
            lambda chunk, span: chunk.hessian_times(mapped, loss, curvature[span], self.share[span]), len(change)
        )
        return self._from_matrix(total)

    def gram(self, factor: Array | None = None, basis: np.ndarray | None = None) -> np.ndarray:
        """mean(factor·z·zᵀ), for a factor ≥ 0 per row. With a `basis`, the same for the columns Z·basisᵀ."""

        def h(span: slice) -> Array:
            return self.share[span] if factor is None else self.share[span] * factor[span]

        if basis is not None:
            mapped = self._to_matrix(basis)
            return self.total(lambda chunk, span: (chunk.gram_in(mapped, h(span)),), len(basis), copied=True)[0]
        if factor is None:
            width = len(self.matrix.origin) + 1
            total = self._all_products()[:width, :width]
        else:
            (total,) = self.total(lambda chunk, span: (chunk.gram(h(span), self.target[span][:, :0]),), copied=True)
        return self._square_from_matrix(total, np.arange(len(total)))

    def softmax_hessian(self, probability: Array, chosen: np.ndarray) -> np.ndarray:
        """The Hessian of the mean softmax loss in the weights that the mask `chosen` marks, in their order."""
        columns = len(self.coordinates.gain)
        own = np.column_stack([chosen[:, :columns], np.ones(len(chosen), dtype=bool)])
        (total,) = self.total(
            lambda m, span: (m.softmax_hessian(probability[span], self.share[span], own),), copied=True
        )
        return self._square_from_matrix(total, np.flatnonzero(own) % (columns + 1))

    def gram_diagonal(self, factor: Array | None = None) -> np.ndarray:
        """The diagonal of `gram`, at the cost of one pass."""
        first, second = self._sums(factor)
        offset, gain = self.matrix.origin - self.coordinates.shift, self.coordinates.gain
        diagonal = (second[:-1] + offset * (2 * first[:-1] + offset * first[-1])).clip(0) * gain**2
        return np.append(diagonal, first[-1]) if self.coordinates.intercept else diagonal

    def target_products(self) -> tuple[np.ndarray, float]:
        """mean(y·z) and mean(‖y‖²). With `gram`, they are all that least squares needs, and share its one pass."""
        products, width = self._all_products(), len(self.matrix.origin) + 1
        return self._from_matrix(products[width:, :width]), sum(products.diagonal()[width:].tolist())

    def row_products(self, metric: np.ndarray) -> np.ndarray:
        """Z·diag(metric)·Zᵀ, with one row and column per row. For few rows, in one process."""
        blocks = []
        for start in range(0, len(self), 128):
            chunk = self.matrix.rows(slice(start, start + 128))
            identity = self.matrix.array(np.eye(min(128, len(self) - start)))
            blocks.append(to_numpy(self.scores(self._from_matrix(to_numpy(chunk.correlate(identity))) * metric)))
        return np.hstack(blocks)

    def residual_correlation(self, weights: np.ndarray) -> np.ndarray:
        """mean((Z·Wᵀ − y)·z). Up to a few million values it is formed in extended precision, which is slow."""
        if len(self) * self.width > 2_000_000:
            return self.sweep(weights, lambda scores, span: (scores - self.target[span],))[0]
        Z = (self.matrix.raw().astype(np.longdouble) - self.coordinates.shift) * self.coordinates.gain
        Z = np.column_stack([Z, np.ones(len(Z))]) if self.coordinates.intercept else Z
        residual = Z @ weights.T - to_numpy(self.target)
        return np.sum(self.comm.collect((to_numpy(self.share)[:, None] * residual).T @ Z), axis=0).astype(np.float64)

    def moments(self, with_gram: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each column of X. A constant column's variance is exactly zero.

        `with_gram` gets them from the pass that `gram` and `target_products` will need anyway.
        """
        # Sparse rows begin with an origin of zero, and a move would waste their Gram matrix.
        is_settled = not isinstance(self.matrix, SparseMatrix)
        for moves_left in reversed(range(MOST_MOVES)):
            if with_gram and is_settled:
                self._all_products()
            is_settled = True
            mean, variance, cancelled = moments_from_sums(*self._sums(None), self.matrix.origin)
            if not (moves_left and np.count_nonzero(cancelled)):
                break
            origin, self._products = np.where(cancelled, mean, self.matrix.origin), None
            self.matrix = moved_as_read(self.matrix, origin) if with_gram else self.matrix.moved(origin)
        return mean, variance

    def pool(self, parts: Sequence["Rows"]) -> None:
        """Take the Gram matrix from `parts`, views that hold each of these rows once, without another pass."""
        self._products = reduce(np.add, (p._all_products() * (p.total_weight / self.total_weight) for p in parts))

    def total(
        self, function: Callable[[Matrix, slice], tuple[Array, ...]], outputs: int = 1, copied: bool = False,
        length: int | None = None,
    ) -> tuple[np.ndarray, ...]:  # fmt: skip
        """Sum `function` over the chunks of all shards. Every pass over the features goes through here."""
        n, length = len(self.share), length or self.matrix.chunk_length(outputs or 1, copied)
        if n <= length:
            sums = function(self.matrix, slice(None))
        else:
            count = -(-n // length)
            count += count % 2  # an even number shares out better
            spans = [slice(n * i // count, n * (i + 1) // count) for i in range(count)]
            tasks = self.matrix.tasks(4 if copied or outputs > 1 else 1)
            sums = summed(lambda span: function(self.matrix.rows(span), span), spans, tasks)
        if self.comm.size == 1 and type(self.matrix) is not TorchMatrix:
            return sums
        return self.comm.sums(*map(to_numpy, sums))

    def _response_length(self, weights: np.ndarray) -> int:
        """A `respond` makes several arrays in the shape of a chunk's scores, and they should all stay in the cache."""
        return self.matrix.chunk_length(4 * len(weights), False)

    def _all_products(self) -> np.ndarray:
        if self._products is None:
            (self._products,) = self.total(lambda m, span: (m.gram(self.share[span], self.target[span]),), copied=True)
        return self._products

    def _sums(self, factor: Array | None) -> tuple[np.ndarray, ...]:
        if factor is None and self._products is not None:
            width = len(self.matrix.origin) + 1
            return self._products[width - 1, :width], self._products.diagonal()[:width]
        h = self.share if factor is None else self.share * factor
        return self.total(lambda chunk, span: chunk.squares(h[span]))

    def _to_matrix(self, weights: np.ndarray) -> np.ndarray:
        """The weights that give the same scores on the matrix's own columns."""
        to = self.coordinates
        return to_matrix(np.ascontiguousarray(weights, dtype=np.float64), self.matrix.origin, to.shift, to.gain)

    def _from_matrix(self, sums: np.ndarray) -> np.ndarray:
        """Sums over the matrix's own columns as sums over Z: the transpose of `_to_matrix`."""
        to = self.coordinates
        return from_matrix(np.ascontiguousarray(sums), self.matrix.origin, to.shift, to.gain, to.intercept)

    def _square_from_matrix(self, sums: np.ndarray, column: np.ndarray) -> np.ndarray:
        """`_from_matrix` on both sides. Each row of `sums` is for a `column`."""
        to = self.coordinates
        mapped = square_from_matrix(np.ascontiguousarray(sums), self.matrix.origin, to.shift, to.gain, column)
        return mapped if to.intercept else mapped[np.ix_(column < self.width, column < self.width)]
