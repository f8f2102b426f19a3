"""What a column's name says of it."""

import re

# Time, TIME, Time (s), Time-A, acquisition_time, Event Time, timestamp; but not embryo_time or retention_time.
ACQUISITION_TIME = re.compile(
    r"(acq(uisition)?[ _.-]?|event[ _.-]?)?time([ _.-]?stamp|[ _.-]?[lm]sw|-[ahw])?( ?[(\[](m?s|sec)[)\]])?|hdr-t",
    re.IGNORECASE,
)


def is_acquisition_time(name: str) -> bool:
    """Whether the column tells when an instrument saw each row, which says nothing of the row itself."""
    return ACQUISITION_TIME.fullmatch(name.strip()) is not None
