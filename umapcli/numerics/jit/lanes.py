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
joined = _operation("(lanes, lanes) -> the first's, then the second's")
evens = _operation("(lanes, lanes) -> from each four lanes: the first's 0 and 2, then the second's")
odds = _operation("(lanes, lanes) -> from each four lanes: the first's 1 and 3, then the second's")
shifted = _operation("(before, lanes) -> the last lane of `before`, then all but the last of `lanes`")

where = _operation("(mask, if_true, if_false)")
least = _operation("(lanes, other) -> the smaller, lane by lane")
greatest = _operation("(lanes, other) -> the larger, lane by lane")
sqrt = _operation("(float32 lanes or scalar) -> correctly rounded square roots")
popcount = _operation("(integer lanes or scalar) -> the number of set bits in each")

low_bytes = _operation("(int32 lanes) -> a quarter as many, each holding the low bytes of four")
add_byte_products = _operation("(tally, lanes, lanes) -> the tally, plus each lane's four products of bytes below 128")
tallied = _operation("(tally) -> int32 lanes whose high 16 bits are its sums, modulo 2^16. A tally starts as zeros")

as_int = _operation("(float32 lanes or scalar) -> the same bits as int32")
as_float = _operation("(int32 lanes or scalar) -> the same bits as float32")
as_double = _operation("(int64 lanes) -> the same bits as float64")
as_long = _operation("(float64 lanes) -> the same bits as int64")
to_int = _operation("(float32 lanes) -> int32, truncated")
to_float = _operation("(int32 lanes) -> float32")

total = _operation("(lanes) -> their sum, added pairwise in a fixed order")
largest = _operation("(lanes) -> their maximum")
bitmask = _operation("(mask) -> an integer whose bit i is lane i")
lowest_bit = _operation("(integer) -> the position of its lowest set bit")

scratch = _operation("(count, dtype) -> an uninitialised array on the stack; call it outside loops")
prefetch = _operation("(array, offset): start loading that cache line")

# A thread that reads what one of these wrote, with one of them, also sees all that its writer did before.
fetch_add = _operation("(array, offset, amount) -> the element before adding to it atomically")
swap_if = _operation("(array, offset, expected, new) -> whether the element was `expected`, and so was replaced")
publish = _operation("(array, offset, value): set one element")
observe = _operation("(array, offset) -> one element, read afresh each time")
call = _operation("(address): call the C function there, which takes no arguments")
