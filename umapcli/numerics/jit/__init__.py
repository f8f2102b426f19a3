"""Kernels: Python functions that numba compiles once, and that later runs load without importing numba.

`kernel` marks an entry point and `helper` a function that kernels call. A kernel takes scalars, C-contiguous
arrays (declared with the aliases below) and named tuples of those. It allocates nothing, returns nothing, raises
nothing and runs without the GIL. docs/kernels.md explains how to write one.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.jit.declarations import KERNELS
from umapcli.numerics.jit.kernels import Kernel, helper, kernel, variants

__all__ = ["KERNELS", "Kernel", "helper", "kernel", "variants"]

F32 = Annotated[NDArray[np.float32], "float32", 1]
F32x2 = Annotated[NDArray[np.float32], "float32", 2]
F64 = Annotated[NDArray[np.float64], "float64", 1]
F64x2 = Annotated[NDArray[np.float64], "float64", 2]
I32 = Annotated[NDArray[np.int32], "int32", 1]
I32x2 = Annotated[NDArray[np.int32], "int32", 2]
I64 = Annotated[NDArray[np.int64], "int64", 1]
I64x2 = Annotated[NDArray[np.int64], "int64", 2]
