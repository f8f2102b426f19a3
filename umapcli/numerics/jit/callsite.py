"""What `lowering` is written in: numba's type for lanes, and the means to teach numba an operation on them."""

# numba's type hints leave out most attributes of its internals.
# mypy: disable-error-code=attr-defined

from collections.abc import Callable, Iterable
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
ANY_ARGUMENTS = (types.VarArg(types.Any),)


class LanesType(types.Type):
    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"{dtype}x{width}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def llvm_suffix(self) -> str:
        """As in `llvm.sqrt.v16f32`."""
        letter = "f" if self.is_float else "i"
        return f"v{self.width}{letter}{self.dtype.bitwidth}"


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes_type: LanesType) -> None:
        element = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element, lanes_type.width))


class Operand(NamedTuple):
    value: ir.Value
    type: types.Type


class CallSite:
    """One use of an operation: where its instructions go, and the type that they must produce."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, result_type: types.Type) -> None:
        self.context = context
        self.builder = builder
        self.result_type = result_type

    def llvm_type(self, numba_type: types.Type) -> ir.Type:
        return self.context.get_value_type(numba_type)

    def cast(self, operand: Operand, wanted: types.Type) -> ir.Value:
        """A scalar is converted, and repeated if lanes are wanted. Lanes stay as they are."""
        if isinstance(operand.type, LanesType):
            return operand.value
        if not isinstance(wanted, LanesType):
            return self.context.cast(self.builder, operand.value, operand.type, wanted)
        undefined = ir.Constant(self.llvm_type(wanted), ir.Undefined)
        in_first_lane = self.builder.insert_element(undefined, self.cast(operand, wanted.dtype), INT32(0))
        return self.shuffle(in_first_lane, in_first_lane, [0] * wanted.width)

    def shuffle(self, left: ir.Value, right: ir.Value, picks: Iterable[int]) -> ir.Value:
        """`picks` number the lanes of `left`, and then those of `right`."""
        positions = list(picks)
        return self.builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INT32, len(positions)), positions))

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def address(self, array: Operand, offset: Operand, pointee: types.Type) -> ir.Value:
        element = self.builder.gep(self._fields(array).data, [self.cast(offset, types.int64)])
        return self.builder.bitcast(element, self.llvm_type(pointee).as_pointer())

    def check_bounds(self, array: Operand, offset: Operand, count: ir.Value) -> None:
        """In checked mode, fail unless the array has `count` elements from `offset` on, or none are asked for."""
        if not self.context.enable_boundscheck:
            return
        builder = self.builder
        start = self.cast(offset, types.int64)
        last_start = builder.sub(self._fields(array).nitems, count)
        is_outside = builder.or_(builder.icmp_signed("<", start, INT64(0)), builder.icmp_signed(">", start, last_start))
        with builder.if_then(builder.and_(is_outside, builder.icmp_signed(">", count, INT64(0))), likely=False):
            self.context.call_conv.return_user_exc(builder, IndexError)

    def array_over(self, data: ir.Value, shape: list[ir.Value], array_type: types.Array) -> ir.Value:
        """A C-contiguous array over memory that it does not own."""
        item_size = INT64(array_type.dtype.bitwidth // 8)
        strides = [item_size]
        for extent in reversed(shape[1:]):
            strides.insert(0, self.builder.mul(strides[0], extent))
        array = self.context.make_array(array_type)(self.context, self.builder)
        populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
        return array._getvalue()

    def _fields(self, array: Operand) -> cgutils.Structure:
        return self.context.make_array(array.type)(self.context, self.builder, array.value)


# From the arguments' types to the result's type, or to None if they do not fit.
type ResultRule = Callable[..., types.Type | None]
# From a `CallSite` and an `Operand` for each argument to the result.
type Emitter = Callable[..., ir.Value | None]


def implements(
    operation: Callable, result: ResultRule, accepted: Iterable[tuple] = (ANY_ARGUMENTS,)
) -> Callable[[Emitter], Emitter]:
    """An operation that numba knows already, such as `+`, must list the argument types that are `accepted` here."""

    def register(emit: Emitter) -> Emitter:
        def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list) -> ir.Value:
            site = CallSite(context, builder, signature.return_type)
            value = emit(site, *map(Operand, values, signature.args, strict=True))
            return context.get_dummy_value() if value is None else value

        type_callable(operation)(lambda context: result)
        for argument_types in accepted:
            lower_builtin(operation, *argument_types)(lower)
        return emit

    return register
