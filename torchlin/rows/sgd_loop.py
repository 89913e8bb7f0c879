"""The compiled loop of stochastic gradient descent.

A step at rate η, on a batch with mean gradient g, is

    v ← (1 − η·l2)·v − η·g,     threshold ← (1 − η·l2)·threshold + η·l1,     w = soft(v, threshold).

Without L1 the threshold stays 0 and w is v. With it, this is the cumulative penalty (Tsuruoka, Tsujii and
Ananiadou 2009): a weight is zero while its summed gradients, however noisy, are less than the summed penalty.

Where all lazy columns have the same l1 and l2, as standardised columns do, they share one threshold, and their v is
stored divided by the product of the factors 1 − η·l2 so far (Bottou 2012). They then have nothing to catch up on.
"""

import math
from typing import Any

import numpy as np

from torchlin.objective.compiled import call_loss, inlined, kernel, prefetch
from torchlin.rows.access import AHEAD, GAIN, read_eager, request, share_lost, soft

VALUES = GAIN + 1
"""A lazy column's record holds its gain, then v for each output."""
L1, L2, LAST, THRESHOLD = range(4)
"""Where the columns' strengths differ, a second record holds those, the clock at its last step, and its threshold."""
SMALLEST_SCALE = 1e-30
"""Below this, the shared factor is multiplied into the weights, long before they could overflow."""


@kernel
def _catch_up(table: np.ndarray, own: np.ndarray, columns: np.ndarray, clock: float) -> None:
    """Apply the steps that these columns have missed. They had no gradient for them, so only the penalty acts."""
    for c in columns:
        elapsed, l2 = clock - own[c, LAST], own[c, L2]
        lost = share_lost(l2 * elapsed)
        for k in range(VALUES, table.shape[1]):
            table[c, k] *= 1 - lost
        if own[c, L1]:
            own[c, THRESHOLD] = (1 - lost) * own[c, THRESHOLD] + (lost / l2 if l2 > 0 else elapsed) * own[c, L1]
        own[c, LAST] = clock


@inlined
def _lazy_score(csr: Any, row: int, table: np.ndarray, field: int, has_l1: bool, threshold: float, own: Any) -> float:
    (starts, columns, values), total, other = csr, 0.0, 0.0  # with two sums, an addition need not wait for the last
    for entry in range(starts[row], starts[row + 1]):
        c = columns[entry]
        weight = table[c, np.uintp(field)]
        if has_l1:
            weight = soft(weight, threshold if own is None else own[c, THRESHOLD])
        total, other = other, total + values[entry] * table[c, GAIN] * weight
    return total + other


