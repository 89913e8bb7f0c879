"""How the compiled stochastic loops read a row, whichever way it is stored.

A loop gets `dense` or `csr`, and None for the other; Numba compiles a version for each, without the unused branches.
A row has two parts. Its *eager* columns are read into the vector z, and their weights move at every step. The *lazy*
columns, which only sparse rows have, have a record in a table, and get their missed steps when a row holds them.
"""

from typing import Any

import numpy as np

from torchlin.objective.compiled import inlined, kernel, prefetch
from torchlin.objective.elementary import exp
from torchlin.rows.sparse_loops import read_ahead, request_entries

GAIN, L1, L2, LAST = range(4)
"""The first fields of a lazy column's record, of which `sgd_loop` has only the gain."""
AHEAD = 16
"""How many steps early a row is prefetched: enough to hide the wait for memory, too few to be evicted again."""


@inlined
def request(dense: Any, csr: Any, at: np.ndarray, t: int) -> None:
    """At step t, prefetch the start of a row that comes soon. The processor finds the rest of a long one by itself."""
    later, soon = at[np.uintp(t + AHEAD)], np.uintp(at[np.uintp(t + AHEAD // 2)])
    if dense is not None:
        for offset in range(0, min(dense.shape[1] * dense.itemsize + 63, 1024), 64):
            prefetch(dense, later, offset)
    if csr is not None:
        starts = csr[0]
        prefetch(starts, later, 0)  # it tells where that row's entries are
        first = np.intp(starts[soon])
        request_entries(csr, first, min(np.intp(starts[soon + np.uintp(1)]) + 7, first + 128))


@kernel
def request_records(csr: Any, row: int, table: np.ndarray) -> None:
    """Prefetch the records of a sparse row's columns. A record may straddle two cache lines."""
    for entry in range(csr[0][row], csr[0][row + 1]):
        prefetch(table, csr[1][entry], 0)
        prefetch(table, csr[1][entry], 56)


@inlined
def share_lost(exponent: float) -> float:
    """1 − e⁻ˣ. For a tiny x the difference would cancel, and four terms of the series are exact."""
    if exponent < 1e-3:
        return exponent * (1 - exponent * (1 / 2 - exponent * (1 / 6 - exponent * (1 / 24))))
    return 1 - exp(-exponent)


@inlined
def read_eager(
    dense: Any, csr: Any, row: int, slots: np.ndarray, centre: np.ndarray, gain: np.ndarray, z: np.ndarray
) -> None:
    """z = (x − centre)·gain over the eager columns. An intercept's 1 follows them in z, and is left alone."""
    if dense is not None:
        for j in range(len(gain)):
            z[j] = (dense[row, j] - centre[j]) * gain[j]
    if csr is not None and len(gain):
        starts, columns, values = csr
        for j in range(len(gain)):
            z[j] = -centre[j] * gain[j]
        for entry in range(starts[row], starts[row + 1]):
            slot = slots[columns[entry]]
            if slot >= 0:
                z[slot] = (values[entry] - centre[slot]) * gain[slot]


@kernel
def soft(value: float, threshold: float) -> float:
    """`value`, moved towards zero by at most `threshold`. NaN survives, so that divergence is seen."""
    return value - min(max(value, -threshold), threshold)


@inlined
def _lazy_square_norm(csr: Any, row: int, gain: np.ndarray) -> float:
    (starts, columns, values), total = csr, 0.0
    read_ahead(csr, row, len(gain))
    for entry in range(starts[row], starts[row + 1]):
        total += (values[entry] * gain[columns[entry]]) ** 2
    return total


@kernel
def square_norms(
    dense: Any, csr: Any, at: np.ndarray, slots: np.ndarray, centre: np.ndarray, gain: np.ndarray, lazy_gain: np.ndarray
) -> np.ndarray:
    """‖z‖² of each row in `at`, over both parts but without the intercept."""
    norms, z = np.empty(len(at)), np.empty(len(gain))
    for t in range(len(at)):
        total = 0.0
        if dense is not None:
            for j in range(len(gain)):
                total += ((dense[at[t], j] - centre[j]) * gain[j]) ** 2
        if csr is not None:
            if len(gain):  # a call costs more than a short row does
                read_eager(dense, csr, at[t], slots, centre, gain, z)
            for j in range(len(z)):
                total += z[j] ** 2
            total += _lazy_square_norm(csr, at[t], lazy_gain)
        norms[t] = total
    return norms
