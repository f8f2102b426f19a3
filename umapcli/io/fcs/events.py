"""One data set of an FCS file. flowio reads its keywords; its events are mapped, since flowio would copy them twice."""

import math
import mmap
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flowio import FlowData
from flowio.exceptions import FlowIOException
from numpy.typing import NDArray

from umapcli.columns.names import is_acquisition_time
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.elementary import LN2

BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">", "1,2,3,4,5,6,7,8": "<", "8,7,6,5,4,3,2,1": ">"}
FLOAT_BYTES = {"F": 4, "D": 8}
INTEGER = "I"
MAX_INTEGER_BITS = 64
MAX_DATA_SETS = 4096
# The header ends with the first and last bytes of the events, and those of the analysis.
HEADER_BYTES = 58
OFFSET_BYTES = 8
OFFSET_FIELDS = range(26, HEADER_BYTES, OFFSET_BYTES)
EXPORT_AGAIN = "Export it as FCS 3.1 with floating-point values."
LOG2_OF_10 = 3.321928094887362
# These give float64's precision for exponents up to ln(2) / 2.
TAYLOR_TERMS = 14


class Channel(NamedTuple):
    detector: str  # $PnN
    label: str  # $PnS, usually the marker; may be empty
    first_byte: int  # within an event
    n_bytes: int
    n_levels: float  # $PnR
    decades: float  # of a logarithmic amplifier, or 0
    value_at_zero: float  # of a logarithmic amplifier
    gain: float


class DataSet:
    def __init__(self, path: Path, offset: int) -> None:
        parsed = _parse_keywords(path, offset)
        self.keywords: dict[str, str] = {name: value.strip() for name, value in parsed.text.items()}
        self.n_events: int = parsed.event_count
        self.value_type = self.keywords["datatype"].upper()
        self._refuse_unsupported()
        self.byte_order = BYTE_ORDERS[self.keywords["byteord"].replace(" ", "")]
        self.channels = self._describe_channels(parsed)
        event_bytes = sum(channel.n_bytes for channel in self.channels)
        start = offset + self._start_of_events(parsed.header, self.n_events * event_bytes)
        if start + self.n_events * event_bytes > path.stat().st_size:
            raise ValueError(f"it is too short for {self.n_events:,} events")
        with path.open("rb") as file:
            self.event_bytes = storage.map_file(file, start, (self.n_events, event_bytes), np.dtype("u1"), False)

    def values(self, events: slice | NDArray, places: list[int]) -> NDArray[np.float64]:
        """(events, channels), on the instrument's linear scale."""
        block = self.event_bytes[events]
        channels = [self.channels[place] for place in places]
        if self.value_type == INTEGER:
            values = np.column_stack([self._integers(block, channel) for channel in channels])
        else:
            floats = block.view(f"{self.byte_order}f{FLOAT_BYTES[self.value_type]}")
            with np.errstate(invalid="ignore"):  # a signalling NaN is refused later, as any other
                values = floats.take(places, axis=1).astype(np.float64)
        for column, channel in enumerate(channels):
            if channel.decades:
                exponents = channel.decades * values[:, column] / channel.n_levels
                values[:, column] = channel.value_at_zero * _power_of_ten(exponents)
            elif channel.gain != 1:
                values[:, column] /= channel.gain
        return values

    def _integers(self, block: NDArray[np.uint8], channel: Channel) -> NDArray[np.float64]:
        """Of any width. Bits beyond the channel's range are the instrument's own flags."""
        stored = block[:, channel.first_byte : channel.first_byte + channel.n_bytes]
        padded = np.zeros((len(block), 8), np.uint8)
        padded[:, : channel.n_bytes] = stored if self.byte_order == "<" else stored[:, ::-1]
        n_bits = min((math.ceil(channel.n_levels) - 1).bit_length() or MAX_INTEGER_BITS, MAX_INTEGER_BITS)
        return (padded.view("<u8")[:, 0] & np.uint64(2**n_bits - 1)).astype(np.float64)

    def _refuse_unsupported(self) -> None:
        if self.n_events < 0:
            raise ValueError(f"it declares {self.n_events} events")
        if self.keywords.get("mode", "L").upper() != "L":
            raise DataError(f"holds histograms, not a list of events. {EXPORT_AGAIN}")
        if self.value_type not in (*FLOAT_BYTES, INTEGER):
            raise DataError(f"values of $DATATYPE {self.value_type!r} are not read. {EXPORT_AGAIN}")
        if self.keywords["byteord"].replace(" ", "") not in BYTE_ORDERS:
            raise DataError(f"the byte order {self.keywords['byteord']!r} is not read. {EXPORT_AGAIN}")

    def _describe_channels(self, parsed: FlowData) -> list[Channel]:
        channels = []
        first_byte = 0
        for number in range(1, parsed.channel_count + 1):
            channels.append(self._describe_channel(number, parsed.channels[number], first_byte))
            first_byte += channels[-1].n_bytes
        if not channels:
            raise ValueError("it declares no channel")
        return channels

    def _describe_channel(self, number: int, parsed: dict, first_byte: int) -> Channel:
        n_bits = int(self.keywords[f"p{number}b"]) if self.value_type == INTEGER else 8 * FLOAT_BYTES[self.value_type]
        own_type = self.keywords.get(f"p{number}datatype", self.value_type).upper()
        if n_bits % 8 or not 0 < n_bits <= MAX_INTEGER_BITS or own_type != self.value_type:
            raise DataError(f"channel {number}, with {n_bits} bits of type {own_type}, is not read. {EXPORT_AGAIN}")
        decades, value_at_zero = parsed["pne"]
        gain = parsed["png"] or 1.0
        if is_acquisition_time(parsed["pnn"]):  # its unit is $TIMESTEP seconds, whatever its gain says
            gain = 1 / (float(self.keywords.get("timestep") or 1) or 1)
        return Channel(
            detector=parsed["pnn"].strip(),
            label=parsed["pns"].strip(),
            first_byte=first_byte,
            n_bytes=n_bits // 8,
            n_levels=parsed["pnr"],
            # By the standard, floats are linear whatever $PnE says.
            decades=decades if self.value_type == INTEGER and decades > 0 and parsed["pnr"] > 0 else 0.0,
            value_at_zero=value_at_zero,
            gain=gain,
        )

    def _start_of_events(self, header: dict[str, int], n_bytes: int) -> int:
        """The header and the keywords each give a span. Some instruments get one wrong, or its end by a byte."""
        spans = [(header["data_start"], header["data_stop"])]
        if self.keywords.get("begindata") and self.keywords.get("enddata"):
            spans.insert(0, (int(self.keywords["begindata"]), int(self.keywords["enddata"])))
        roomy = [(last + 1 - first, first) for first, last in spans if first > 0 and last + 1 - first >= n_bytes - 1]
        if n_bytes and not roomy:
            raise ValueError(f"its data segment is too short for {self.n_events:,} events")
        return min(roomy, key=lambda span: abs(span[0] - n_bytes))[1] if n_bytes else 0


