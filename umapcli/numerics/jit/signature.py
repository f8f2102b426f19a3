"""How a kernel's declared parameters become the flat arguments of its machine code.

A scalar is passed as it is, an array as its address and then its extents, and a record field by field.
"""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

# `int`, `float`, an array alias such as `F32x2`, or a NamedTuple of these.
type Annotation = Any


class Layout(NamedTuple):
    dtype: np.dtype
    ndim: int  # 0 for a scalar


# A scalar or an array, or the fields of a record.
type Parameter = Layout | list["Parameter"]


@functools.cache
def fields_of(owner: object) -> list[Annotation]:
    """The declared types of a kernel's parameters, or of a record's fields."""
    return [annotation for name, annotation in owner.__annotations__.items() if name != "return"]


def is_record(annotation: Annotation) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, tuple)


def layout_of(annotation: Annotation) -> Layout:
    if annotation is int:
        return Layout(np.dtype(np.int64), ndim=0)
    if annotation is float:
        return Layout(np.dtype(np.float32), ndim=0)
    dtype, ndim = annotation.__metadata__
    return Layout(np.dtype(dtype), ndim)


def c_types(annotations: Sequence[Annotation]) -> Iterator[type]:
    for annotation in annotations:
        if is_record(annotation):
            yield from c_types(fields_of(annotation))
        elif annotation is float:
            yield ctypes.c_float
        else:
            yield from [ctypes.c_int64] * (1 + layout_of(annotation).ndim)


@functools.cache
def parameters_of(owner: object) -> list[Parameter]:
    """`fields_of`, worked out once, because a kernel may be called thousands of times a second."""
    return [parameters_of(field) if is_record(field) else layout_of(field) for field in fields_of(owner)]


def flatten(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> list[float]:
    """Machine code takes an address on trust, so this is where a wrong array is stopped."""
    if len(arguments) != len(parameters):
        raise TypeError(f"expected {len(parameters)} arguments, got {len(arguments)}")
    flat: list[float] = []
    for parameter, value in zip(parameters, arguments, strict=True):
        if isinstance(parameter, list):
            flat += flatten(parameter, value)
        elif parameter.ndim == 0:
            flat.append(float(value) if parameter.dtype.kind == "f" else int(value))
        else:
            _check_array(value, parameter)
            flat += (value.ctypes.data, *value.shape)
    return flat


def _check_array(value: object, layout: Layout) -> None:
    if not isinstance(value, np.ndarray):
        found = type(value).__name__
    elif value.dtype != layout.dtype or value.ndim != layout.ndim:
        found = f"{value.dtype} of shape {value.shape}"
    elif not value.flags.c_contiguous:
        found = f"strides of {value.strides}"
    else:
        return
    raise TypeError(f"expected a contiguous {layout.ndim}-dimensional {layout.dtype} array, got {found}")
