"""The compiled loop of dual coordinate ascent.

Row i has multipliers u, one per output, and the weights are w = soft(−metric·Σ share·u·x, threshold). A step finds
the row's scores f, and with q = share·Σ metric·x² it sets

    u ← argmin_v loss*(v) − f·v + q/2·‖v − u‖².

Each kind of step returns three estimates: the row's loss and its term of the duality gap, and twice the step's ascent.
"""

from typing import Any

import numpy as np

from torchlin.objective.compiled import call_loss, inlined, kernel, prefetch, scalar_kernel
from torchlin.rows import quads
from torchlin.rows.access import AHEAD, request, soft
from torchlin.rows.sparse_loops import row_times_four

DUAL, TARGET, LOW, HIGH = range(4)
"""The fields of a row's record if the conjugate is quadratic between two limits. Each has a value per output."""
SCORE, CURVATURE = LOW, HIGH
"""For any other loss, the last two are the scores at which u is the loss's slope, and its curvature there."""
RESIDUAL = 0.2
"""The share of its residual that a row's equation may keep. A smaller one calls the loss more often."""
RELAXATION = 1.3
"""q is divided by this, as in successive over-relaxation. It speeds up correlated rows, and slows orthogonal ones."""


@inlined
def _clipped_step(
    records: np.ndarray, i: int, f: np.ndarray, q: float, mu: float, change: np.ndarray
) -> tuple[float, float, float]:
    """The step for loss*(u) = u·y + μ·u²/2."""
    value = gap = ascent = 0.0
    for k in range(records.shape[2]):
        u, low, high = records[i, DUAL, k], records[i, LOW, k], records[i, HIGH, k]
        slope = f[k] - records[i, TARGET, k] - mu * u
        value += u * (slope + mu / 2 * u)
        if slope != 0:
            whole = min(max(slope / mu, low - u), high - u)
            gap += whole * (slope - mu / 2 * whole)
            records[i, DUAL, k] = min(max(u + slope / (q + mu), low), high)
        change[k] = records[i, DUAL, k] - u
        ascent += change[k] * slope
    return value + gap, gap, ascent


@inlined
def _newton_step(
    records: np.ndarray, i: int, f: np.ndarray, q: float, loss: Any, change: np.ndarray, scratch: Any
) -> tuple[float, float, float]:
    """The step for any loss: solve z + q·(slope(z) − u) = f by Newton's method, from the row's last z."""
    (address, parameters, coupled), (z, y, slope, curvature, residual, step) = loss, scratch
    outputs, first, value, ascent = records.shape[2], 0.0, 0.0, 0.0
    for k in range(outputs):
        z[k], y[k], curvature[k] = records[i, SCORE, k], records[i, TARGET, k], records[i, CURVATURE, k]
        residual[k] = z[k] - f[k]
        first += residual[k] ** 2
    size, best = first, np.inf
    for _ in range(60):
        if size < best:
            best, common, total = size, 0.0, 0.0
            for k in range(outputs):
                step[k] = 1 / (1 + q * curvature[k])
                common += curvature[k] * step[k] * residual[k]
                total += curvature[k] * step[k]
            # Sherman and Morrison's formula accounts for the term −p·pᵀ in softmax's Hessian.
            common = q * common / total if coupled and total > 0 else 0.0
            for k in range(outputs):
                step[k] *= residual[k] + common * curvature[k]
                z[k] -= step[k]
        else:
            for k in range(outputs):
                step[k] /= 2
                z[k] += step[k]
        value = call_loss(address, z, y, parameters, slope, curvature)
        size = overshoot = ascent = 0.0
        for k in range(outputs):
            change[k] = slope[k] - records[i, DUAL, k]
            residual[k] = z[k] + q * change[k] - f[k]
            size += residual[k] ** 2
            overshoot += residual[k] * change[k]
            ascent += (f[k] - records[i, SCORE, k]) * change[k]
        # Unlikely classes can hold most of the residual, so the step must also be sure to raise the dual.
        if (size <= RESIDUAL**2 * first and overshoot <= RESIDUAL * ascent) or size <= 1e-24 * (1 + q * q):
            break
    gap = mean = 0.0
    for k in range(outputs):
        distance = f[k] - records[i, SCORE, k]
        gap, mean = gap + curvature[k] * distance**2, mean + curvature[k] * distance
        records[i, DUAL, k], records[i, SCORE, k], records[i, CURVATURE, k] = slope[k], z[k], curvature[k]
    return value, (gap - coupled * mean * mean) / 2, abs(ascent)


@kernel
def _dense_scores(dense: np.ndarray, row: int, origin: np.ndarray, weights: np.ndarray, f: np.ndarray) -> None:
    for k in range(len(weights)):
        total = 0.0
        for j in range(len(origin)):
            total += (dense[row, j] - origin[j]) * weights[k, j]
        f[k] += total


@inlined
def _dense_add(
    dense: np.ndarray, row: int, columns: Any, change: np.ndarray, sums: np.ndarray, weights: np.ndarray
) -> None:
    origin, metric, threshold, _ = columns
    for k in range(len(sums)):
        factor = change[k]
        if factor != 0:
            for j in range(len(origin)):
                sums[k, j] += factor * metric[j] * (dense[row, j] - origin[j])
            for j in range(len(threshold)):
                weights[k, j] = soft(sums[k, j], threshold[j])


