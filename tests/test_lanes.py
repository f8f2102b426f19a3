"""Every lane operation and operator, against numpy."""

import operator

import numpy as np
import pytest

from umapcli.numerics import parallel
from umapcli.numerics.jit import F32, I32, I64, F32x2, I32x2, I64x2, Kernel, helper, kernel, lanes
from umapcli.numerics.jit.lanes import load, store

WIDTH = 16
SPECIAL_FLOATS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45]


def floats(seed):
    return np.random.default_rng(seed).normal(scale=100, size=WIDTH).astype(np.float32)


def integers(seed, dtype=np.int32):
    extremes = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(extremes.min, extremes.max, WIDTH, dtype)


def assert_same_bits(found, expected):
    """But for NaN, whose sign and payload mean nothing."""
    expected = np.asarray(expected, found.dtype)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.fixture(params=["ordinary", "special"])
def float_pair(request):
    left = floats(0)
    right = floats(1)
    right[-2:] = left[-2:]
    if request.param == "special":
        left[:6] = SPECIAL_FLOATS
        right[3:9] = SPECIAL_FLOATS
    with np.errstate(all="ignore"):
        yield left, right


@helper
def store_row(out, row, values):
    store(out, row * WIDTH, values)


@kernel
def float_arithmetic(left: F32, right: F32, out: F32x2):
    x = load(left, 0, WIDTH)
    y = load(right, 0, WIDTH)
    store_row(out, 0, x + y)
    store_row(out, 1, x - y)
    store_row(out, 2, x * y)
    store_row(out, 3, x / y)
    store_row(out, 4, x * 0.1 + y)
    store_row(out, 5, 3 - x)
    store_row(out, 6, abs(x))
    store_row(out, 7, lanes.sqrt(x))
    store_row(out, 8, lanes.least(x, y))
    store_row(out, 9, lanes.greatest(x, y))
    store_row(out, 10, lanes.greatest(x, 1))
    store_row(out, 11, lanes.where(x < y, x, 7))
    store_row(out, 12, lanes.where(x < y, 1, 2))
    x += y
    x *= y
    x -= 2
    x /= y
    store_row(out, 13, x)


def test_arithmetic_on_floats_rounds_every_step_to_float32(float_pair):
    x, y = float_pair
    out = np.empty((14, WIDTH), np.float32)
    float_arithmetic(x, y, out)
    expected = [
        x + y,
        x - y,
        x * y,
        x / y,
        x * np.float32(0.1) + y,
        3 - x,
        np.abs(x),
        np.sqrt(x),
        np.where(x < y, x, y),
        np.where(x > y, x, y),
        np.where(x > 1, x, 1),
        np.where(x < y, x, 7),
        np.where(x < y, 1, 2),
        ((x + y) * y - 2) / y,
    ]
    assert_same_bits(out, expected)


def integer_arithmetic(array_type, table_type):
    def arithmetic(left: array_type, right: array_type, out: table_type):
        x = load(left, 0, WIDTH)
        y = load(right, 0, WIDTH)
        store_row(out, 0, x + y)
        store_row(out, 1, x - y)
        store_row(out, 2, x * y)
        store_row(out, 3, x & y)
        store_row(out, 4, 5 | y)
        store_row(out, 5, x << 3)
        store_row(out, 6, x >> (y & 15))
        store_row(out, 7, lanes.least(x, y))
        store_row(out, 8, lanes.greatest(x, y))
        store_row(out, 9, lanes.popcount(x))
        store_row(out, 10, lanes.shifted(x, y))
        x |= 9
        x <<= 2
        x &= y
        x >>= 1
        store_row(out, 11, x)

    return Kernel(arithmetic)