def read_data_sets(path: Path) -> list[DataSet]:
    """Most files have one. Each says how far ahead the next one starts."""
    data_sets: list[DataSet] = []
    offset = 0
    while len(data_sets) < MAX_DATA_SETS:
        data_sets.append(DataSet(path, offset))
        step = int(data_sets[-1].keywords.get("nextdata") or 0)
        if step <= 0:
            return data_sets
        offset += step
    raise DataError(f"holds more than the limit of {MAX_DATA_SETS:,} data sets. Export one file for each.")


def _parse_keywords(path: Path, offset: int) -> FlowData:
    """Through a mapping, which unlike a file allocates nothing for a declared size that it does not have."""
    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(HEADER_BYTES)
        # Large files may leave offsets blank that the standard wants as 0, which is then put in a private copy.
        blanks = [start for start in OFFSET_FIELDS if header[start : start + OFFSET_BYTES].isspace()]
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY if blanks else mmap.ACCESS_READ)
    with mapping:
        for start in blanks:
            mapping[offset + start] = ord("0")
        try:
            return FlowData(mapping, ignore_offset_discrepancy=True, only_text=True, nextdata_offset=offset)
        except (FlowIOException, re.error) as error:
            raise ValueError(str(error)) from error


def _power_of_ten(exponents: NDArray[np.float64]) -> NDArray[np.float64]:
    """From plain arithmetic, since the last bits of numpy's differ between CPUs."""
    binary = np.clip(exponents * LOG2_OF_10, -1000, 1000)
    whole = np.rint(binary)
    rest = (binary - whole) * LN2
    series = np.ones_like(rest)
    for term in range(TAYLOR_TERMS, 0, -1):
        series = 1 + series * rest / term
    return np.ldexp(series, whole.astype(np.int32))
