"""The instructions behind the operations of `lanes` on bytes. Each CPU has its own, and all give the same sums."""

# mypy: disable-error-code="attr-defined, arg-type"

from collections.abc import Callable

from llvmlite import ir
from numba import types

from umapcli.numerics.jit import lanes
from umapcli.numerics.jit.callsite import INT32, CallSite, LanesType, Operand, implements
from umapcli.numerics.jit.target import cpu

INT8 = ir.IntType(8)
INT16 = ir.IntType(16)
BYTES_PER_LANE = 4
# Instructions that add four products of bytes to each 32-bit lane: the feature, the name, and the lanes in a register.
DOT_PRODUCTS = (
    ("avx512vnni", "x86.avx512.vpdpbusd.512", 16),
    ("avxvnni", "x86.avx512.vpdpbusd.256", 8),
    ("dotprod", "aarch64.neon.udot.v4i32.v16i8", 4),
)
AVX2_LANES = 8


def _dot_product() -> tuple[str, int] | None:
    return next(((name, width) for feature, name, width in DOT_PRODUCTS if cpu().has(feature)), None)


def _viewed(site: CallSite, value: ir.Value, element: ir.IntType) -> ir.Value:
    n_bits = value.type.count * value.type.element.width
    return site.builder.bitcast(value, ir.VectorType(element, n_bits // element.width))


def _by_registers(site: CallSite, width: int, function: Callable[..., ir.Value], *values: ir.Value) -> ir.Value:
    """Call on each register's worth of lanes, and join the results."""
    runs = [range(start, start + width) for start in range(0, values[0].type.count, width)]
    parts = [function(*(site.shuffle(value, value, run) for value in values)) for run in runs]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [site.shuffle(left, right, range(2 * left.type.count)) for left, right in pairs]
    return parts[0]


@implements(lanes.low_bytes, lambda value: LanesType(types.int32, value.width // BYTES_PER_LANE))
def _low_bytes(site: CallSite, operand: Operand) -> ir.Value:
    return _viewed(site, site.builder.trunc(operand.value, ir.VectorType(INT8, operand.type.width)), INT32)


@implements(lanes.add_byte_products, lambda tally, left, right: tally)
def _add_byte_products(site: CallSite, tally: Operand, left: Operand, right: Operand) -> ir.Value:
    """Without a dot product, each half of a lane keeps a sum of its own, and may wrap around."""
    builder = site.builder

    def add_to_halves(sums: ir.Value, ours: ir.Value, theirs: ir.Value) -> ir.Value:
        halves = _viewed(site, sums, INT16)
        if cpu().has("avx2"):
            factors = (_viewed(site, ours, INT8), _viewed(site, theirs, INT8))
            products = site.intrinsic("x86.avx2.pmadd.ub.sw", halves.type, *factors)
        else:
            products = _pairs_of_products(site, _viewed(site, ours, INT16), _viewed(site, theirs, INT16))
        return _viewed(site, builder.add(halves, products), INT32)

    values = (tally.value, left.value, right.value)
    if not (dot_product := _dot_product()):
        return _by_registers(site, AVX2_LANES, add_to_halves, *values)
    name, width = dot_product

    def add_to_lanes(sums: ir.Value, ours: ir.Value, theirs: ir.Value) -> ir.Value:
        return site.intrinsic(name, sums.type, sums, _viewed(site, ours, INT8), _viewed(site, theirs, INT8))

    return _by_registers(site, width, add_to_lanes, *values)


def _pairs_of_products(site: CallSite, left: ir.Value, right: ir.Value) -> ir.Value:
    builder = site.builder
    low_byte = ir.Constant(left.type, 0xFF)
    one_byte = ir.Constant(left.type, INT8.width)
    of_low_bytes = builder.mul(builder.and_(left, low_byte), builder.and_(right, low_byte))
    of_high_bytes = builder.mul(builder.lshr(left, one_byte), builder.lshr(right, one_byte))
    return builder.add(of_low_bytes, of_high_bytes)


@implements(lanes.tallied, lambda tally: tally)
def _tallied(site: CallSite, tally: Operand) -> ir.Value:
    low_half = site.builder.shl(tally.value, ir.Constant(tally.value.type, INT16.width))
    return low_half if _dot_product() else site.builder.add(tally.value, low_half)
