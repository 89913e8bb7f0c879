"""Dense features on a CPU: NumPy's BLAS on chunks, and compiled loops that read each row once."""

from collections.abc import Callable

import numpy as np

from torchlin.objective.arrays import Array
from torchlin.objective.compiled import call_loss, kernel, prefetch
from torchlin.objective.losses import Loss
from torchlin.rows.matrix import DenseAlgebra, Matrix
from torchlin.rows.products import add_correlation, times
from torchlin.rows.spill import take_columns, take_rows

LEAST_SINGLE = 1e-25
"""In float32, products with a smaller slope would be subnormal, which is slow."""
SINGLE_SUM = 256
"""About this many rows are summed in float32 before the sum moves to float64."""
NARROW, LEAST_VECTOR = 48, 400
"""Up to this many columns, and from this many rows, a loss's `vector_kernel` repays a second reading of the chunk."""


class DenseMatrix(DenseAlgebra):
    """A NumPy array of any type and layout. The loops below read C-ordered floats in place."""

    def __init__(self, values: np.ndarray, origin: np.ndarray, arithmetic: type = np.float64) -> None:
        self.arithmetic = arithmetic
        """The type in which `evaluate` and `sweep` multiply for several outputs."""
        values = values.view()
        values.flags.writeable = False  # so the kernels need no second version for read-only input
        super().__init__(values, origin)
        self.in_place = values.flags.c_contiguous and values.dtype in (np.float32, np.float64)

    def chunk_length(self, outputs: int, copied: bool) -> int:
        if self.in_place and not copied:
            return max(min(8192, 1_000_000 // (len(self.origin) + 1) + 64, 100_000 // outputs), 512 * (outputs > 32))
        # A copy should stay in the core's own cache, but be long enough for BLAS to reach its speed.
        least = (512 if len(self.origin) < 384 else 768) if copied else 16 + 4 * min(outputs, 60)
        return max(80_000 // (len(self.origin) + 1 + outputs), least)

    def rows(self, index: slice | np.ndarray) -> "DenseMatrix":
        values = self.values[index] if isinstance(index, slice) else take_rows(self.values, index)
        return DenseMatrix(values, self.origin, self.arithmetic)

    def in_single_precision(self) -> "DenseMatrix":
        return DenseMatrix(self.values, self.origin, np.float32)

    def columns(self, index: np.ndarray) -> "DenseMatrix":
        return DenseMatrix(take_columns(self.values, index), self.origin[index])

    def raw(self) -> np.ndarray:
        return self.values

    def read(self, extra: int = 0) -> np.ndarray:
        n, d = self.values.shape
        if self.in_place:
            return _read(self.values, self.origin, np.ones(n), np.zeros((n, extra)))
        chunk = np.empty((n, d + 1 + extra), order="F" if self.values.strides[0] < self.values.strides[1] else "C")
        np.subtract(self.values, self.origin, out=chunk[:, :d])
        chunk[:, d] = 1
        return chunk

    def times(self, weights: np.ndarray) -> np.ndarray:
        if not self.in_place:
            return super().times(weights)
        if len(weights) == 1:
            return _times(self.values, self.origin, weights[0])
        return _times_many(self.values, self.origin, np.ascontiguousarray(weights))

    def correlate(self, u: np.ndarray) -> np.ndarray:
        if not self.in_place:
            return super().correlate(u)
        is_wide = 0 < len(u) <= 256 and len(self.origin) > 1000
        loop = _correlate if u.shape[1] == 1 else _correlate_wide if is_wide else _correlate_many
        return loop(self.values, self.origin, np.ascontiguousarray(u))

    def squares(self, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _squares(self.values, self.origin, h) if self.in_place else super().squares(h)

    def gram(self, h: np.ndarray, extra: np.ndarray) -> np.ndarray:
        if not self.in_place:
            return super().gram(h, extra)
        chunk = _read(self.values, self.origin, h, extra)
        return chunk.T @ chunk

    def sweep(self, weights: np.ndarray, respond: Callable[[Array], tuple[Array, ...]]) -> tuple[Array, ...]:
        if not (self.in_place and self.arithmetic is np.float32 and len(weights) > 1):
            return (Matrix if self.in_place else DenseAlgebra).sweep(self, weights, respond)
        chunk = np.empty((len(self.values), weights.shape[1]), np.float32)
        _fill(chunk, self.values, self.origin, np.arange(len(chunk)))[:, -1] = 1
        u, *others = respond((chunk @ weights.T.astype(np.float32)).astype(np.float64))
        return (_flushed(u).T @ chunk).astype(np.float64), *others

    def evaluate(self, weights: np.ndarray, loss: Loss, target: Array, share: Array) -> tuple[Array, ...]:
        is_narrow = len(weights) == 1 and len(self.origin) <= NARROW and len(share) >= LEAST_VECTOR
        if not self.in_place or loss.kernel is None or (is_narrow and loss.vector_kernel is not None):
            return super().evaluate(weights, loss, target, share)
        if len(weights) == 1:
            return _evaluate(self.values, self.origin, weights[0], loss.address, loss.parameters, target, share)
        weights = np.ascontiguousarray(weights, dtype=self.arithmetic)
        gradient, value, sizes = _evaluate_many(
            self.values, self.origin, weights, loss.address, loss.parameters, target, share, share.nonzero()[0]
        )
        return gradient, value, loss.summed_mass(sizes, target, share)


@kernel
def middle_row(few: np.ndarray) -> np.ndarray:
    """Each column's median of a few rows, which it reorders. NumPy would sort the columns one at a time."""
    for end in range(len(few) - 1, len(few) // 2 - 1, -1):  # each round moves the greatest of the rest to `end`
        top = few[end]
        for i in range(end):
            row = few[i]
            for j in range(len(row)):
                low, high = row[j], top[j]
                row[j], top[j] = (high, low) if low > high else (low, high)
    return few[len(few) // 2].copy()


@kernel
def scaled_columns(X: np.ndarray, start: int, shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(X − shift)·scale, for a run of columns from `start` on."""
    out = np.empty((len(X), len(shift)))
    for i in range(len(X)):
        row = X[i, start:]
        for j in range(len(shift)):
            out[i, j] = (row[j] - shift[j]) * scale[j]
    return out


@kernel
def _score(x: np.ndarray, origin: np.ndarray, w: np.ndarray) -> float:
    total = 0.0
    for j in range(len(x)):
        total += (x[j] - origin[j]) * w[j]
    return total + w[len(x)]


@kernel
def _add_rows(X: np.ndarray, a: int, origin: np.ndarray, u: np.ndarray, out: np.ndarray) -> None:
    """Add four rows from `a` on, times u. Past the last row u must be zero."""
    n, d = X.shape
    b, c, e = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
    ua, ub, uc, ue = u[0], u[1], u[2], u[3]
    for j in range(d):
        o = origin[j]
        out[j] += ua * (X[a, j] - o) + ub * (X[b, j] - o) + uc * (X[c, j] - o) + ue * (X[e, j] - o)
    out[d] += ua + ub + uc + ue


@kernel
def _times(X: np.ndarray, origin: np.ndarray, w: np.ndarray) -> np.ndarray:
    scores = np.empty((len(X), 1))
    for i in range(len(X)):
        scores[i, 0] = _score(X[i], origin, w)
    return scores


@kernel
def _correlate(X: np.ndarray, origin: np.ndarray, u: np.ndarray) -> np.ndarray:
    out, four = np.zeros((1, X.shape[1] + 1)), np.empty(4)
    for a in range(0, len(X), 4):
        for k in range(4):
            four[k] = u[a + k, 0] if a + k < len(X) else 0.0
        if four[0] != 0 or four[1] != 0 or four[2] != 0 or four[3] != 0:
            _add_rows(X, a, origin, four, out[0])
    return out


@kernel
def _evaluate(
    X: np.ndarray, origin: np.ndarray, w: np.ndarray, loss: int, parameters: np.ndarray,
    y: np.ndarray, share: np.ndarray,
) -> tuple[np.ndarray, float, np.ndarray]:  # fmt: skip
    """Four rows at a time, so that the processor can work on four losses at once while the next rows load."""
    (n, d), total, mass = X.shape, 0.0, np.zeros(1)
    gradient, u = np.zeros((1, d + 1)), np.empty(4)
    score, target, slope, curvature = np.empty(1), np.empty(y.shape[1]), np.empty(1), np.empty(1)
    for a in range(0, n, 4):
        b, c, e = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
        if share[a] + share[b] + share[c] + share[e] == 0:
            continue
        fa = fb = fc = fe = w[d]
        for j in range(d):
            fa += (X[a, j] - origin[j]) * w[j]
            fb += (X[b, j] - origin[j]) * w[j]
            fc += (X[c, j] - origin[j]) * w[j]
            fe += (X[e, j] - origin[j]) * w[j]
        u[0], u[1], u[2], u[3] = fa, fb, fc, fe
        for k in range(4):
            for offset in range(0, min(d * X.itemsize, 1024), 64):
                prefetch(X, a + k + 8, offset)
            score[0], u[k] = u[k], 0.0
            if a + k < n and share[a + k] != 0:
                for j in range(len(target)):
                    target[j] = y[a + k, j]
                total += share[a + k] * call_loss(loss, score, target, parameters, slope, curvature)
                u[k] = share[a + k] * slope[0]
                mass[0] += abs(u[k])
        _add_rows(X, a, origin, u, gradient[0])
    return gradient, total, mass


@kernel
def _new_block(X: np.ndarray, like: np.ndarray, outputs: int) -> np.ndarray:
    """Room for some rows of M. With few outputs, products are fastest on a block that stays in the cache."""
    cached = max(min(64, 800_000 // (outputs * (X.shape[1] + 1))), 8)
    size = cached if outputs <= 32 else 256 if outputs <= 128 else 512
    return np.ones((max(min(size, len(X)), 1), X.shape[1] + 1), like.dtype)


@kernel
def _fill(block: np.ndarray, X: np.ndarray, origin: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The rows `at` of M, as many as `block` has room for."""
    count = min(len(block), len(at))
    for position in range(count):
        i = at[position]  # read once, or the loop below is not vectorised
        for j in range(len(origin)):
            block[position, j] = X[i, j] - origin[j]
    return block[:count]


@kernel
def _flushed(u: np.ndarray) -> np.ndarray:
    """In float32, with 0 for values below `LEAST_SINGLE`."""
    out = np.empty(u.shape, np.float32)
    for i in range(len(u)):
        for k in range(u.shape[1]):
            out[i, k] = 0.0 if abs(u[i, k]) < LEAST_SINGLE else u[i, k]
    return out


@kernel
def _times_many(X: np.ndarray, origin: np.ndarray, W: np.ndarray) -> np.ndarray:
    scores, block, at = np.empty((len(X), len(W))), _new_block(X, W, len(W)), np.arange(len(X))
    for a in range(0, len(X), len(block)):
        times(_fill(block, X, origin, at[a:]), W, scores[a : a + len(block)])
    return scores


@kernel
def _correlate_many(X: np.ndarray, origin: np.ndarray, u: np.ndarray) -> np.ndarray:
    out, block, at = np.zeros((u.shape[1], X.shape[1] + 1)), _new_block(X, u, u.shape[1]), np.arange(len(X))
    for a in range(0, len(X), len(block)):
        add_correlation(u[a : a + len(block)], _fill(block, X, origin, at[a:]), out)
    return out


@kernel
def _correlate_wide(X: np.ndarray, origin: np.ndarray, u: np.ndarray) -> np.ndarray:
    """By blocks of columns, since few whole rows would fit in the cache."""
    (n, d), outputs = X.shape, u.shape[1]
    out, block = np.zeros((outputs, d + 1)), np.zeros((n, 256))
    for a in range(0, d, 256):
        count, centre, term = min(256, d - a), origin[a:], np.zeros((outputs, 256))
        for i in range(n):
            row = X[i, a:]
            for offset in range(0, 256 * X.itemsize, 64):  # the processor cannot foresee the jump to the next row
                prefetch(X, i + 2, a * X.itemsize + offset)
            for j in range(count):
                block[i, j] = row[j] - centre[j]
        add_correlation(u, block, term)
        for k in range(outputs):
            part = out[k, a:]
            for j in range(count):
                part[j] = term[k, j]
    for i in range(n):
        for k in range(outputs):
            out[k, d] += u[i, k]
    return out


@kernel
def _evaluate_many(
    X: np.ndarray, origin: np.ndarray, W: np.ndarray, loss: int, parameters: np.ndarray,
    y: np.ndarray, share: np.ndarray, at: np.ndarray,
) -> tuple[np.ndarray, float, np.ndarray]:  # fmt: skip
    """The gradient, the loss and the summed sizes of the slopes, from one reading of the rows `at`."""
    outputs, total, block = len(W), 0.0, _new_block(X, W, len(W))
    gradient, sizes, room = np.zeros(W.shape), np.zeros(outputs), np.empty((len(block), outputs), W.dtype)
    scores, target, slope, curvature = np.empty(outputs), np.empty(y.shape[1]), np.empty(outputs), np.empty(outputs)
    least, recent = LEAST_SINGLE if W.itemsize == 4 else 0.0, np.zeros_like(W)
    for a in range(0, len(at), len(block)):
        part = _fill(block, X, origin, at[a:])
        u = room[: len(part)]
        times(part, W, u)
        for position in range(len(u)):
            i = at[a + position]
            for k in range(len(target)):
                target[k] = y[i, k]
            for k in range(outputs):
                scores[k] = u[position, k]
            total += share[i] * call_loss(loss, scores, target, parameters, slope, curvature)
            for k in range(outputs):
                term = share[i] * slope[k]
                sizes[k] += abs(term)
                u[position, k] = 0.0 if abs(term) < least else term
        add_correlation(u, part, recent)
        if a % SINGLE_SUM + len(block) >= SINGLE_SUM or a + len(block) >= len(at):
            for k in range(outputs):
                for j in range(W.shape[1]):
                    gradient[k, j], recent[k, j] = gradient[k, j] + recent[k, j], 0.0
    return gradient, total, sizes


@kernel
def _squares(X: np.ndarray, origin: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    d = X.shape[1]
    first, second, counted = np.zeros(d + 1), np.zeros(d + 1), h.nonzero()[0]
    for position in range(0, len(counted), 2):  # two rows at a time halve the work on the sums
        a, b = counted[position], counted[min(position + 1, len(counted) - 1)]
        ha, hb = h[a], h[b] if b != a else 0.0
        for j in range(d):
            x, y = X[a, j] - origin[j], X[b, j] - origin[j]
            first[j] += ha * x + hb * y
            second[j] += ha * x * x + hb * y * y
        first[d] += ha + hb
    second[d] = first[d]
    return first, second


@kernel
def _read(X: np.ndarray, origin: np.ndarray, h: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """√h·[X − origin, 1, extra], without the rows where h is zero."""
    d = X.shape[1]
    out, kept = np.empty((len(X), d + 1 + extra.shape[1])), 0
    for i in range(len(X)):
        if h[i] != 0:
            root = np.sqrt(h[i])
            for j in range(d):
                out[kept, j] = root * (X[i, j] - origin[j])
            out[kept, d] = root
            for j in range(extra.shape[1]):
                out[kept, d + 1 + j] = root * extra[i, j]
            kept += 1
    return out[:kept]
