"""How kernels are compiled, and how a compiled loop calls a loss.

Kernels are serial and release the GIL; `rows.parallel` spreads them over threads. A loop receives the loss as the
address of a C function, so one cached loop serves every loss. A jitted argument or a closure would miss the cache.
"""

import contextlib
import pickle
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_FAILURES = (OSError, EOFError, pickle.UnpicklingError)
"""What a full disk, a file of another user or a truncated file raises. They should cost only the time to compile."""
_VECTOR = types.CPointer(types.float64)
# (scores, target, parameters, number of outputs, slope out, curvature out) -> the loss of one row
_ROW_LOSS = types.float64(_VECTOR, _VECTOR, _VECTOR, types.intp, _VECTOR, _VECTOR)


def _cached_if_possible(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    try:
        compiled = decorator(cache=True, **options)(function)
    except (RuntimeError, *CACHE_FAILURES):  # the first means that Numba found no writable folder
        return decorator(**options)(function)
    # A kernel is compiled at its first call, and Numba has no public way to go on if the cache then fails.
    for name in ("load_overload", "save_overload"):
        if (method := getattr(getattr(compiled, "_cache", None), name, None)) is not None:
            setattr(compiled._cache, name, partial(_unless_cache_fails, method))
    return compiled


def _unless_cache_fails(method: Callable[..., Any], *arguments: Any) -> Any:
    with contextlib.suppress(*CACHE_FAILURES):
        return method(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop. Sums may be reordered, which lets them use vector instructions; NaN and infinity survive."""
    return _cached_if_possible(numba.njit, function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def scalar_kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop whose sums keep their order. On sparse rows, vector gathers take up to three times as long."""
    return _cached_if_possible(numba.njit, function, nogil=True, fastmath={"contract"}, error_model="numpy")


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a part of a loop into each of its callers. Its sums keep their order."""
    return numba.njit(function, fastmath={"contract"}, error_model="numpy", forceinline=True)


@cache
def row_loss(function: Callable[..., float]) -> Any:
    """Compile the `kernel` of a loss into a C function. The cache keeps it, and so its address, alive."""
    return _cached_if_possible(lambda **options: numba.cfunc(_ROW_LOSS, **options), function, error_model="numpy")


def _call_loss(typing, address, scores, target, parameters, slope, curvature):  # type: ignore[no-untyped-def]
    """Inside a kernel: call the loss at `address` on one row. The arguments are contiguous float64 vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            context.make_array(t)(context, builder, v) for t, v in zip(signature.args[1:], values[1:], strict=True)
        ]
        arguments = [array.data for array in arrays]
        arguments.insert(3, arrays[0].nitems)
        kind = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.float64(address, scores, target, parameters, slope, curvature), generate


call_loss: Any = intrinsic(_call_loss)


def _call_with_offset(typing, address, width, f, y, parameters, outputs, slope, curvature):  # type: ignore[no-untyped-def]
    """Inside a loss's kernel: call the loss at `address` on f + y[width:], with the parameters from the third on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, width, f, y, parameters, outputs, slope, curvature = values
        scores = builder.alloca(ir.DoubleType(), outputs)  # on the stack, since a kernel cannot allocate
        with cgutils.for_range(builder, outputs) as loop:
            own, offset = builder.gep(f, [loop.index]), builder.gep(y, [builder.add(width, loop.index)])
            builder.store(builder.fadd(builder.load(own), builder.load(offset)), builder.gep(scores, [loop.index]))
        arguments = [scores, y, builder.gep(parameters, [width.type(2)]), outputs, slope, curvature]
        kind = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)

    return types.float64(address, width, f, y, parameters, outputs, slope, curvature), generate


call_with_offset: Any = intrinsic(_call_with_offset)


def _prefetch(typing: Any, array: Any, row: Any, offset: Any) -> Any:
    """Inside a kernel: start to load the memory `offset` bytes into `array[row]`. It never faults."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(signature.args[0])(context, builder, values[0])
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        distance = builder.add(builder.mul(values[1], builder.extract_value(view.strides, 0)), values[2])
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        address = builder.gep(builder.bitcast(view.data, byte), [distance])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [byte], kind), [address, *map(word, (0, 3, 1))])
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp), generate


prefetch: Any = intrinsic(_prefetch)


@kernel
def map_loss(
    address: int, scores: np.ndarray, target: np.ndarray, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loss of every row, with its slope and curvature in each score."""
    value, slope, curvature = np.empty((len(scores), 1)), np.empty_like(scores), np.empty_like(scores)
    for i in range(len(scores)):
        value[i, 0] = call_loss(address, scores[i], target[i], parameters, slope[i], curvature[i])
    return value, slope, curvature