@inlined
def _sparse_scores(csr: Any, row: int, weights: np.ndarray, f: np.ndarray) -> None:
    starts, columns, values = csr
    if weights.shape[1] == 1:
        total = f[0, 0]
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * weights[columns[entry], 0]
        f[0, 0] = total
    for group in range(weights.shape[1] // 4):
        quads.store(f, 0, 4 * group, row_times_four(csr, row, weights, 4 * group, quads.load(f, 0, 4 * group)))


@inlined
def _sparse_add(csr: Any, row: int, metric: np.ndarray, change: np.ndarray, sums: np.ndarray) -> None:
    starts, columns, values = csr
    if sums.shape[1] == 1:
        a = change[0, 0]
        for entry in range(starts[row], starts[row + 1]):
            sums[columns[entry], 0] += a * values[entry] * metric[columns[entry]]
    for group in range(sums.shape[1] // 4):
        k = 4 * group
        if change[0, k] != 0 or change[0, k + 1] != 0 or change[0, k + 2] != 0 or change[0, k + 3] != 0:
            four = quads.load(change, 0, k)
            for entry in range(starts[row], starts[row + 1]):
                j = columns[entry]
                quads.store(sums, j, k, quads.add_times(quads.load(sums, j, k), values[entry] * metric[j], four))


@inlined
def _sparse_shrink(csr: Any, row: int, sums: np.ndarray, threshold: np.ndarray, weights: np.ndarray) -> None:
    starts, columns, _ = csr
    if len(threshold):
        for entry in range(starts[row], starts[row + 1]):
            for k in range(sums.shape[1]):
                weights[columns[entry], k] = soft(sums[columns[entry], k], threshold[columns[entry]])


@scalar_kernel
def dual_loop(
    dense: Any, csr: Any, at: np.ndarray, order: np.ndarray, columns: Any, loss: Any, mu: float, rows: Any, state: Any
) -> np.ndarray:
    """Step on the rows `order`, which are stored at `at`. Returns their terms of estimates of J and of the gap.

    A `loss` with the address 0 has a quadratic conjugate. `sums` are the weights before the threshold, and the same
    array if there is none. They have a row per output for dense rows. For sparse rows they have a row per column,
    whose length is 1 or a multiple of 4.
    """
    (origin, metric, threshold, rho), (share, norms, records, ascents) = columns, rows
    (sums, weights, intercept), outputs = state, records.shape[2]
    f_row, change_row = np.zeros((1, outputs + 3)), np.zeros((1, outputs + 3))
    f, change = f_row[0], change_row[0]
    space, objective, total_gap = np.empty((6, outputs)), 0.0, 0.0
    scratch = space[0], space[1], space[2], space[3], space[4], space[5]
    for t in range(len(at)):
        if t + AHEAD < len(at):
            request(None, csr, at, t)
            soon = order[t + AHEAD]
            prefetch(records, soon, 0)
            prefetch(records, soon, 32 * outputs - 8)
            prefetch(share, soon, 0)
            prefetch(norms, soon, 0)
            prefetch(ascents, soon, 0)
        i, row = order[t], at[t]
        for k in range(outputs):
            f[k] = intercept[k]
        if dense is not None:
            _dense_scores(dense, row, origin, weights, f)
        if csr is not None:
            _sparse_scores(csr, row, weights, f_row)
        q = share[i] * (norms[i] / RELAXATION + rho)
        if loss[0] == 0:
            value, gap, ascent = _clipped_step(records, i, f, q, mu, change)
        else:
            value, gap, ascent = _newton_step(records, i, f, q, loss, change, scratch)
        has_moved = False
        for k in range(outputs):
            value -= records[i, DUAL, k] * f[k] / 2  # at the optimum, these add up to the L2 term
            has_moved |= change[k] != 0
            change[k] *= -share[i]
            intercept[k] += rho * change[k]
        objective, total_gap, ascents[i] = objective + share[i] * value, total_gap + share[i] * gap, share[i] * ascent
        if not has_moved:
            continue
        if dense is not None:
            _dense_add(dense, row, columns, change, sums, weights)
        if csr is not None:
            _sparse_add(csr, row, metric, change_row, sums)
            _sparse_shrink(csr, row, sums, threshold, weights)
    return np.array([objective, total_gap])


@scalar_kernel
def square_norms(dense: Any, csr: Any, origin: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Σ metric·x² for each row."""
    if dense is not None:
        norms = np.zeros(len(dense))
        for i in range(len(norms)):
            for j in range(len(origin)):
                norms[i] += metric[j] * (dense[i, j] - origin[j]) ** 2
    if csr is not None:
        starts, columns, values = csr
        norms = np.empty(len(starts) - 1)
        for i in range(len(norms)):
            total = 0.0
            for entry in range(starts[i], starts[i + 1]):
                total += metric[columns[entry]] * values[entry] * values[entry]
            norms[i] = total
    return norms