@pytest.mark.parametrize(("dtype", "declared"), [(np.int32, (I32, I32x2)), (np.int64, (I64, I64x2))])
def test_arithmetic_on_integers_is_signed_and_wraps(dtype, declared):
    x = integers(0, dtype)
    y = integers(1, dtype)
    out = np.empty((12, WIDTH), dtype)
    integer_arithmetic(*declared)(x, y, out)
    expected = [
        x + y,
        x - y,
        x * y,
        x & y,
        5 | y,
        x << 3,
        x >> (y & 15),
        np.minimum(x, y),
        np.maximum(x, y),
        np.bitwise_count(x.view(f"u{x.itemsize}")),
        np.append(x[-1], y[:-1]),
        (((x | 9) << 2) & y) >> 1,
    ]
    assert_same_bits(out, expected)


def comparisons(array_type):
    def compare(left: array_type, right: array_type, out: I64):
        x = load(left, 0, WIDTH)
        y = load(right, 0, WIDTH)
        out[0] = lanes.bitmask(x < y)
        out[1] = lanes.bitmask(x <= y)
        out[2] = lanes.bitmask(x > y)
        out[3] = lanes.bitmask(x >= y)
        out[4] = lanes.bitmask(x == y)
        out[5] = lanes.bitmask(x != y)
        out[6] = lanes.bitmask((x > 0) & (y > 0))
        out[7] = lanes.bitmask((x > 0) | (y > 0))

    return Kernel(compare)


def assert_masks_are_numpys(compare, x, y):
    out = np.empty(8, np.int64)
    compare(x, y, out)
    operators = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
    masks = [*(comparison(x, y) for comparison in operators), (x > 0) & (y > 0), (x > 0) | (y > 0)]
    np.testing.assert_array_equal(out, np.array(masks) @ (1 << np.arange(WIDTH)))


def test_comparisons_of_floats(float_pair):
    assert_masks_are_numpys(comparisons(F32), *float_pair)


def test_comparisons_of_integers():
    x = integers(0)
    y = np.append(x[:3], integers(1)[3:])
    assert_masks_are_numpys(comparisons(I32), x, y)


@kernel
def convert(reals: F32, wholes: I32, as_reals: F32x2, as_wholes: I32x2):
    x = load(reals, 0, WIDTH)
    n = load(wholes, 0, WIDTH)
    store_row(as_reals, 0, lanes.to_float(n))
    store_row(as_reals, 1, lanes.as_float(n))
    store_row(as_reals, 2, lanes.splat(0.1, WIDTH))
    store_row(as_reals, 3, lanes.splat(lanes.as_float(wholes[1]), WIDTH))
    store_row(as_wholes, 0, lanes.to_int(x))
    store_row(as_wholes, 1, lanes.as_int(x))
    store_row(as_wholes, 2, lanes.splat(lanes.as_int(reals[1]), WIDTH))


def test_conversions():
    x = floats(0)
    n = integers(0)
    as_reals = np.empty((4, WIDTH), np.float32)
    as_wholes = np.empty((3, WIDTH), np.int32)
    convert(x, n, as_reals, as_wholes)
    ones = np.ones(WIDTH, np.int8)
    assert_same_bits(as_reals, [n.astype(np.float32), n.view(np.float32), ones * 0.1, ones * n.view(np.float32)[1]])
    bits = x.view(np.int32)
    assert_same_bits(as_wholes, [np.trunc(x), bits, ones * bits[1]])


N_BYTES = 4 * WIDTH


@kernel
def multiply_bytes(values: I32x2, out: I32):
    tally = lanes.splat(np.int32(0), WIDTH)
    for row in range(0, len(values), 2):
        left = lanes.low_bytes(load(values, row * N_BYTES, N_BYTES))
        right = lanes.low_bytes(load(values, (row + 1) * N_BYTES, N_BYTES))
        tally = lanes.add_byte_products(tally, left, right)
    store(out, 0, lanes.tallied(tally))


@pytest.mark.parametrize("lowest", [0, 127])
def test_products_of_bytes_wrap_around_and_never_saturate(lowest):
    values = np.random.default_rng(0).integers(lowest, 128, size=(200, N_BYTES), dtype=np.int32)
    out = np.empty(WIDTH, np.int32)
    multiply_bytes(values + (5 << 8), out)
    expected = (values[::2] * values[1::2]).sum(axis=0).reshape(WIDTH, 4).sum(axis=1)
    assert np.array_equal(out >> 16 & 0xFFFF, expected & 0xFFFF)


