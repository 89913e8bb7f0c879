"""The compiled loops over sparse rows. M is a run of CSR rows followed by a column of ones, as in `Matrix`."""

from typing import Any

import numpy as np

from torchlin.objective.compiled import inlined, kernel, prefetch, scalar_kernel
from torchlin.rows import quads

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
WIDE, READ_AHEAD = 2**15, 512
"""With more columns than `WIDE`, a pass over the rows prefetches its entries, this many ahead."""


@scalar_kernel
def count_shifted(columns: np.ndarray, shift: np.ndarray) -> int:
    """How many stored values lie in columns that have a `shift`."""
    count = 0
    for column in columns:
        count += shift[np.uintp(column)] != 0
    return count


@scalar_kernel
def shifted_values(values: np.ndarray, columns: np.ndarray, shift: np.ndarray) -> np.ndarray:
    out = np.empty(len(values))
    for entry in range(len(values)):
        out[entry] = values[entry] - shift[np.uintp(columns[entry])]
    return out


@scalar_kernel
def kept_columns(csr: Csr, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and starts of the entries whose column has a slot. SciPy takes up to four times as long."""
    (starts, columns, values), count = csr, 0
    for entry in range(starts[0], starts[-1]):
        count += slots[columns[entry]] >= 0
    new_values, new_columns = np.empty(count + 1, values.dtype), np.empty(count + 1, slots.dtype)
    new_starts, kept = np.zeros(len(starts), slots.dtype), np.uintp(0)
    for i in range(len(starts) - 1):
        for entry in range(starts[i], starts[i + 1]):  # with no branch: the next entry overwrites one that is not kept
            slot = slots[columns[entry]]
            new_values[kept], new_columns[kept] = values[entry], slot
            kept += np.uintp(slot >= 0)
        new_starts[i + 1] = kept
    return new_values[:count], new_columns[:count], new_starts


@inlined
def request_entries(csr: Csr, entry: int, stop: int) -> None:
    """Prefetch the entries up to `stop`, 32 at a time. Counts of bytes that the compiler knows leave few branches."""
    _, columns, values = csr
    while entry < stop:
        for offset in range(0, 256, 64):
            prefetch(values, entry, offset)
        for offset in range(0, 128, 64):
            prefetch(columns, entry, offset)
        entry += 32


@inlined
def read_ahead(csr: Csr, i: int, width: int) -> None:
    """In a pass that has reached row i, prefetch the entries to come.

    The processor does that by itself only while few other loads miss its cache, and those of wide weights often do.
    """
    if width > WIDE:
        request_entries(csr, np.intp(csr[0][i]) + READ_AHEAD, np.intp(csr[0][i + 1]) + READ_AHEAD)


@inlined
def _score(csr: Csr, i: int, w: np.ndarray) -> float:
    starts, columns, values = csr
    total = w[-1]
    for entry in range(starts[i], starts[i + 1]):
        total += values[entry] * w[columns[entry]]
    return total


@inlined
def _add_row(csr: Csr, i: int, factor: float, out: np.ndarray) -> None:
    starts, columns, values = csr
    for entry in range(starts[i], starts[i + 1]):
        out[columns[entry]] += factor * values[entry]
    out[-1] += factor


@scalar_kernel
def times(csr: Csr, w: np.ndarray) -> np.ndarray:
    scores = np.empty((len(csr[0]) - 1, 1))
    for i in range(len(scores)):
        read_ahead(csr, i, len(w))
        scores[i, 0] = _score(csr, i, w)
    return scores


@scalar_kernel
def correlate(csr: Csr, u: np.ndarray, d: int) -> np.ndarray:
    out = np.zeros(d + 1)
    for i in range(len(u)):
        if u[i] != 0:
            read_ahead(csr, i, d)
            _add_row(csr, i, u[i], out)
    return out.reshape(1, d + 1)


@inlined
def row_times_four(csr: Csr, i: int, table: np.ndarray, k: int, total: Any) -> Any:
    """The quad `total` plus row i times `table[:, k : k + 4]`. With two sums, one need not wait for the other."""
    (starts, columns, values), other = csr, quads.zeros()
    for entry in range(starts[i], starts[i + 1]):
        total, other = other, quads.add_times(total, values[entry], quads.load(table, columns[entry], k))
    return quads.add_times(total, 1.0, other)


@scalar_kernel
def times_many(csr: Csr, W: np.ndarray) -> np.ndarray:
    """Four outputs at a time, with their weights for a column side by side in memory."""
    last, width = len(W) - 1, W.shape[1] - 1
    scores, table, four = np.empty((len(csr[0]) - 1, len(W))), np.empty((width + 1, 4)), np.empty((1, 4))
    for k in range(0, len(W), 4):
        outputs = k, min(k + 1, last), min(k + 2, last), min(k + 3, last)
        for j in range(width + 1):
            for m in range(4):
                table[j, m] = W[outputs[m], j]
        for i in range(len(scores)):
            read_ahead(csr, i, 4 * width)
            quads.store(four, 0, 0, row_times_four(csr, i, table, 0, quads.load(table, width, 0)))
            for m in range(4):
                scores[i, outputs[m]] = four[0, m]
    return scores


@scalar_kernel
def correlate_many(csr: Csr, u: np.ndarray, width: int) -> np.ndarray:
    (starts, columns, values), outputs = csr, u.shape[1]
    out = np.empty((outputs, width + 1))
    for k in range(0, outputs, 4):
        count, table, four = min(4, outputs - k), np.zeros((width + 1, 4)), np.zeros((1, 4))
        for i in range(len(u)):
            is_used = False
            for m in range(count):
                four[0, m] = u[i, k + m]
                is_used |= four[0, m] != 0
            if is_used:
                read_ahead(csr, i, 4 * width)
                factors = quads.load(four, 0, 0)
                for entry in range(starts[i], starts[i + 1]):
                    j = columns[entry]
                    quads.store(table, j, 0, quads.add_times(quads.load(table, j, 0), values[entry], factors))
                quads.store(table, width, 0, quads.add_times(quads.load(table, width, 0), 1.0, factors))
        for j in range(width + 1):
            for m in range(count):
                out[k + m, j] = table[j, m]
    return out


@scalar_kernel
def hessian_times(csr: Csr, change: np.ndarray, share: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    out = np.zeros(len(change))
    for i in range(len(share)):
        h = share[i] * curvature[i]
        if h != 0:
            read_ahead(csr, i, len(change))
            _add_row(csr, i, h * _score(csr, i, change), out)
    return out.reshape(1, len(change))


@scalar_kernel
def squares(csr: Csr, h: np.ndarray, d: int) -> np.ndarray:
    starts, columns, values = csr
    sums = np.zeros((d + 1, 2))
    for i, factor in enumerate(h):
        if factor != 0:
            read_ahead(csr, i, d)
            for entry in range(starts[i], starts[i + 1]):
                x, j = values[entry], columns[entry]
                sums[j, 0], sums[j, 1] = sums[j, 0] + factor * x, sums[j, 1] + factor * x * x
            sums[d, 0] += factor
    sums[d, 1] = sums[d, 0]
    return sums


@kernel
def gram(csr: Csr, h: np.ndarray, extra: np.ndarray, d: int) -> np.ndarray:
    starts, columns, values = csr
    out = np.zeros((d + 1 + extra.shape[1], d + 1 + extra.shape[1]))
    for i in range(len(h)):
        if h[i] == 0:
            continue
        for a in range(starts[i], starts[i + 1]):
            row, term = columns[a], h[i] * values[a]
            for b in range(starts[i], a):
                out[row, columns[b]] += term * values[b]
            out[row, row] += term * values[a]
        _add_row(csr, i, h[i], out[d, : d + 1])
        for a in range(extra.shape[1]):
            _add_row(csr, i, h[i] * extra[i, a], out[d + 1 + a, : d + 1])
            for b in range(a + 1):
                out[d + 1 + a, d + 1 + b] += h[i] * extra[i, a] * extra[i, b]
    for first in range(0, len(out), 16):  # the lower half is mirrored in strips, which stay in the cache
        for j in range(min(first + 16, len(out))):
            for k in range(max(first, j + 1), min(first + 16, len(out))):
                out[j, k] = out[k, j]
    return out


@inlined
def _request_rare(csr: Csr, i: int, slots: np.ndarray, block: np.ndarray) -> None:
    """Prefetch what row i adds to for its last rare column. Those parts of `block` are too many for the cache."""
    (starts, columns, _), rare = csr, np.uintp(0)
    for entry in range(starts[i], starts[i + 1]):
        rare = np.uintp(columns[entry]) if slots[columns[entry]] < 0 else rare
    for entry in range(starts[i], starts[i + 1]):
        prefetch(block, rare, 8 * slots[columns[entry]])
    prefetch(block, rare, 8 * slots[-1])


@scalar_kernel
def arrowhead(csr: Csr, h: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (starts, columns, values), d, last, one = csr, len(slots) - 1, slots[-1], np.uintp(1)
    block, diagonal = np.zeros((d + 1, last + 1)), np.zeros(d + 1)
    slot, term, rare = np.empty(last + 1, np.uintp), np.empty(last + 1), np.empty(d, np.uintp)
    for i, factor in enumerate(h):
        if factor == 0:
            continue
        _request_rare(csr, min(i + 4, len(h) - 1), slots, block)
        count = rare_count = np.uintp(0)
        for entry in range(starts[i], starts[i + 1]):
            j, x = columns[entry], values[entry]
            if slots[j] < 0:
                rare[rare_count], rare_count = entry, rare_count + one
                continue
            slot[count], term[count], count = slots[j], factor * x, count + one
            for a in range(count):
                block[j, slot[a]] += term[a] * x
        slot[count], term[count], count = last, factor, count + one
        for a in range(count):
            block[np.uintp(d), slot[a]] += term[a]
        for b in range(rare_count):
            j, x = columns[rare[b]], values[rare[b]]
            diagonal[j] += rare_count * factor * x * x  # by Cauchy and Schwarz, (Σ x·w)² ≤ count·Σ x²·w²
            for a in range(count):
                block[j, slot[a]] += term[a] * x
    return block, diagonal


@kernel
def softmax_hessian(csr: Csr, p: np.ndarray, share: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`positions` has the place in the Hessian of each column's weight for each class, or −1."""
    (starts, columns, values), size = csr, positions.max() + 1
    out, place, output, value = (
        np.zeros((size, size)),
        np.empty(size, np.uintp),
        np.empty(size, np.uintp),
        np.empty(size),
    )
    for i in range(len(share)):
        count, length = 0, np.intp(starts[i + 1] - starts[i])
        for offset in range(length + 1 if share[i] else 0):
            entry = np.intp(starts[i]) + offset
            j, x = (np.intp(columns[entry]), float(values[entry])) if offset < length else (len(positions) - 1, 1.0)
            for k in range(p.shape[1]):
                if positions[j, k] >= 0:
                    place[count], output[count], value[count] = positions[j, k], k, x
                    count += 1
        for a in range(count):
            term = share[i] * value[a] * p[i, output[a]]
            for b in range(a):
                out[place[a], place[b]] += term * value[b] * ((output[a] == output[b]) - p[i, output[b]])
            out[place[a], place[a]] += term * value[a] * (1 - p[i, output[a]]) / 2
    return out + out.T
