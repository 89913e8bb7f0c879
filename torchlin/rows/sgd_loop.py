"""The compiled loop of stochastic gradient descent.

A step at rate η, on a batch with mean gradient g, is

    v ← (1 − η·l2)·v − η·g,     threshold ← (1 − η·l2)·threshold + η·l1,     w = soft(v, threshold).

Without L1 the threshold stays 0 and w is v. With it, this is the cumulative penalty (Tsuruoka, Tsujii and
Ananiadou 2009): a weight is zero while its summed gradients, however noisy, are less than the summed penalty.

On sparse rows all columns are lazy, and only the intercept is eager. The centres of the few columns that are centred
form one more sparse row, which is subtracted from every other.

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
LANES = 8
"""A loop over a multiple of this many values leaves none to scalar instructions."""


@inlined
def _catch_up(
    columns: np.ndarray, start: int, count: int, table: np.ndarray, own: np.ndarray, clock: float, has_l1: bool,
    lost: np.ndarray,
) -> None:  # fmt: skip
    """Apply the steps that `columns[start:][:count]` have missed. Only the penalty has acted on them.

    `lost` is a work array.
    """
    for e in range(count):
        c = columns[start + e]
        lost[e] = own[c, L2] * (clock - own[c, LAST])
        prefetch(table, c, 0)
    for e in range((np.intp(count) + LANES - 1) // LANES * LANES):  # apart from the others, this loop is vectorised
        lost[e] = share_lost(lost[e])
    for e in range(count):
        c = columns[start + e]
        for k in range(VALUES, table.shape[1]):
            table[c, k] *= 1 - lost[e]
        if has_l1:
            felt = lost[e] / own[c, L2] if own[c, L2] > 0 else clock - own[c, LAST]
            own[c, THRESHOLD] = (1 - lost[e]) * own[c, THRESHOLD] + felt * own[c, L1]
        own[c, LAST] = clock


@inlined
def _lazy_score(csr: Any, row: int, table: np.ndarray, field: int, has_l1: bool, threshold: float, own: Any) -> float:
    (starts, columns, values), total, other = csr, 0.0, 0.0  # with two sums, an addition need not wait for the last
    for entry in range(starts[row], starts[row + np.uintp(1)]):
        c = columns[entry]
        weight = table[c, np.uintp(field)]
        if has_l1:
            weight = soft(weight, threshold if own is None else own[c, THRESHOLD])
        total, other = other, total + values[entry] * table[c, GAIN] * weight
    return total + other


@inlined
def _lazy_step(
    csr: Any, row: int, table: np.ndarray, field: int, step: float, own: Any, clock: float, rate: float
) -> None:
    starts, columns, values = csr
    for entry in range(starts[row], starts[row + np.uintp(1)]):
        c = columns[entry]
        if own is not None and own[c, LAST] != clock:  # the penalty acts once in a batch
            kept = 1 - rate * own[c, L2]
            own[c, THRESHOLD], own[c, LAST] = kept * own[c, THRESHOLD] + rate * own[c, L1], clock
            for k in range(VALUES, table.shape[1]):
                table[c, k] *= kept
        table[c, np.uintp(field)] -= step * values[entry] * table[c, GAIN]


@kernel
def sgd_loop(
    dense: Any, csr: Any, at: np.ndarray, order: np.ndarray, first: int,
    reading: Any, objective: Any, plan: Any, state: Any, table: np.ndarray, own: Any, several: Any,
) -> None:  # fmt: skip
    """Step on the rows `order[first:][:len(at)]`, which are stored at `at`. Sparse rows must come in one call.

    `own` is None where the lazy columns share their strengths. Otherwise the plan holds the largest ones.
    `several` is the number of outputs, or None for one, so that the usual case is compiled without loops over them.
    Positions are unsigned, which spares a test for negative ones.
    """
    slots, centre, gain, centres = reading
    loss, parameters, target, l1, l2 = objective
    factor, batch_size, rates, lazy_l1, lazy_l2 = plan
    w, v, threshold, gradient = state
    outputs, eager = 1 if several is None else several, w.shape[1] if csr is None else min(w.shape[1], 1)
    z = np.ones(eager)
    scores, slope, curvature = np.empty(outputs), np.empty(outputs), np.empty(outputs)
    y = np.empty(target.shape[1])
    plain, has_l1, zero = batch_size == 1 and not l1.any(), lazy_l1 > 0, np.uintp(0)
    batch, filled = divmod(first, batch_size)
    # The clock runs so that exp(−l2·clock) is the product of the factors 1 − η·l2, for the largest l2 exactly.
    clock, scale, lazy_threshold = 0.0, 1.0, 0.0
    slopes = np.empty((0 if csr is None else batch_size, outputs))
    lost = np.zeros(0 if own is None else len(table) + LANES)

    for t in range(len(at)):
        if t + AHEAD < len(at):
            request(dense, csr, at, t)
            soon = order[np.uintp(first + t + AHEAD)]
            prefetch(target, soon, 0)
            prefetch(factor, soon, 0)
        i, row = np.uintp(order[np.uintp(first + t)]), np.uintp(at[t])
        if dense is not None:
            read_eager(dense, None, row, slots, centre, gain, z)
        if own is not None:
            start = np.uintp(csr[0][row])
            _catch_up(csr[1], start, np.uintp(csr[0][row + np.uintp(1)]) - start, table, own, clock, has_l1, lost)
        for k in range(outputs):
            total = 0.0
            if csr is not None:
                total = _lazy_score(csr, row, table, VALUES + k, has_l1, lazy_threshold, own)
                total -= _lazy_score(centres, zero, table, VALUES + k, has_l1, lazy_threshold, own)
                total *= scale
            for j in range(eager):
                total += w[k, j] * z[j]
            scores[k] = total
        for k in range(len(y)):
            y[k] = target[i, k]
        call_loss(loss, scores, y, parameters, slope, curvature)

        rate = rates[np.uintp(batch)]
        for k in range(outputs):
            u = factor[i] * slope[k]
            if plain:
                for j in range(eager):
                    w[k, j] -= rate * (u * z[j] + l2[j] * w[k, j])
            else:
                for j in range(eager):
                    gradient[k, j] += u * z[j]
            if csr is not None:
                slopes[np.uintp(filled), k] = u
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
                if has_l1:
                    lazy_threshold += rate * lazy_l1 / scale
            else:
                clock += -math.log1p(-rate * lazy_l2) / lazy_l2 if lazy_l2 > 0 else rate
            for k in range(outputs):
                total = 0.0
                for member in range(filled):
                    row = np.uintp(at[np.uintp(t + 1 - filled + member)])
                    step = slopes[member, k] * (per_row * (1 / scale))  # so the division need not wait for the slope
                    if step != 0 or own is not None:
                        _lazy_step(csr, row, table, VALUES + k, step, own, clock, rate)
                    total += step
                _lazy_step(centres, zero, table, VALUES + k, -total, own, clock, rate)
        batch, filled = batch + 1, 0

    if own is not None:
        _catch_up(np.arange(len(table)), zero, np.uintp(len(table)), table, own, clock, has_l1, lost)
    if csr is not None:
        for c in range(len(table)):
            if own is not None:
                lazy_threshold = own[c, THRESHOLD]
            for k in range(outputs):
                table[c, VALUES + k] = scale * soft(table[c, VALUES + k], lazy_threshold)