@kernel
def reduce_lanes(reals: F32, wholes: I32, of_reals: F32, of_wholes: I64):
    of_reals[0] = lanes.total(load(reals, 0, WIDTH))
    of_reals[1] = lanes.largest(load(reals, 0, WIDTH))
    of_wholes[0] = lanes.total(load(wholes, 0, WIDTH))
    of_wholes[1] = lanes.largest(load(wholes, 0, WIDTH))
    of_wholes[2] = lanes.lowest_bit(np.int64(wholes[0]) << 33)


@pytest.mark.parametrize("seed", range(5))
def test_reductions_add_halves_in_a_fixed_order(seed):
    x = floats(seed)
    n = integers(seed)
    n[0] = 3 << seed
    of_reals = np.empty(2, np.float32)
    of_wholes = np.empty(3, np.int64)
    reduce_lanes(x, n, of_reals, of_wholes)
    halved = x
    while len(halved) > 1:
        halved = np.add(*np.split(halved, 2))
    assert_same_bits(of_reals, [halved[0], x.max()])
    assert_same_bits(of_wholes, [n.sum(dtype=np.int32), n.max(), 33 + seed])


@kernel
def copy_some(source: F32, count: int, loaded: F32, stored: F32):
    store(loaded, 0, lanes.load_some(source, 1, count, WIDTH))
    lanes.store_some(stored, 1, count, load(source, 1, WIDTH))


@pytest.mark.parametrize("count", [-3, 0, 1, WIDTH - 1, WIDTH, WIDTH + 5])
def test_masked_lanes_load_as_zero_and_are_not_stored(count):
    source = np.arange(1, 2 * WIDTH, dtype=np.float32)
    loaded = np.full(WIDTH, -1, np.float32)
    stored = np.full_like(source, -1)
    copy_some(source, count, loaded, stored)
    n_active = np.clip(count, 0, WIDTH)
    assert_same_bits(loaded, np.pad(source[1 : 1 + n_active], (0, WIDTH - n_active)))
    assert_same_bits(stored, [-1, *source[1 : 1 + n_active], *[-1] * (len(source) - 1 - n_active)])


@kernel
def reverse(table: F32x2, out: I32x2):
    count = table.size
    spare = lanes.scratch(count, np.float32)
    for at in range(count):
        lanes.prefetch(table, at + (1 << 40))
        spare[count - 1 - at] = lanes.element(table, at)
    for at in range(len(spare)):
        lanes.put(out, at, spare[at])


def test_offsets_count_elements_whatever_the_shape():
    table = np.arange(12, dtype=np.float32).reshape(3, 4)
    out = np.empty((2, 6), np.int32)
    reverse(table, out)
    assert_same_bits(out.ravel(), table.ravel()[::-1])


@kernel
def take_tickets(counter: I64, tickets: I64, owners: I32, wins: I32, first: int, last: int):
    for at in range(first, last):
        tickets[at] = lanes.fetch_add(counter, 0, 2)
        wins[at] = lanes.swap_if(owners, at % len(owners), -1, at)


def test_atomic_operations_lose_nothing_between_threads():
    count = 200_000
    counter = np.zeros(1, np.int64)
    tickets = np.empty(count, np.int64)
    owners = np.full(1000, -1, np.int32)
    wins = np.empty(count, np.int32)
    parallel.each_block(lambda part: take_tickets(counter, tickets, owners, wins, part.start, part.stop), count, 50_000)
    np.testing.assert_array_equal(np.sort(tickets), 2 * np.arange(count))
    np.testing.assert_array_equal(np.flatnonzero(wins), np.sort(owners))


def test_operations_cannot_be_called_from_python():
    with pytest.raises(TypeError, match="only kernels"):
        lanes.total(floats(0))
