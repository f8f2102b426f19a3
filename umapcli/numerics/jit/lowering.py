"""The LLVM behind `lanes`: one numba type, and for each operation its result type and its instructions."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from umapcli.numerics.jit import lanes

I32, I64 = ir.IntType(32), ir.IntType(64)


class LanesType(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{dtype}x{width}")


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


class Site:
    """One use of an operation: its arguments, and the means to emit instructions for it."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type
        self.lanes = _first_lanes(*self.kinds)

    def get(self, position: int, kind: types.Type | None = None) -> ir.Value:
        """An argument as `kind`, by default the operation's lanes, to which a scalar is broadcast."""
        kind = kind or self.lanes
        value, given = self.values[position], self.kinds[position]
        if isinstance(given, LanesType):
            return value
        if not isinstance(kind, LanesType):
            return self.context.cast(self.builder, value, given, kind)
        empty = ir.Constant(self.context.get_value_type(kind), ir.Undefined)
        first = self.builder.insert_element(empty, self.get(position, kind.dtype), I32(0))
        return self.shuffle(first, first, [0] * kind.width)

    def address(self, kind: types.Type | None = None) -> ir.Value:
        """Of the element that the first two arguments name."""
        data = self.context.make_array(self.kinds[0])(self.context, self.builder, self.values[0]).data
        pointer = self.builder.gep(data, [self.get(1, types.int64)])
        return self.builder.bitcast(pointer, self.context.get_value_type(kind).as_pointer()) if kind else pointer

    def shuffle(self, left: ir.Value, right: ir.Value, picks: Any) -> ir.Value:
        picks = list(picks)
        return self.builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(I32, len(picks)), picks))

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def lanewise(self, name: str) -> ir.Value:
        return self.call(f"llvm.{name}.{_suffix(self.lanes)}", self.values[0].type, self.values[0])

    def leading(self, kind: LanesType) -> ir.Value:
        """The mask of as many lanes as the third argument says."""
        positions = ir.Constant(ir.VectorType(I32, kind.width), list(range(kind.width)))
        return self.builder.icmp_signed("<", positions, self.get(2, LanesType(types.int32, kind.width)))

    def compare(self, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
        return (self.builder.fcmp_ordered if self.floating else self.builder.icmp_signed)(symbol, left, right)

    def pick(self, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.select(self.compare(symbol, left, right), left, right)

    def fold(self, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
        value, width = self.values[0], self.lanes.width
        while width := width // 2:
            halves = (self.shuffle(value, value, range(start, start + width)) for start in (0, width))
            value = combine(*halves)
        return self.builder.extract_element(value, I32(0))

    def arithmetic(self, on_floats: str, on_integers: str) -> Callable[..., ir.Value]:
        return getattr(self.builder, on_floats if self.floating else on_integers)

    @property
    def floating(self) -> bool:
        return isinstance(self.lanes.dtype, types.Float)


def define(function: Any, result: Callable[..., Any], emit: Callable[[Site], Any], *signatures: tuple) -> None:
    """Teach numba `function`. `result` maps the arguments' types to the result's, or to None if they do not fit."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        value = emit(Site(context, builder, signature, values))
        return context.get_dummy_value() if signature.return_type == types.none else value

    type_callable(function)(lambda context: result)
    for signature in signatures or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *signature)(lower)


def _first_lanes(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def _suffix(kind: LanesType) -> str:
    return f"v{kind.width}{'f' if isinstance(kind.dtype, types.Float) else 'i'}{kind.dtype.bitwidth}"


def _sized(dtype: types.Type, width: types.Type) -> LanesType | None:
    return LanesType(dtype, width.literal_value) if isinstance(width, types.IntegerLiteral) else None


def _like(kind: types.Type, dtype: types.Type) -> types.Type:
    return LanesType(dtype, kind.width) if isinstance(kind, LanesType) else dtype


def _binary(left: types.Type, right: types.Type) -> Any:
    return _first_lanes(left, right)


def _comparison(left: types.Type, right: types.Type) -> Any:
    kind = _first_lanes(left, right)
    return kind and _like(kind, types.boolean)


def _define_operators() -> None:
    mixed = (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)
    instructions = {"add": ("fadd", "add"), "sub": ("fsub", "sub"), "mul": ("fmul", "mul"), "truediv": ("fdiv", "")}
    instructions |= {"and_": ("", "and_"), "or_": ("", "or_"), "lshift": ("", "shl"), "rshift": ("", "ashr")}

    def arithmetic(names: tuple[str, str]) -> Callable[[Site], ir.Value]:
        return lambda s: s.arithmetic(*names)(s.get(0), s.get(1))

    def comparison(symbol: str) -> Callable[[Site], ir.Value]:
        return lambda s: s.compare(symbol, s.get(0), s.get(1))

    for name, names in instructions.items():
        for spelling in (name, f"i{name.rstrip('_')}"):
            define(getattr(operator, spelling), _binary, arithmetic(names), *mixed)
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "ne": "!="}.items():
        define(getattr(operator, name), _comparison, comparison(symbol), *mixed)
    define(abs, lambda value: _first_lanes(value), lambda s: s.lanewise("fabs"), (LanesType,))


def _load_some(s: Site) -> ir.Value:
    vector = s.context.get_value_type(s.result)
    arguments = s.address(s.result), I32(4), s.leading(s.result), ir.Constant(vector, None)
    return s.call(f"llvm.masked.load.{_suffix(s.result)}.p0", vector, *arguments)


def _store_some(s: Site) -> ir.Value:
    arguments = s.values[3], s.address(s.lanes), I32(4), s.leading(s.lanes)
    return s.call(f"llvm.masked.store.{_suffix(s.lanes)}.p0", ir.VoidType(), *arguments)


def _pair_products(s: Site) -> ir.Value:
    """Written as the pattern that LLVM turns into one multiply-add instruction."""
    count = 2 * s.lanes.width
    halves = (s.builder.bitcast(value, ir.VectorType(ir.IntType(16), count)) for value in s.values)
    products = s.builder.mul(*(s.builder.sext(half, ir.VectorType(I32, count)) for half in halves))
    return s.builder.add(*(s.shuffle(products, products, range(start, count, 2)) for start in (0, 1)))


def _array(s: Site, data: ir.Value, shape: list[ir.Value]) -> ir.Value:
    strides = [I64(s.result.dtype.bitwidth // 8)]
    for extent in shape[:0:-1]:
        strides.insert(0, s.builder.mul(strides[0], extent))
    array = s.context.make_array(s.result)(s.context, s.builder)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def _scratch(s: Site) -> ir.Value:
    count = s.get(0, types.int64)
    data = s.builder.alloca(s.context.get_value_type(s.result.dtype), count)
    data.align = 64
    return _array(s, data, [count])


def _prefetch(s: Site) -> ir.Value:
    return s.call("llvm.prefetch.p0", ir.VoidType(), s.address(types.uint8), I32(0), I32(3), I32(1))


def _swap_if(s: Site) -> ir.Value:
    expected, new = (s.get(position, s.kinds[0].dtype) for position in (2, 3))
    return s.builder.extract_value(s.builder.cmpxchg(s.address(), expected, new, "monotonic"), 1)


def _define_memory() -> None:
    define(
        lanes.load, lambda a, at, width: _sized(a.dtype, width), lambda s: s.builder.load(s.address(s.result), align=4)
    )
    define(lanes.load_some, lambda a, at, count, width: _sized(a.dtype, width), _load_some)
    define(lanes.store, lambda a, at, v: types.none, lambda s: s.builder.store(s.values[2], s.address(s.lanes), 4))
    define(lanes.store_some, lambda a, at, count, v: types.none, _store_some)
    define(lanes.element, lambda a, at: a.dtype, lambda s: s.builder.load(s.address()))
    define(lanes.put, lambda a, at, v: types.none, lambda s: s.builder.store(s.get(2, s.kinds[0].dtype), s.address()))
    define(lanes.scratch, lambda count, kind: types.Array(kind.instance_type, 1, "C"), _scratch)
    define(
        lanes.view,
        lambda pointer, shape: types.Array(pointer.dtype, len(shape), "C"),
        lambda s: _array(s, s.values[0], cgutils.unpack_tuple(s.builder, s.values[1])),
    )
    define(lanes.prefetch, lambda a, at: types.none, _prefetch)
    define(lanes.swap_if, lambda a, at, expected, new: types.boolean, _swap_if)
    define(
        lanes.fetch_add,
        lambda a, at, amount: a.dtype,
        lambda s: s.builder.atomic_rmw("add", s.address(), s.get(2, s.result), "monotonic"),
    )


def _define_arithmetic() -> None:
    define(
        lanes.splat,
        lambda v, width: _sized(types.float32 if isinstance(v, types.Float) else types.unliteral(v), width),
        lambda s: s.get(0, s.result),
    )
    define(
        lanes.shifted, _binary, lambda s: s.shuffle(s.get(0), s.get(1), range(s.lanes.width - 1, 2 * s.lanes.width - 1))
    )
    define(
        lanes.where,
        lambda mask, left, right: _first_lanes(left, right) or _like(mask, types.float32),
        lambda s: s.builder.select(s.values[0], s.get(1, s.result), s.get(2, s.result)),
    )
    define(lanes.least, _binary, lambda s: s.pick("<", s.get(0), s.get(1)))
    define(lanes.greatest, _binary, lambda s: s.pick(">", s.get(0), s.get(1)))
    define(lanes.sqrt, lambda v: v, lambda s: s.lanewise("sqrt"))
    define(lanes.popcount, lambda v: v, lambda s: s.lanewise("ctpop"))
    define(lanes.pair_products, lambda left, right: _like(left, types.int32), _pair_products)
    define(lanes.total, lambda v: v.dtype, lambda s: s.fold(s.arithmetic("fadd", "add")))
    define(lanes.largest, lambda v: v.dtype, lambda s: s.fold(lambda left, right: s.pick(">", left, right)))
    define(
        lanes.bitmask,
        lambda mask: types.int64,
        lambda s: s.builder.zext(s.builder.bitcast(s.values[0], ir.IntType(s.lanes.width)), I64),
    )
    define(lanes.lowest_bit, lambda v: v, lambda s: s.call("llvm.cttz.i64", I64, s.values[0], ir.IntType(1)(1)))


def _define_conversion(function: Any, dtype: types.Type, instruction: str) -> None:
    def emit(s: Site) -> ir.Value:
        return getattr(s.builder, instruction)(s.values[0], s.context.get_value_type(s.result))

    define(function, lambda v: _like(v, dtype), emit)


_define_operators()
_define_memory()
_define_arithmetic()
_define_conversion(lanes.as_int, types.int32, "bitcast")
_define_conversion(lanes.as_float, types.float32, "bitcast")
_define_conversion(lanes.to_int, types.int32, "fptosi")
_define_conversion(lanes.to_float, types.float32, "sitofp")
