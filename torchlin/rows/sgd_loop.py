"""The compiled loop of stochastic gradient descent.

A step at rate η, on a batch with mean gradient g, is

    v ← (1 − η·l2)·v − η·g,     threshold ← (1 − η·l2)·threshold + η·l1,     w = soft(v, threshold).

Without L1 the threshold stays 0 and w is v. With it, this is the cumulative penalty (Tsuruoka, Tsujii and
Ananiadou 2009): a weight is zero while its summed gradients, however noisy, are less than the summed penalty.
"""

import math
from typing import Any

import numpy as np

from torchlin.objective.compiled import call_loss, kernel, prefetch
from torchlin.rows.access import AHEAD, GAIN, L1, L2, LAST, read_eager, request, request_records, share_lost, soft

THRESHOLD, BATCH, VALUES = range(LAST + 1, LAST + 4)
"""The rest of a lazy column's record: its threshold, the last batch that held it, then v and g for each output."""


@kernel
def _catch_up(table: np.ndarray, j: int, outputs: int, clock: float) -> None:
    """Apply the steps that column j has missed. They had no gradient for it, so only the penalty acts."""
    elapsed, l2 = clock - table[j, LAST], table[j, L2]
    if l2 > 0 and elapsed > 0:
        lost = share_lost(l2 * elapsed)
        table[j, THRESHOLD] *= 1 - lost
        for k in range(outputs):
            table[j, VALUES + k] *= 1 - lost
        elapsed = lost / l2
    table[j, THRESHOLD] += elapsed * table[j, L1]


@kernel
def sgd_loop(
    dense: Any, csr: Any, at: np.ndarray, order: np.ndarray, first: int,
    reading: Any, objective: Any, plan: Any, state: Any, table: np.ndarray,
) -> None:  # fmt: skip
    """Step on the rows `order[first:][:len(at)]`, which are stored at `at`. Sparse rows must come in one call."""
    slots, centre, gain, z = reading
    loss, parameters, target, l1, l2 = objective
    factor, batch_size, rates = plan
    w, v, threshold, gradient = state
    outputs, eager = w.shape
    scores, slope, curvature = np.empty(outputs), np.empty(outputs), np.empty(outputs)
    y = np.empty(target.shape[1])
    plain = batch_size == 1 and not l1.any()
    batch, filled = divmod(first, batch_size)
    # The clock runs so that exp(−l2·clock) is the product of the factors 1 − η·l2, for the strongest l2 exactly.
    clock, strongest = 0.0, table[:, L2].max() if len(table) else 0.0
    touched, count = np.empty(len(table), np.intp), 0

    for t in range(len(at)):
        if t + AHEAD < len(at):
            request(dense, csr, at[t + AHEAD])
            prefetch(target, order[first + t + AHEAD], 0)
            prefetch(factor, order[first + t + AHEAD], 0)
            if csr is not None:
                request_records(csr, at[t + 1], table)
        i, row = order[first + t], at[t]
        read_eager(dense, csr, row, slots, centre, gain, z)
        for k in range(outputs):
            total = 0.0
            for j in range(eager):
                total += w[k, j] * z[j]
            scores[k] = total
        if csr is not None:
            for entry in range(csr[0][row], csr[0][row + 1]):
                c = csr[1][entry]
                if table[c, BATCH] != batch + 1:
                    _catch_up(table, c, outputs, clock)
                    table[c, BATCH], touched[count] = batch + 1, c
                    count += 1
                for k in range(outputs):
                    scores[k] += csr[2][entry] * table[c, GAIN] * soft(table[c, VALUES + k], table[c, THRESHOLD])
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
            if csr is not None and u != 0:
                for entry in range(csr[0][row], csr[0][row + 1]):
                    table[csr[1][entry], VALUES + outputs + k] += u * csr[2][entry]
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
            clock += -math.log1p(-rate * strongest) / strongest if strongest > 0 else rate
            for position in range(count):
                p = touched[position]
                kept = 1 - rate * table[p, L2]
                table[p, THRESHOLD], table[p, LAST] = kept * table[p, THRESHOLD] + rate * table[p, L1], clock
                for k in range(VALUES, VALUES + outputs):
                    table[p, k] = kept * table[p, k] - per_row * table[p, GAIN] * table[p, k + outputs]
                    table[p, k + outputs] = 0.0
        batch, filled, count = batch + 1, 0, 0

    if csr is not None:
        for p in range(len(table)):
            _catch_up(table, p, outputs, clock)
            for k in range(VALUES, VALUES + outputs):
                table[p, k] = soft(table[p, k], table[p, THRESHOLD])
