"""The LLVM instructions behind each operation of `lanes`. Importing this module teaches them to numba."""

# Each result rule settles what its emitter is given, which type hints cannot say.
# mypy: disable-error-code="attr-defined, arg-type"

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from umapcli.numerics.jit import lanes
from umapcli.numerics.jit.callsite import INT32, INT64, CallSite, LanesType, Operand, implements

# Lanes may start at any element of an array.
ELEMENT_ALIGNMENT = 4
CACHE_LINE = 64
MIXED_OPERANDS = ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType))


class Instructions(NamedTuple):
    """The names of an operator's instructions. None where it is not defined."""

    on_floats: str | None = None
    on_integers: str | None = None

    def for_lanes(self, operands: LanesType) -> str | None:
        return self.on_floats if operands.is_float else self.on_integers


ARITHMETIC = {
    (operator.add, operator.iadd): Instructions(on_floats="fadd", on_integers="add"),
    (operator.sub, operator.isub): Instructions(on_floats="fsub", on_integers="sub"),
    (operator.mul, operator.imul): Instructions(on_floats="fmul", on_integers="mul"),
    (operator.truediv, operator.itruediv): Instructions(on_floats="fdiv"),
    (operator.and_, operator.iand): Instructions(on_integers="and_"),
    (operator.or_, operator.ior): Instructions(on_integers="or_"),
    (operator.lshift, operator.ilshift): Instructions(on_integers="shl"),
    (operator.rshift, operator.irshift): Instructions(on_integers="ashr"),
}
COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


# Result types


def _common_lanes(left: types.Type, right: types.Type) -> LanesType | None:
    """The type of the lanes among two operands. Lanes of two different types do not mix."""
    found = {operand for operand in (left, right) if isinstance(operand, LanesType)}
    return found.pop() if len(found) == 1 else None


def _lanes_of(dtype: types.Type, width: types.Type) -> LanesType | None:
    """The width must be known when the kernel is compiled."""
    return LanesType(dtype, width.literal_value) if isinstance(width, types.IntegerLiteral) else None


def _with_dtype(shaped_like: types.Type, dtype: types.Type) -> types.Type:
    return LanesType(dtype, shaped_like.width) if isinstance(shaped_like, LanesType) else dtype


def _mask_type(left: types.Type, right: types.Type) -> LanesType | None:
    common = _common_lanes(left, right)
    return LanesType(types.boolean, common.width) if common else None


def _float_lanes(value: types.Type) -> LanesType | None:
    return value if isinstance(value, LanesType) and value.is_float else None


def _splat_type(value: types.Type, width: types.Type) -> LanesType | None:
    dtype = types.float32 if isinstance(value, types.Float) else types.unliteral(value)
    return _lanes_of(dtype, width)


def _selection_type(mask: types.Type, if_true: types.Type, if_false: types.Type) -> types.Type:
    return _common_lanes(if_true, if_false) or _with_dtype(mask, types.float32)


def _stored_type(array: types.Array, value: LanesType) -> types.Type | None:
    """Lanes of another size than the elements would overrun what the offsets suggest."""
    return types.none if value.dtype.bitwidth == array.dtype.bitwidth else None


# Memory


@implements(lanes.load, lambda array, offset, width: _lanes_of(array.dtype, width))
def _load(site: CallSite, array: Operand, offset: Operand, width: Operand) -> ir.Value:
    site.check_bounds(array, offset, INT64(site.result_type.width))
    return site.builder.load(site.address(array, offset, site.result_type), align=ELEMENT_ALIGNMENT)


@implements(lanes.store, lambda array, offset, value: _stored_type(array, value))
def _store(site: CallSite, array: Operand, offset: Operand, stored: Operand) -> None:
    site.check_bounds(array, offset, INT64(stored.type.width))
    site.builder.store(stored.value, site.address(array, offset, stored.type), align=ELEMENT_ALIGNMENT)


