"""safetensors files. The library checks the file; the values are then mapped, since it would copy them."""

import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from umapcli.io.arrays.named import NamedArraysSource
from umapcli.io.arrays.npy import ArrayInfo
from umapcli.numerics import storage
from umapcli.options.reading import SelectOptions

# numpy has no bfloat16, which is the upper half of a float32.
BFLOAT16 = "BF16"
TYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I8": "i1",
    "U16": "<u2",
    "I16": "<i2",
    "U32": "<u4",
    "I32": "<i4",
    "U64": "<u8",
    "I64": "<i8",
    "F16": "<f2",
    BFLOAT16: "<f4",
    "F32": "<f4",
    "F64": "<f8",
}
LENGTH_FIELD_BYTES = 8


class SafetensorsSource(NamedArraysSource):
    format = "safetensors"
    remedy_if_no_matrix = "Complex numbers and floats of under 16 bits are not read; save them as float32."

    def __init__(self, path: Path, select: SelectOptions) -> None:
        super().__init__(path, select)
        try:
            with safe_open(path, framework="numpy") as checked:
                names = checked.keys()
        except SafetensorError as error:
            raise ValueError(str(error)) from error
        with path.open("rb") as file:
            header_bytes = int.from_bytes(file.read(LENGTH_FIELD_BYTES), "little")
            self.header = json.loads(file.read(header_bytes))
            self.values = storage.map_file(
                file, file.tell(), (path.stat().st_size - file.tell(),), np.dtype("u1"), False
            )
        self.arrays = {name: self._describe(name) for name in names}

    def read(self, name: str) -> NDArray:
        info = self.arrays[name]
        start, stop = self.header[name]["data_offsets"]
        stored = self.values[start:stop]
        if self.header[name]["dtype"] != BFLOAT16:
            return stored.view(info.dtype).reshape(info.shape)
        halves = stored.view("<u2").reshape(info.shape[0], math.prod(info.shape[1:]))
        return storage.map_rows(_widen_bfloat16, halves).reshape(info.shape)

    def _describe(self, name: str) -> ArrayInfo:
        """A type that is not read is described as raw bytes."""
        entry = self.header[name]
        return ArrayInfo(shape=tuple(entry["shape"]), dtype=np.dtype(TYPES.get(entry["dtype"], "V")))


def _widen_bfloat16(halves: NDArray[np.uint16]) -> NDArray[np.float32]:
    return (halves.astype(np.uint32) << 16).view(np.float32)
