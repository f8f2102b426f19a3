"""How a kernel's declared parameters become the flat arguments of its machine code.

A scalar is passed as it is, an array as its address and then its extents, and a record field by field.
"""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# `int`, `float`, an array alias such as `F32x2`, or a NamedTuple of these.
Annotation: TypeAlias = Any


class Layout(NamedTuple):
    dtype: np.dtype
    ndim: int  # 0 for a scalar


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


def flatten(annotations: Sequence[Annotation], arguments: Sequence[Any]) -> list[float]:
    """Machine code takes an address on trust, so this is where a wrong array is stopped."""
    if len(arguments) != len(annotations):
        raise TypeError(f"expected {len(annotations)} arguments, got {len(arguments)}")
    flat: list[float] = []
    for annotation, value in zip(annotations, arguments, strict=True):
        if annotation is int or annotation is float:
            flat.append(annotation(value))
        elif is_record(annotation):
            flat += flatten(fields_of(annotation), value)
        else:
            _check_array(value, layout_of(annotation))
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