@implements(lanes.load_some, lambda array, offset, count, width: _lanes_of(array.dtype, width))
def _load_some(site: CallSite, array: Operand, offset: Operand, count: Operand, width: Operand) -> ir.Value:
    loaded = site.result_type
    address = site.address(array, offset, loaded)
    zeros = ir.Constant(site.llvm_type(loaded), None)
    result = cgutils.alloca_once_value(site.builder, zeros)
    with _whole_or_tail(site, array, offset, count, loaded.width) as (whole, tail):
        with whole:
            site.builder.store(site.builder.load(address, align=ELEMENT_ALIGNMENT), result)
        with tail:
            mask = _leading_lanes(site, count, loaded.width)
            name = f"masked.load.{loaded.llvm_suffix}.p0"
            site.builder.store(site.intrinsic(name, zeros.type, address, INT32(ELEMENT_ALIGNMENT), mask, zeros), result)
    return site.builder.load(result)


@implements(lanes.store_some, lambda array, offset, count, value: _stored_type(array, value))
def _store_some(site: CallSite, array: Operand, offset: Operand, count: Operand, stored: Operand) -> None:
    address = site.address(array, offset, stored.type)
    with _whole_or_tail(site, array, offset, count, stored.type.width) as (whole, tail):
        with whole:
            site.builder.store(stored.value, address, align=ELEMENT_ALIGNMENT)
        with tail:
            mask = _leading_lanes(site, count, stored.type.width)
            name = f"masked.store.{stored.type.llvm_suffix}.p0"
            site.intrinsic(name, ir.VoidType(), stored.value, address, INT32(ELEMENT_ALIGNMENT), mask)


def _whole_or_tail(
    site: CallSite, array: Operand, offset: Operand, count: Operand, width: int
) -> AbstractContextManager:
    """A branch, so that only the tail of a run is masked: on ARM a mask costs a test for each lane."""
    n_wanted = site.cast(count, types.int64)
    site.check_bounds(array, offset, site.intrinsic("smin.i64", INT64, n_wanted, INT64(width)))
    return site.builder.if_else(site.builder.icmp_signed(">=", n_wanted, INT64(width)))


def _leading_lanes(site: CallSite, count: Operand, width: int) -> ir.Value:
    positions = ir.Constant(ir.VectorType(INT32, width), list(range(width)))
    return site.builder.icmp_signed("<", positions, site.cast(count, LanesType(types.int32, width)))


def _element_address(site: CallSite, array: Operand, offset: Operand) -> ir.Value:
    site.check_bounds(array, offset, INT64(1))
    return site.address(array, offset, array.type.dtype)


@implements(lanes.element, lambda array, offset: array.dtype)
def _element(site: CallSite, array: Operand, offset: Operand) -> ir.Value:
    return site.builder.load(_element_address(site, array, offset))


@implements(lanes.put, lambda array, offset, value: types.none)
def _put(site: CallSite, array: Operand, offset: Operand, value: Operand) -> None:
    site.builder.store(site.cast(value, array.type.dtype), _element_address(site, array, offset))


@implements(lanes.fetch_add, lambda array, offset, amount: array.dtype)
def _fetch_add(site: CallSite, array: Operand, offset: Operand, amount: Operand) -> ir.Value:
    address = _element_address(site, array, offset)
    return site.builder.atomic_rmw("add", address, site.cast(amount, array.type.dtype), "acq_rel")


@implements(lanes.publish, lambda array, offset, value: types.none)
def _publish(site: CallSite, array: Operand, offset: Operand, value: Operand) -> None:
    dtype = array.type.dtype
    site.builder.store_atomic(
        site.cast(value, dtype), _element_address(site, array, offset), "release", dtype.bitwidth // 8
    )


