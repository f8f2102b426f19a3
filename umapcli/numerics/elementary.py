"""Logarithms, powers and hashes from plain arithmetic: libm's and numpy's last bits differ between machines."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.jit import F32, helper, kernel
from umapcli.numerics.jit.lanes import (
    Lanes,
    as_float,
    as_int,
    greatest,
    largest,
    least,
    load_some,
    splat,
    store_some,
    to_float,
    to_int,
)

# Lanes in most kernels: one AVX-512 register of float32.
WIDTH = 16
LN2 = 0.6931471805599453
# Adding this to a float32 rounds it to an integer, which then sits in the low bits.
ROUNDER = 1.5 * 2**23
SQRT_HALF_BITS = 0x3F3504F3  # of the float32 nearest to sqrt(1/2)
MANTISSA_BITS = 23
# The bits of 1, less what the bits of a float fall short of its logarithm by on average.
CRUDE_ONE_BITS = (127 - 0.0573) * 2**MANTISSA_BITS
# Powers of two within this range stay normal float32 values when multiplied by a mantissa.
MAX_EXPONENT = 125
VALUES_PER_TASK = 1 << 18


@helper
def split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """(e, m) with x = 2**e * m, and m between sqrt(1/2) and sqrt(2)."""
    exponent = (as_int(x) - SQRT_HALF_BITS) >> MANTISSA_BITS
    return to_float(exponent), as_float(as_int(x) - (exponent << MANTISSA_BITS))


@helper
def _times_power_of_two(mantissa: Lanes, rounded: Lanes) -> Lanes:
    """`rounded` is the exponent plus ROUNDER. Shifting drops the ROUNDER, and lands on the float's exponent bits."""
    return as_float(as_int(mantissa) + (as_int(rounded) << MANTISSA_BITS))


@helper
def log2(x: Lanes) -> Lanes:
    """To float32 precision, by the series of atanh. Zero gives about -127."""
    exponent, mantissa = split_exponent(x)
    z = (mantissa - 1) / (mantissa + 1)
    z2 = z * z
    return exponent + z * (2 / LN2) * (1 + z2 * (1 / 3 + z2 * (1 / 5 + z2 * (1 / 7 + z2 * (1 / 9)))))


@helper
def exp2(x: Lanes) -> Lanes:
    """To float32 precision, by Taylor's series. Saturates at 2**-125 and 2**125."""
    x = least(greatest(x, -MAX_EXPONENT), MAX_EXPONENT)
    rounded = x + ROUNDER
    t = (x - (rounded - ROUNDER)) * LN2
    mantissa = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    return _times_power_of_two(mantissa, rounded)


@helper
def rough_log2(x: Lanes) -> Lanes:
    """Within 0.0007, from a minimax polynomial."""
    whole, mantissa = split_exponent(x)
    t = mantissa - 1
    return whole + t * (1.4451522 + t * (-0.7540813 + t * 0.4450693))


@helper
def rough_exp2(x: Lanes) -> Lanes:
    """Within 0.02%, from a minimax polynomial. The result must lie within float32's normal range."""
    rounded = x + ROUNDER
    t = x - (rounded - ROUNDER)
    mantissa = 1 + t * (0.6932829 + t * (0.2422110 + t * 0.0550089))
    return _times_power_of_two(mantissa, rounded)


@helper
def rough_power(x: Lanes, exponent: float) -> Lanes:
    """Within 0.1%, for an exponent up to 2."""
    return rough_exp2(exponent * rough_log2(x))


@helper
def crude_power(x: Lanes, exponent: float, factor_bits: float) -> Lanes:
    """factor * x**exponent within 10%, for an exponent up to 2. A float's bits are nearly linear in its logarithm."""
    return as_float(to_int(to_float(as_int(x)) * exponent + factor_bits))


@helper
def bits_of_factor(factor: float, exponent: float) -> Lanes:
    """For `crude_power`."""
    logarithm = largest(rough_log2(splat(factor, WIDTH)))
    return np.float32(logarithm * 2**MANTISSA_BITS + (1 - exponent) * CRUDE_ONE_BITS)


@helper
def mix(value: int) -> int:
    """Scramble an integer's 64 bits (the finaliser of SplitMix64), keeping 63 so that the result is not negative."""
    z = np.uint64(value)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def _log(values: F32, out: F32, first: int, last: int) -> None:
    for at in range(first, last, WIDTH):
        logarithms = log2(load_some(values, at, last - at, WIDTH)) * LN2
        store_some(out, at, last - at, logarithms)


@kernel
def _exp(values: F32, out: F32, first: int, last: int) -> None:
    for at in range(first, last, WIDTH):
        store_some(out, at, last - at, exp2(load_some(values, at, last - at, WIDTH) * (1 / LN2)))


def log(values: NDArray) -> NDArray[np.float32]:
    """The natural logarithm, with the same bits on every machine."""
    return _of_each(_log.over, values)


def exp(values: NDArray) -> NDArray[np.float32]:
    """With the same bits on every machine."""
    return _of_each(_exp.over, values)


def _of_each(run: Callable[..., object], values: NDArray) -> NDArray[np.float32]:
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    out = np.empty_like(flat)
    run(len(flat), flat, out, grain=VALUES_PER_TASK)
    return out.reshape(np.shape(values))
