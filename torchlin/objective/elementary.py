"""The exponential and the logarithm as polynomials, which a compiled loop can apply to several rows at once.

The C library's versions are calls, which no loop can vectorise. These are within a few units in the last place.
"""

import math
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

LN2_HIGH, LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
"""ln 2 in two parts. The first has so few digits that its multiples are exact."""
ROUNDER = 1.5 * 2.0**52
"""A sum with this is rounded to a whole number, which its last bits hold. That converts between floats and integers."""
_ONE, _ROOT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
"""The bits of 1 and of √½."""
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(9, -1, -1))
# Reordering would spoil the reduction of the argument, so a kernel's freedom to do so does not extend to these.
_inlined = numba.njit(fastmath={"contract"}, error_model="numpy", forceinline=True)


def _reinterpreting(source: Any, target: Any) -> Any:
    def cast(typing: Any, value: Any) -> Any:
        return target(source), lambda context, builder, _, values: builder.bitcast(
            values[0], context.get_value_type(target)
        )

    return intrinsic(cast)


_bits_of, _float_of = _reinterpreting(types.float64, types.int64), _reinterpreting(types.int64, types.float64)


@_inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule on the odd and the even terms, as two chains that the processor works on side by side."""
    odd, even = coefficients[0], coefficients[1]
    for k in range(1, len(coefficients) // 2):
        odd, even = odd * (x * x) + coefficients[2 * k], even * (x * x) + coefficients[2 * k + 1]
    return odd * x + even


@_inlined
def exp(x: float) -> float:
    """eˣ, as 2ᵏ·eʳ with |r| ≤ ln 2/2. It is 0 below e⁻⁷⁰⁸ and infinite above e⁷⁰⁹, just inside float64's range."""
    k = x * (1 / math.log(2)) + ROUNDER
    whole = k - ROUNDER
    r = x - whole * LN2_HIGH - whole * LN2_LOW
    inside = _polynomial(_EXP_SERIES, r) * _float_of((_bits_of(k) + 1023) << 52)
    return 0.0 if x < -708 else math.inf if x > 709 else inside


@_inlined
def log1p_unit(x: float) -> float:
    """ln(1 + x) for x in [0, 1], from the series of 2·atanh(s) = ln((1 + s)/(1 − s))."""
    is_halved = x > 0.4142
    s = (x - 1 if is_halved else x) / (x + 3 if is_halved else x + 2)
    return _polynomial(_ATANH_SERIES, s * s) * s + (math.log(2) if is_halved else 0.0)


@_inlined
def log(x: float) -> float:
    """ln x for a finite x > 0, as k·ln 2 + ln m with m between √½ and √2."""
    is_subnormal = x < 2.0**-1022
    bits = _bits_of(x * 2.0**54 if is_subnormal else x)
    k = ((bits + (_ONE - _ROOT_HALF)) >> 52) - 1023
    m, whole = _float_of(bits - (k << 52)), _float_of(_bits_of(ROUNDER) + k) - (ROUNDER + 54 * is_subnormal)
    s = (m - 1) / (m + 1)
    return _polynomial(_ATANH_SERIES, s * s) * s + whole * LN2_LOW + whole * LN2_HIGH
