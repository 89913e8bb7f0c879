"""The compiled loop of SAG and SAGA.

A step on row i finds its slope u, and the change δ = u − memoryᵢ since the row was last drawn. With the rate η it sets

    w ← soft(w − η·(mean + factorᵢ·δ·z + l2·w), η·l1),     mean ← mean + shareᵢ·δ·z,     memoryᵢ ← u.

The two methods differ only in the factor.
"""

import math
from typing import Any

import numpy as np

from torchlin.objective.compiled import call_loss, kernel, prefetch
from torchlin.rows.access import AHEAD, GAIN, L1, L2, LAST, read_eager, request, request_records, share_lost, soft

DECAY, VALUES = range(LAST + 1, LAST + 3)
"""The rest of a lazy column's record: −ln(1 − η·l2), then the weight and the mean gradient for each output."""


@kernel
def _drift(w: float, shift: float, shrinkage: float, decay: float, steps: float) -> float:
    """`steps` times w ← (1 − shrinkage)·w − shift."""
    if decay == 0:
        return w - steps * shift
    return w - share_lost(decay * steps) * (w + shift / shrinkage)


@kernel
def _catch_up(w: float, mean: float, l1: float, l2: float, decay: float, rate: float, steps: float) -> float:
    """A weight after `steps` rows without its column. It moves one way, so it meets zero at most once."""
    while steps > 0:
        stays_zero = abs(mean) <= l1
        if w == 0 and stays_zero:
            return 0.0
        side = math.copysign(1.0, w if w != 0 else -mean)
        shift = rate * (mean + side * l1)
        end = _drift(w, shift, rate * l2, decay, steps)
        if l1 == 0 or not side * end < 0:
            return end
        if stays_zero:
            return 0.0
        before = np.floor(w / shift if decay == 0 else math.log1p(rate * l2 * w / shift) / decay)
        before = min(max(before, 0.0), steps - 1)
        w = _drift(w, shift, rate * l2, decay, before)
        w = soft(w - rate * (mean + l2 * w), rate * l1)
        steps -= before + 1
    return w


@kernel
def sag_loop(
    dense: Any, csr: Any, at: np.ndarray, order: np.ndarray, first: int,
    reading: Any, objective: Any, plan: Any, state: Any, table: np.ndarray,
) -> None:  # fmt: skip
    """Step on the rows `order[first:][:len(at)]`, which are stored at `at`. Sparse rows must come in one call."""
    slots, centre, gain = reading
    loss, parameters, target, l1, l2 = objective
    factor, share, rate = plan
    w, mean, memory = state
    outputs, eager = w.shape
    scores, slope, curvature = np.empty(outputs), np.empty(outputs), np.empty(outputs)
    y, z = np.empty(target.shape[1]), np.ones(eager)
    for p in range(len(table)):
        table[p, DECAY] = -math.log1p(-rate * table[p, L2])

    for t in range(len(at)):
        if t + AHEAD < len(at):
            request(dense, csr, at, t)
            soon = order[first + t + AHEAD]
            prefetch(target, soon, 0)
            prefetch(factor, soon, 0)
            prefetch(share, soon, 0)
            prefetch(memory, soon, 0)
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
                missed, table[c, LAST] = t - table[c, LAST], t + 1
                for k in range(outputs):
                    old, g = table[c, VALUES + k], table[c, VALUES + outputs + k]
                    table[c, VALUES + k] = _catch_up(old, g, table[c, L1], table[c, L2], table[c, DECAY], rate, missed)
                    scores[k] += csr[2][entry] * table[c, GAIN] * table[c, VALUES + k]
        for k in range(len(y)):
            y[k] = target[i, k]
        call_loss(loss, scores, y, parameters, slope, curvature)

        for k in range(outputs):
            change, memory[i, k] = slope[k] - memory[i, k], slope[k]
            correction, kept = factor[i] * change, share[i] * change
            for j in range(eager):
                w[k, j] = soft(w[k, j] - rate * (mean[k, j] + correction * z[j] + l2[j] * w[k, j]), rate * l1[j])
            for j in range(eager):
                mean[k, j] += kept * z[j]
            if csr is not None:
                for entry in range(csr[0][row], csr[0][row + 1]):
                    c = csr[1][entry]
                    x, old, g = csr[2][entry] * table[c, GAIN], table[c, VALUES + k], table[c, VALUES + outputs + k]
                    table[c, VALUES + k] = soft(
                        old - rate * (g + correction * x + table[c, L2] * old), rate * table[c, L1]
                    )
                    table[c, VALUES + outputs + k] = g + kept * x

    if csr is not None:
        for p in range(len(table)):
            missed = len(at) - table[p, LAST]
            for k in range(VALUES, VALUES + outputs):
                g = table[p, k + outputs]
                table[p, k] = _catch_up(table[p, k], g, table[p, L1], table[p, L2], table[p, DECAY], rate, missed)
