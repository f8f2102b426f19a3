"""Provenance records and config files. Reading them needs neither numpy nor numba."""

from umapcli.io.records.config import read_config
from umapcli.io.records.files import mentioning, near, read
from umapcli.io.records.record import IN_MEMORY, Record, beside, place_of

__all__ = ["IN_MEMORY", "Record", "beside", "mentioning", "near", "place_of", "read", "read_config"]
