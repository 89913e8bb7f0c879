"""Products of a block of dense rows with several outputs, for use inside kernels.

BLAS first copies its arguments into a layout of its own, which few outputs do not repay. The loops here take four rows
and two outputs at a time, which fills the vector registers. A last row or output that has no partner is taken twice.
"""

import numpy as np

from torchlin.objective.compiled import inlined, kernel

FEW_OUTPUTS = 16
"""With more outputs than this, BLAS is as fast."""


@kernel
def times(block: np.ndarray, W: np.ndarray, out: np.ndarray) -> None:
    """out = block·Wᵀ."""
    if len(W) > FEW_OUTPUTS:
        np.dot(block, W.T, out)
        return
    last = len(block) - 1
    for i in range(0, len(block), 4):
        rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = block[rows[0]], block[rows[1]], block[rows[2]], block[rows[3]]
        for k in range(0, len(W), 2):
            m = min(k + 1, len(W) - 1)
            v, w = W[k], W[m]
            av = bv = cv = dv = aw = bw = cw = dw = W.dtype.type(0)
            for j in range(len(v)):
                av, bv, cv, dv = av + a[j] * v[j], bv + b[j] * v[j], cv + c[j] * v[j], dv + d[j] * v[j]
                aw, bw, cw, dw = aw + a[j] * w[j], bw + b[j] * w[j], cw + c[j] * w[j], dw + d[j] * w[j]
            out[rows[0], k], out[rows[1], k], out[rows[2], k], out[rows[3], k] = av, bv, cv, dv
            out[rows[0], m], out[rows[1], m], out[rows[2], m], out[rows[3], m] = aw, bw, cw, dw


@kernel
def add_correlation(u: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """out += uᵀ·block."""
    if len(out) > FEW_OUTPUTS:
        term = np.dot(u.T, block)
        for k in range(len(out)):
            for j in range(out.shape[1]):
                out[k, j] += term[k, j]
        return
    last, unused = len(block) - 1, np.zeros_like(out[0])
    for i in range(0, len(block), 4):
        a, b, c, d = block[i], block[min(i + 1, last)], block[min(i + 2, last)], block[min(i + 3, last)]
        for k in range(0, len(out), 2):
            v, w = out[k], out[k + 1] if k + 1 < len(out) else unused
            (av, bv, cv, dv), (aw, bw, cw, dw) = _four(u, i, k), _four(u, i, min(k + 1, len(out) - 1))
            for j in range(len(v)):
                x, y, z, t = a[j], b[j], c[j], d[j]
                v[j] += av * x + bv * y + cv * z + dv * t
                w[j] += aw * x + bw * y + cw * z + dw * t


@inlined
def _four(u: np.ndarray, i: int, k: int) -> tuple[float, float, float, float]:
    """Four entries of column k from row i on, with zeros past the last row."""
    n, zero = len(u), u.dtype.type(0)
    return (
        u[i, k],
        u[i + 1, k] if i + 1 < n else zero,
        u[i + 2, k] if i + 2 < n else zero,
        u[i + 3, k] if i + 3 < n else zero,
    )
