"""FFTs of LANES lines at once, in place.

The libraries' FFTs fill a quarter of a modern register, and sort their output. A filter needs no sorting: the forward
transform here leaves the frequencies in the order of `Transform.order`, and the inverse takes them in that order.
"""

import cmath
import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils, types
from numpy.typing import NDArray

from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.lanes import LANES, Emitted, memory_of, operation, past
from holoserve.models.kernels.pixels import product

Pair = tuple[Emitted, Emitted]

RADICES = 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
SAMPLE = 2 * LANES  # singles: Re of each line, then Im
CACHED_SAMPLES = 2**15 // (4 * SAMPLE)  # that stay in the nearest cache


class Transform(NamedTuple):
    passes: NDArray[np.int64]  # in forward order: each one's radix, the block that it splits, and its first twiddle
    twiddles: NDArray[np.complex64]
    order: NDArray[np.int64]  # the frequency, as the usual index, that the forward transform leaves at each place


@cache
def radices_of(length: int) -> tuple[int, ...] | None:
    """The fewest and then the most even, or None if it has a larger prime factor than any radix."""
    rests = ((radix, radices_of(length // radix)) for radix in RADICES if length % radix == 0)
    ways = [(radix, *rest) for radix, rest in rests if rest is not None]
    return () if length == 1 else min(ways, key=lambda way: (len(way), max(way), way), default=None)


@lru_cache(maxsize=64)
def transform_of(length: int) -> Transform:
    passes, turns, order, radices = [], [np.zeros(0)], np.zeros(1, np.int64), radices_of(length)
    assert radices is not None
    for radix in radices:
        block = length // len(order)
        passes.append((radix, block, sum(map(len, turns))))
        turns.append(np.outer(range(block // radix), range(radix)).ravel() / block)
        order = np.add.outer(order, len(order) * np.arange(radix)).ravel()
    twiddles = np.exp(-1j * math.tau * np.concatenate(turns)).astype(np.complex64)
    return Transform(np.array(passes, np.int64).reshape(-1, 3), twiddles, order)


def _plus(value: Pair, other: Pair, factor: float = 1) -> Pair:
    return value[0] + other[0] * factor, value[1] + other[1] * factor


def _times(value: Pair, factor: Any) -> Pair:
    result: Pair = product.py_func(value, factor)  # type: ignore[attr-defined]
    return result


def _turned(value: Pair, turns: float) -> Pair:
    """Quarter turns are free."""
    if turns % 0.25:
        root = cmath.rect(1, -math.tau * turns)
        return _times(value, (root.real, root.imag))
    return _turned((value[1], value[0] * -1), turns - 0.25) if turns else value


def _butterfly(values: list[Pair]) -> list[Pair]:
    """Write out the arithmetic of a short transform."""
    length, first = len(values), values[0]
    if length == 2:
        return [_plus(first, values[1]), _plus(first, values[1], -1)]
    if factor := next((one for one in (4, 2, 3) if length % one == 0 and one < length), 0):
        parts, count = [_butterfly(values[start::factor]) for start in range(factor)], length // factor
        turned = ([_turned(part[at], at * leg / length) for leg, part in enumerate(parts)] for at in range(count))
        return [value for results in zip(*map(_butterfly, turned), strict=True) for value in results]
    legs, results = range(1, length // 2 + 1), [first] * length
    evens, odds = ([_plus(values[leg], values[-leg], sign) for leg in legs] for sign in (1, -1))
    for at in legs:
        roots = [cmath.rect(1, math.tau * at * leg / length) for leg in legs]
        even, odd = _plus(first, evens[0], roots[0].real), (odds[0][0] * roots[0].imag, odds[0][1] * roots[0].imag)
        for root, one_even, one_odd in zip(roots[1:], evens[1:], odds[1:], strict=True):
            even, odd = _plus(even, one_even, root.real), _plus(odd, one_odd, root.imag)
        results[0] = _plus(results[0], evens[at - 1])
        results[at], results[-at] = (_plus(even, _turned(odd, 0.25), sign) for sign in (1, -1))
    return results


def _emit_pass(builder: Any, radix: int, inverse: bool, line: Any, length: Any, block: Any, twiddles: Any) -> None:
    number, count = length.type, builder.udiv(block, length.type(radix))

    def twiddled(values: list[Pair], own: Any) -> list[Pair]:
        factors = [Emitted.spread(builder, builder.load(builder.gep(own, [number(at)]))) for at in range(2 * radix)]
        return [_times(value, factors[2 * leg : 2 * leg + 2]) if leg else value for leg, value in enumerate(values)]

    blocks = cgutils.for_range_slice(builder, number(0), length, block)
    with blocks as (start, _), cgutils.for_range(builder, count) as loop:
        first, stride = builder.add(start, loop.index), builder.mul(count, number(SAMPLE))
        legs = [builder.gep(line, [builder.mul(first, number(SAMPLE))])]
        legs += [builder.gep(legs[0], [builder.mul(stride, number(leg))]) for leg in range(1, radix)]
        # With Re and Im swapped, the same arithmetic gives the inverse.
        real, imaginary = (number(LANES), number(0)) if inverse else (number(0), number(LANES))
        values = [(Emitted.load(builder, leg, real), Emitted.load(builder, leg, imaginary)) for leg in legs]
        own = builder.gep(twiddles, [builder.mul(loop.index, number(2 * radix))])
        values = _butterfly(twiddled(values, own)) if inverse else twiddled(_butterfly(values), own)
        for leg, value in zip(legs, values, strict=True):
            value[0].store(leg, real)
            value[1].store(leg, imaginary)


@operation
def _any_pass(_: Any, radix: Any, inverse: Any, line: Any, length: Any, block: Any, twiddles: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for own in RADICES:
            chosen = builder.icmp_signed("==", values[0], values[0].type(own))
            with builder.if_then(chosen), builder.if_else(values[1]) as ways:
                for way, backwards in zip(ways, (True, False), strict=True):
                    with way:
                        _emit_pass(builder, own, backwards, *values[2:])

    return types.none(types.intp, types.boolean, line, types.intp, types.intp, twiddles), emit


@kernel
def transform_(line: Any, transform: Transform, inverse: bool) -> None:
    """Neither way is scaled. The short passes run block by block, so that each block is fetched once."""
    passes, twiddles, length = transform.passes, memory_of(transform.twiddles), len(transform.order)
    wide = 0
    while wide < len(passes) and passes[wide, 1] > CACHED_SAMPLES:
        wide += 1
    block = passes[wide, 1] if wide < len(passes) else length
    short = len(passes) - wide
    count = wide + short * (length // block)
    for step in range(count):
        step = count - 1 - step if inverse else step
        start, index = (0, step) if step < wide else ((step - wide) // short * block, wide + (step - wide) % short)
        part, own = past(memory_of(line), start * SAMPLE), past(twiddles, 2 * passes[index, 2])
        _any_pass(passes[index, 0], inverse, part, length if step < wide else block, passes[index, 1], own)
