"""Lanes: fixed-width SIMD values for kernels. These are declarations; `lowering` gives their instructions.

Operators and `abs` act lane by lane, and a scalar operand takes the lanes' type. The width is part of the source,
not of the CPU: LLVM splits wide lanes over narrow registers, so every machine does the same arithmetic.
An offset counts elements from the start of the array, whatever its shape. Only checked mode tests it.
"""

from collections.abc import Callable
from typing import Any

# Lanes exist only in compiled code, where numba checks their types.
Lanes = Any


def _operation(summary: str) -> Callable[..., Lanes]:
    def only_in_kernels(*arguments: object) -> Lanes:
        raise TypeError(f"only kernels can call this operation: {summary}")

    return only_in_kernels


load = _operation("(array, offset, width) -> consecutive elements")
load_some = _operation("(array, offset, count, width) -> the first `count` of them, then zeros")
store = _operation("(array, offset, lanes)")
store_some = _operation("(array, offset, count, lanes): store the first `count` lanes")
splat = _operation("(scalar, width) -> the scalar in every lane; floats become float32")
element = _operation("(array, offset) -> one element")
put = _operation("(array, offset, value): set one element")
shifted = _operation("(before, lanes) -> the last lane of `before`, then all but the last of `lanes`")

where = _operation("(mask, if_true, if_false)")
least = _operation("(lanes, other) -> the smaller, lane by lane")
greatest = _operation("(lanes, other) -> the larger, lane by lane")
sqrt = _operation("(lanes) -> correctly rounded square roots")
popcount = _operation("(lanes) -> the number of set bits in each")
pair_products = _operation("(lanes, lanes) -> lo * lo + hi * hi, reading each 32-bit lane as two int16")

as_int = _operation("(float32 lanes or scalar) -> the same bits as int32")
as_float = _operation("(int32 lanes or scalar) -> the same bits as float32")
to_int = _operation("(float32 lanes) -> int32, truncated")
to_float = _operation("(int32 lanes) -> float32")

total = _operation("(lanes) -> their sum, added pairwise in a fixed order")
largest = _operation("(lanes) -> their maximum")
bitmask = _operation("(mask) -> an integer whose bit i is lane i")
lowest_bit = _operation("(integer) -> the position of its lowest set bit")

scratch = _operation("(count, dtype) -> an uninitialised array on the stack; call it outside loops")
prefetch = _operation("(array, offset): start loading that cache line")
fetch_add = _operation("(array, offset, amount) -> the element before adding to it atomically")
swap_if = _operation("(array, offset, expected, new) -> whether the element was `expected`, and so was replaced")