@implements(lanes.observe, lambda array, offset: array.dtype)
def _observe(site: CallSite, array: Operand, offset: Operand) -> ir.Value:
    return site.builder.load_atomic(_element_address(site, array, offset), "acquire", array.type.dtype.bitwidth // 8)


@implements(lanes.swap_if, lambda array, offset, expected, new: types.boolean)
def _swap_if(site: CallSite, array: Operand, offset: Operand, expected: Operand, new: Operand) -> ir.Value:
    dtype = array.type.dtype
    address = _element_address(site, array, offset)
    values = (site.cast(expected, dtype), site.cast(new, dtype))
    old_and_success = site.builder.cmpxchg(address, *values, "acq_rel", "acquire")
    return site.builder.extract_value(old_and_success, 1)


@implements(lanes.prefetch, lambda array, offset: types.none)
def _prefetch(site: CallSite, array: Operand, offset: Operand) -> None:
    """A prefetch cannot fault, so it may point anywhere."""
    for_reading = INT32(0)
    into_every_cache = INT32(3)
    as_data = INT32(1)
    address = site.address(array, offset, types.uint8)
    site.intrinsic("prefetch.p0", ir.VoidType(), address, for_reading, into_every_cache, as_data)


@implements(lanes.call, lambda address: types.none)
def _call(site: CallSite, address: Operand) -> None:
    site.builder.call(site.builder.inttoptr(address.value, ir.FunctionType(INT32, []).as_pointer()), [])


@implements(lanes.scratch, lambda count, dtype: types.Array(dtype.instance_type, 1, "C"))
def _scratch(site: CallSite, count: Operand, dtype: Operand) -> ir.Value:
    length = site.cast(count, types.int64)
    data = site.builder.alloca(site.llvm_type(site.result_type.dtype), length)
    data.align = CACHE_LINE
    return site.array_over(data, [length], site.result_type)


# Lane by lane


def _arithmetic(site: CallSite, left: Operand, right: Operand, instructions: Instructions) -> ir.Value:
    instruction = getattr(site.builder, str(instructions.for_lanes(site.result_type)))
    return instruction(site.cast(left, site.result_type), site.cast(right, site.result_type))


def _compare(site: CallSite, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """As in numpy, NaN is unequal to everything, and fails every other comparison."""
    if isinstance(left.type.element, ir.IntType):
        return site.builder.icmp_signed(symbol, left, right)
    if symbol == "!=":
        return site.builder.fcmp_unordered(symbol, left, right)
    return site.builder.fcmp_ordered(symbol, left, right)


def _comparison(site: CallSite, left: Operand, right: Operand, symbol: str) -> ir.Value:
    common = _common_lanes(left.type, right.type)
    return _compare(site, symbol, site.cast(left, common), site.cast(right, common))


def _pick(site: CallSite, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """`left` where the comparison holds. So a NaN on either side gives `right`, as x86's minimum and maximum do."""
    return site.builder.select(_compare(site, symbol, left, right), left, right)


@implements(lanes.least, _common_lanes)
def _least(site: CallSite, left: Operand, right: Operand) -> ir.Value:
    return _pick(site, "<", site.cast(left, site.result_type), site.cast(right, site.result_type))


@implements(lanes.greatest, _common_lanes)
def _greatest(site: CallSite, left: Operand, right: Operand) -> ir.Value:
    return _pick(site, ">", site.cast(left, site.result_type), site.cast(right, site.result_type))


@implements(lanes.where, _selection_type)
def _where(site: CallSite, mask: Operand, if_true: Operand, if_false: Operand) -> ir.Value:
    return site.builder.select(mask.value, site.cast(if_true, site.result_type), site.cast(if_false, site.result_type))


@implements(lanes.splat, _splat_type)
def _splat(site: CallSite, scalar: Operand, width: Operand) -> ir.Value:
    return site.cast(scalar, site.result_type)


def _scalar_suffix(scalar: types.Type) -> str:
    return f"{'f' if isinstance(scalar, types.Float) else 'i'}{scalar.bitwidth}"


def _unary_intrinsic(site: CallSite, operand: Operand, name: str) -> ir.Value:
    suffix = operand.type.llvm_suffix if isinstance(operand.type, LanesType) else _scalar_suffix(operand.type)
    return site.intrinsic(f"{name}.{suffix}", operand.value.type, operand.value)


def _conversion(site: CallSite, operand: Operand, instruction: str) -> ir.Value:
    return getattr(site.builder, instruction)(operand.value, site.llvm_type(site.result_type))


# Across lanes


@implements(lanes.shifted, _common_lanes)
def _shifted(site: CallSite, before: Operand, current: Operand) -> ir.Value:
    common = site.result_type
    picks = range(common.width - 1, 2 * common.width - 1)
    return site.shuffle(site.cast(before, common), site.cast(current, common), picks)


@implements(lanes.joined, lambda left, right: LanesType(left.dtype, 2 * left.width) if left == right else None)
def _joined(site: CallSite, left: Operand, right: Operand) -> ir.Value:
    return site.shuffle(left.value, right.value, range(site.result_type.width))


def _alternate(site: CallSite, left: Operand, right: Operand, parity: int) -> ir.Value:
    """One instruction on x86 and on ARM, because no lane leaves its 128 bits."""
    width = left.type.width
    picks = [side + four + lane + parity for four in range(0, width, 4) for side in (0, width) for lane in (0, 2)]
    return site.shuffle(left.value, right.value, picks)


def _fold(site: CallSite, operand: Operand, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    """Combine the lower half of the lanes with the upper half, until one lane is left."""
    value = operand.value
    while value.type.count > 1:
        half = value.type.count // 2
        lower = site.shuffle(value, value, range(half))
        upper = site.shuffle(value, value, range(half, 2 * half))
        value = combine(lower, upper)
    return site.builder.extract_element(value, INT32(0))


def _folded_type(value: LanesType) -> types.Type | None:
    """Halving would drop lanes unless the width is a power of two."""
    return value.dtype if value.width.bit_count() == 1 else None


@implements(lanes.total, _folded_type)
def _total(site: CallSite, operand: Operand) -> ir.Value:
    return _fold(site, operand, site.builder.fadd if operand.type.is_float else site.builder.add)


@implements(lanes.largest, _folded_type)
def _largest(site: CallSite, operand: Operand) -> ir.Value:
    return _fold(site, operand, partial(_pick, site, ">"))


@implements(lanes.bitmask, lambda mask: types.int64)
def _bitmask(site: CallSite, mask: Operand) -> ir.Value:
    return site.builder.zext(site.builder.bitcast(mask.value, ir.IntType(mask.type.width)), INT64)


@implements(lanes.lowest_bit, lambda bits: types.int64)
def _lowest_bit(site: CallSite, bits: Operand) -> ir.Value:
    is_never_zero = ir.IntType(1)(1)
    return site.intrinsic("cttz.i64", INT64, site.cast(bits, types.int64), is_never_zero)


# Families of operations that differ only in their instruction


def _define_arithmetic(operation: Callable, instructions: Instructions) -> None:
    def result_type(left: types.Type, right: types.Type) -> LanesType | None:
        common = _common_lanes(left, right)
        return common if common and instructions.for_lanes(common) else None

    implements(operation, result_type, MIXED_OPERANDS)(partial(_arithmetic, instructions=instructions))


def _define_conversion(operation: Callable, dtype: types.Type, instruction: str) -> None:
    implements(operation, lambda value: _with_dtype(value, dtype))(partial(_conversion, instruction=instruction))


def _define_families() -> None:
    for spellings, instructions in ARITHMETIC.items():
        for operation in spellings:
            _define_arithmetic(operation, instructions)
    for comparison, symbol in COMPARISONS.items():
        implements(comparison, _mask_type, MIXED_OPERANDS)(partial(_comparison, symbol=symbol))
    implements(lanes.evens, _common_lanes)(partial(_alternate, parity=0))
    implements(lanes.odds, _common_lanes)(partial(_alternate, parity=1))
    implements(abs, _float_lanes, [(LanesType,)])(partial(_unary_intrinsic, name="fabs"))
    implements(lanes.sqrt, lambda value: value if value == types.float32 else _float_lanes(value))(
        partial(_unary_intrinsic, name="sqrt")
    )
    implements(lanes.popcount, lambda value: value)(partial(_unary_intrinsic, name="ctpop"))
    _define_conversion(lanes.as_int, types.int32, "bitcast")
    _define_conversion(lanes.as_float, types.float32, "bitcast")
    _define_conversion(lanes.as_double, types.float64, "bitcast")
    _define_conversion(lanes.as_long, types.int64, "bitcast")
    _define_conversion(lanes.to_int, types.int32, "fptosi")
    _define_conversion(lanes.to_float, types.float32, "sitofp")


_define_families()
