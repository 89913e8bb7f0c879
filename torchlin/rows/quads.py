"""Four float64 values in one vector register, for kernels that serve four outputs at a time.

Numba vectorises loops, but not four statements that are alike. A quad is read from, and written to, four neighbouring
entries in a row of a C-ordered float64 matrix.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_VECTOR = ir.VectorType(ir.DoubleType(), 4)


class _Quad(types.Type):
    pass


_QUAD = _Quad("quad")
register_model(_Quad)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    position = builder.add(builder.mul(values[1], builder.extract_value(matrix.shape, 1)), values[2])
    return builder.bitcast(builder.gep(matrix.data, [position]), _VECTOR.as_pointer())


def _is_table(matrix: Any) -> bool:
    return (matrix.dtype, matrix.ndim, matrix.layout) == (types.float64, 2, "C")


def _zeros(typing: Any) -> Any:
    return _QUAD(), lambda *_: ir.Constant(_VECTOR, [0.0] * 4)


def _load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + 4]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return (_QUAD(matrix, types.intp, types.intp), generate) if _is_table(matrix) else None


def _store(typing: Any, matrix: Any, row: Any, column: Any, quad: Any) -> Any:
    """matrix[row, column : column + 4] = quad."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return (types.void(matrix, types.intp, types.intp, _QUAD), generate) if _is_table(matrix) else None


def _add_times(typing: Any, total: Any, factor: Any, quad: Any) -> Any:
    """total + factor·quad, for a scalar factor."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = ir.Constant(_VECTOR, ir.Undefined)
        for lane in range(4):
            factors = builder.insert_element(factors, values[1], ir.IntType(32)(lane))
        return builder.fadd(values[0], builder.fmul(factors, values[2], flags=["contract"]), flags=["contract"])

    return _QUAD(_QUAD, types.float64, _QUAD), generate


zeros: Any = intrinsic(_zeros)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
add_times: Any = intrinsic(_add_times)
