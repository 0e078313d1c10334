"""The CPU's vector registers as a numba type, so that a kernel can keep its sums in them from one step to the next.

numba vectorises a plain loop by itself, but only one that goes from memory to memory. A `Lanes` holds LANES singles.
It takes arithmetic as a single does, so the functions in `pixels` serve for both.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from holoserve.optics.levels import Floats

_CHOSEN = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = (codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
LANES = 16 if "+avx512bw" in FEATURES else 8

Lanes = Any
Memory = Any  # the address of some singles. No bound is checked, and an array is freed after its own last use

_VECTOR, _FAST = ir.VectorType(ir.FloatType(), LANES), ("contract", "arcp", "afn", "nsz")


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


LANES_TYPE = _LanesType()


@register_model(_LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, own_type: Any) -> None:
        super().__init__(manager, own_type, _VECTOR)  # type: ignore[no-untyped-call]


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """For the parts of a kernel's inner loop."""
    options: dict[str, Any] = {"forceinline": True, "error_model": "numpy", "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


@register_jitable
def scratch(count: int) -> Floats:
    """Zeros that start on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    skipped = 16 - np.int64(spare.ctypes.data) % 64 // 4
    return spare[skipped : skipped + count]


@inlined
def whole(count: int) -> int:
    """The least multiple of LANES that holds this many."""
    return (count + LANES - 1) // LANES * LANES


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), LANES), picks))


def _address(builder: Any, memory: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(memory, [at]), _VECTOR.as_pointer())


@dataclass(frozen=True)
class Emitted:
    """Lanes while a kernel is being compiled: arithmetic on them in Python is written out into the kernel."""

    builder: Any
    value: Any

    @classmethod
    def load(cls, builder: Any, memory: Any, at: Any) -> Emitted:
        return cls(builder, builder.load(_address(builder, memory, at), align=4))

    @classmethod
    def spread(cls, builder: Any, single: Any) -> Emitted:
        first = builder.insert_element(_VECTOR(None), single, ir.IntType(32)(0))
        return cls(builder, _shuffle(builder, first, first, [0] * LANES))

    def store(self, memory: Any, at: Any) -> None:
        self.builder.store(self.value, _address(self.builder, memory, at), align=4)

    def _with(self, instruction: str, other: Emitted | float) -> Emitted:
        value = other.value if isinstance(other, Emitted) else _VECTOR([float(other)] * LANES)
        return Emitted(self.builder, _instruction(instruction)(self.builder, self.value, value))

    def __add__(self, other: Emitted) -> Emitted:
        return self._with("fadd", other)

    def __sub__(self, other: Emitted) -> Emitted:
        return self._with("fsub", other)

    def __mul__(self, other: Emitted | float) -> Emitted:
        return self._with("fmul", other)


@lower_cast(types.Number, _LanesType)  # type: ignore[untyped-decorator]
def _in_every_lane(context: Any, builder: Any, given: Any, _: Any, value: Any) -> Any:
    return Emitted.spread(builder, context.cast(builder, value, given, types.float32)).value


def _define(function: Any, count: int, emit: Callable[..., Any]) -> None:
    """Let a function of `count` singles take lanes in place of any of them."""

    def result(*given: Any) -> Any:
        return (
            LANES_TYPE
            if LANES_TYPE in given and all(isinstance(one, _LanesType | types.Number) for one in given)
            else None
        )

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(
            builder, *(context.cast(builder, *one, LANES_TYPE) for one in zip(values, signature.args, strict=True))
        )

    type_callable(function)(lambda _: (lambda a: result(a)) if count == 1 else (lambda a, b: result(a, b)))
    mixed = [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)]
    for forms in mixed if count == 2 else [(_LanesType,)]:
        lower_builtin(function, *forms)(lower)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, flags=_FAST)


def _builtin(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        form = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
        return builder.call(cgutils.get_or_insert_function(builder.module, form, f"llvm.{name}.v{LANES}f32"), values)

    return emit


def _choice(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, b, a), b, a)


for _name, _llvm_name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _instruction(_llvm_name))
    _define(getattr(operator, "i" + _name), 2, _instruction(_llvm_name))
_define(operator.neg, 1, _instruction("fneg"))
_define(min, 2, _choice("<"))
_define(max, 2, _choice(">"))
_define(abs, 1, _builtin("fabs"))
_define(math.sqrt, 1, _builtin("sqrt"))
_define(math.copysign, 2, _builtin("copysign"))
_define(math.floor, 1, _builtin("floor"))
_define(np.rint, 1, _builtin("rint"))


def operation(typer: Callable[..., Any]) -> Any:
    """One that kernels can call. `typer` gives its signature, and a function that writes out its instructions."""
    return intrinsic(prefer_literal=True)(typer)


@operation
def memory_of(_: Any, array: Any) -> Any:
    """Of singles or of their complex pairs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(context.make_array(array)(context, builder, values[0]).data, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(array), emit


@operation
def past(_: Any, memory: Any, count: Any) -> Any:
    """The memory that starts `count` singles further on."""
    return memory(memory, types.intp), lambda context, builder, signature, values: builder.gep(values[0], values[1:])


@operation
def spread(_: Any, value: Any) -> Any:
    return LANES_TYPE(value), lambda context, builder, signature, values: context.cast(
        builder, values[0], value, LANES_TYPE
    )


@operation
def load(_: Any, memory: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Emitted.load(builder, *values).value

    return LANES_TYPE(memory, types.intp), emit


@operation
def load_like(_: Any, like: Any, memory: Any, at: Any) -> Any:
    """As lanes or as pairs, whichever `like` is."""
    return like(like, memory, types.intp), lambda context, builder, _, values: Emitted.load(builder, *values[1:]).value


@operation
def store(_: Any, memory: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        Emitted(builder, values[2]).store(*values[:2])

    return types.none(memory, types.intp, value), emit


@operation
def where_at_least(_: Any, value: Any, least: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", *values[:2]), *values[2:])

    return LANES_TYPE(*[LANES_TYPE] * 4), emit


@operation
def least_of(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        least = values[0]
        for halving in range(1, LANES.bit_length()):
            other = _shuffle(builder, least, least, [lane + (LANES >> halving) for lane in range(LANES)])
            least = _choice("<")(builder, least, other)
        return builder.extract_element(least, ir.IntType(32)(0))

    return types.float32(lanes), emit


@operation
def shifted(_: Any, first: Any, second: Any, skipped: Any) -> Any:
    """The lanes that start a constant number into `first`, or before its end if negative, and run on into `second`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], values[1], [skipped.literal_value % LANES + lane for lane in range(LANES)])

    return first(first, second, skipped), emit


@operation
def load_complex(_: Any, memory: Any, at: Any) -> Any:
    """Re and Im of the complex values from number `at`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(builder, values[0], builder.add(values[1], values[1]))
        both = [builder.load(builder.gep(start, [ir.IntType(32)(half)]), align=4) for half in (0, 1)]
        parts = [_shuffle(builder, both[0], both[1], list(range(part, 2 * LANES, 2))) for part in (0, 1)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(LANES_TYPE, 2)(memory, types.intp), emit


@operation
def store_complex(_: Any, memory: Any, at: Any, pair: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = _address(builder, values[0], builder.add(values[1], values[1]))
        real, imaginary = cgutils.unpack_tuple(builder, values[2])
        for half in (0, 1):
            picks = [(half * LANES + lane) // 2 + lane % 2 * LANES for lane in range(LANES)]
            builder.store(
                _shuffle(builder, real, imaginary, picks), builder.gep(start, [ir.IntType(32)(half)]), align=4
            )

    return types.none(memory, types.intp, pair), emit


@operation
def transpose(_: Any, source: Any, source_rows: Any, target: Any, target_rows: Any) -> Any:
    """Copy a square of LANES singles a side. Each side's rows start at the places that an array lists."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def addresses(side: int) -> list[Any]:
            starts = context.make_array(signature.args[side + 1])(context, builder, values[side + 1]).data
            places = (builder.load(builder.gep(starts, [ir.IntType(32)(row)])) for row in range(LANES))
            return [_address(builder, values[side], place) for place in places]

        rows = [builder.load(address, align=4) for address in addresses(0)]
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):  # swap it between the row and the lane
            upper = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
            for row in (row for row in range(LANES) if not row & bit):
                both = rows[row], rows[row + bit]
                rows[row], rows[row + bit] = (
                    _shuffle(builder, both[0], both[1], [pick + more for pick in upper]) for more in (0, bit)
                )
        for row, address in zip(rows, addresses(2), strict=True):
            builder.store(row, address, align=4)

    return types.none(source, source_rows, target, target_rows), emit
