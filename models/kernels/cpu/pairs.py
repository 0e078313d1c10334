"""Complex values in 16-bit fixed point, with Re and Im side by side in each lane.

A filter then takes half the operations and half the memory. Sums wrap round, so only a finished one need be in range.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, register_model, type_callable

from holoserve.models.kernels.cpu.lanes import FEATURES, LANES, LANES_TYPE, LanesModel, operation

Pairs = Any

TAP_ONE = 2**15  # pairs may be multiplied by an int16, which counts as a fraction of this

_SINGLES, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_HALVES, _WIDE_HALVES = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))


class _PairsType(types.Type):
    def __init__(self) -> None:
        super().__init__("Pairs")


_PAIRS = _PairsType()
register_model(_PairsType)(LanesModel)
type_callable(operator.add)(lambda _: lambda a, b: _PAIRS if a == b == _PAIRS else None)
type_callable(operator.mul)(lambda _: lambda a, b: _PAIRS if (a, b) == (types.int16, _PAIRS) else None)


def _all(form: Any, value: int) -> Any:
    return form([value] * form.count)


@lower_builtin(operator.add, _PairsType, _PairsType)  # type: ignore[untyped-decorator]
def _add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(builder.add(*(builder.bitcast(one, _HALVES) for one in values)), _SINGLES)


@lower_builtin(operator.mul, types.int16, _PairsType)  # type: ignore[untyped-decorator]
def _multiply(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Rounded to the nearest, which on x86 is one instruction."""
    first = builder.insert_element(_HALVES(None), values[0], ir.IntType(32)(0))
    both = builder.shuffle_vector(first, first, _WIDE_HALVES(None)), builder.bitcast(values[1], _HALVES)
    if "+avx2" in FEATURES:
        name = "llvm.x86.avx2.pmul.hr.sw" if LANES == 8 else "llvm.x86.avx512.pmul.hr.sw.512"
        form = ir.FunctionType(_HALVES, [_HALVES] * 2)
        return builder.bitcast(builder.call(cgutils.get_or_insert_function(builder.module, form, name), both), _SINGLES)
    wide = builder.add(
        builder.mul(*(builder.sext(one, _WIDE_HALVES) for one in both)), _all(_WIDE_HALVES, TAP_ONE // 2)
    )
    return builder.bitcast(builder.trunc(builder.ashr(wide, _all(_WIDE_HALVES, 15)), _HALVES), _SINGLES)


@operation
def packed(_: Any, real: Any, imaginary: Any) -> Any:
    """Rounded to whole numbers, which must fit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Adding this leaves the nearest whole number in a single's lowest bits.
        low, high = (builder.bitcast(builder.fadd(one, _SINGLES([1.5 * 2**23] * LANES)), _WORDS) for one in values)
        return builder.bitcast(
            builder.or_(builder.and_(low, _all(_WORDS, 0xFFFF)), builder.shl(high, _all(_WORDS, 16))), _SINGLES
        )

    return _PAIRS(real, imaginary), emit


@operation
def unpacked(_: Any, pairs: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words, half = builder.bitcast(values[0], _WORDS), _all(_WORDS, 16)
        parts = [builder.sitofp(builder.ashr(one, half), _SINGLES) for one in (builder.shl(words, half), words)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(LANES_TYPE, 2)(pairs), emit