@kernel
def sgd_loop(
    dense: Any, csr: Any, at: np.ndarray, order: np.ndarray, first: int,
    reading: Any, objective: Any, plan: Any, state: Any, table: np.ndarray, own: Any,
) -> None:  # fmt: skip
    """Step on the rows `order[first:][:len(at)]`, which are stored at `at`. Sparse rows must come in one call.

    `own` is None where the lazy columns share their strengths. Otherwise the plan holds the largest ones.
    """
    slots, centre, gain, z = reading
    loss, parameters, target, l1, l2 = objective
    factor, batch_size, rates, lazy_l1, lazy_l2 = plan
    w, v, threshold, gradient = state
    outputs, eager = w.shape
    scores, slope, curvature = np.empty(outputs), np.empty(outputs), np.empty(outputs)
    y = np.empty(target.shape[1])
    plain = batch_size == 1 and not l1.any()
    batch, filled = divmod(first, batch_size)
    # The clock runs so that exp(−l2·clock) is the product of the factors 1 − η·l2, for the largest l2 exactly.
    clock, scale, lazy_threshold = 0.0, 1.0, 0.0
    slopes = np.empty((0 if csr is None else batch_size, outputs))
    if csr is not None:
        starts, columns, values = csr

    for t in range(len(at)):
        if t + AHEAD < len(at):
            if dense is not None:
                request(dense, csr, at[t + AHEAD])
            prefetch(target, order[first + t + AHEAD], 0)
            prefetch(factor, order[first + t + AHEAD], 0)
            if csr is not None:  # each of these tells where the next one is
                prefetch(starts, at[t + AHEAD], 0)
                soon = at[t + AHEAD // 2]
                for entry in range(starts[soon], min(starts[soon + 1], starts[soon] + 128) + 7, 8):
                    prefetch(columns, entry, 0)
                    prefetch(values, entry, 0)
            if own is not None:
                for entry in range(starts[at[t + 1]], starts[at[t + 1] + 1]):
                    prefetch(table, columns[entry], 0)
                    prefetch(own, columns[entry], 0)
        i, row = order[first + t], at[t]
        if len(gain):  # a call costs more than a short row does
            read_eager(dense, csr, row, slots, centre, gain, z)
        if own is not None:
            _catch_up(table, own, columns[starts[row] : starts[row + 1]], clock)
        for k in range(outputs):
            total = 0.0
            if csr is not None:
                total = scale * _lazy_score(csr, row, table, VALUES + k, lazy_l1 > 0, lazy_threshold, own)
            for j in range(eager):
                total += w[k, j] * z[j]
            scores[k] = total
        for k in range(len(y)):
            y[k] = target[i, k]
        call_loss(loss, scores, y, parameters, slope, curvature)

        rate = rates[batch]
        for k in range(outputs):
            u = factor[i] * slope[k]
            if plain:
                for j in range(eager):
                    w[k, j] -= rate * (u * z[j] + l2[j] * w[k, j])
            else:
                for j in range(eager):
                    gradient[k, j] += u * z[j]
            if csr is not None:
                slopes[filled, k] = u
        filled += 1
        if filled < batch_size and first + t + 1 < len(order):
            continue

        per_row = rate / filled
        if not plain:
            for j in range(eager):
                threshold[j] += rate * (l1[j] - l2[j] * threshold[j])
            for k in range(outputs):
                for j in range(eager):
                    v[k, j] -= per_row * gradient[k, j] + rate * l2[j] * v[k, j]
                    gradient[k, j] = 0.0
                for j in range(eager):
                    w[k, j] = soft(v[k, j], threshold[j])
        if csr is not None:
            if own is None:
                scale = scale * (1 - rate * lazy_l2)
                if scale < SMALLEST_SCALE:
                    for c in range(len(table)):
                        for k in range(outputs):
                            table[c, VALUES + k] *= scale
                    scale, lazy_threshold = 1.0, scale * lazy_threshold
                if lazy_l1:
                    lazy_threshold += rate * lazy_l1 / scale
            else:
                clock += -math.log1p(-rate * lazy_l2) / lazy_l2 if lazy_l2 > 0 else rate
            for member in range(filled):
                row = at[t + 1 - filled + member]
                if own is not None:
                    for entry in range(starts[row], starts[row + 1]):
                        c = columns[entry]
                        if own[c, LAST] != clock:  # no earlier row of the batch has held this column
                            kept = 1 - rate * own[c, L2]
                            own[c, THRESHOLD], own[c, LAST] = kept * own[c, THRESHOLD] + rate * own[c, L1], clock
                            for k in range(outputs):
                                table[c, VALUES + k] *= kept
                for k in range(outputs):
                    step = slopes[member, k] * (per_row * (1 / scale))
                    if step != 0:
                        for entry in range(starts[row], starts[row + 1]):
                            c = columns[entry]
                            table[c, np.uintp(VALUES + k)] -= step * values[entry] * table[c, GAIN]
        batch, filled = batch + 1, 0

    if own is not None:
        _catch_up(table, own, np.arange(len(table)), clock)
    if csr is not None:
        for p in range(len(table)):
            if own is not None:
                lazy_threshold = own[p, THRESHOLD]
            for k in range(outputs):
                table[p, VALUES + k] = scale * soft(table[p, VALUES + k], lazy_threshold)
