"""One data set of an FCS file as it is embedded: its channels named and sorted, and its compensation."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.io.fcs import channels, spillover
from umapcli.io.fcs.events import INTEGER, DataSet
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.report import counted, listed

# The matrices of a data set: the first two if it has a spillover matrix, and else the third.
COMPENSATED = "compensated"
STORED = "stored"
EVENTS = "events"
EXAMINED_EVENTS = 10_000
# arcsinh and logicle give less than this, and any instrument's linear scale gives more.
MAX_TRANSFORMED_VALUE = 16
MAX_LISTED_CHANNELS = 20


class Sample:
    def __init__(self, data_set: DataSet) -> None:
        self.data_set = data_set
        self.roles = channels.roles_of(data_set)
        self.names = channels.names_of(data_set.channels, self.roles)
        self.markers = [name for name, role in zip(self.names, self.roles, strict=True) if role == channels.MARKER]
        self.place_of = {channel.detector: place for place, channel in enumerate(data_set.channels)}
        self.place_of |= {name: place for place, name in enumerate(self.names)}
        self.spillover = None
        self.spillover_fault = None
        try:
            self.spillover = spillover.read(data_set)
        except DataError as fault:
            self.spillover_fault = str(fault)
        self.matrix_names = [COMPENSATED, STORED] if self.spillover or self.spillover_fault else [EVENTS]

    def read(self, names: list[str], compensate: bool, dtype: type) -> NDArray:
        places = [self.place_of[name] for name in names]
        spilled = self.spillover.places if compensate and self.spillover else []
        columns = [column for column, place in enumerate(places) if place in spilled]
        matrix = storage.allocate((self.data_set.n_events, len(places)), dtype)

        def fill(events: slice) -> None:
            with np.errstate(over="ignore"):  # infinities are reported with their row
                if len(columns) < len(places):
                    matrix[events] = self.data_set.values(events, places)
                if columns and self.spillover:
                    compensated = self.spillover.compensated(self.data_set.values(events, spilled))
                    matrix[events, columns] = compensated[:, [spilled.index(places[column]) for column in columns]]

        storage.each_row_block(fill, self.data_set.event_bytes, matrix)
        return matrix

    def describe_selection(self, columns: list[str]) -> str:
        embedded = set(columns)
        left_out: dict[str, list[str]] = {}
        for name, role in zip(self.names, self.roles, strict=True):
            if name not in embedded:
                left_out.setdefault("not chosen" if role == channels.MARKER else role, []).append(name)
        groups = [f"{listed(names, MAX_LISTED_CHANNELS)} ({role})" for role, names in left_out.items()]
        used = f"Using {counted(len(columns), 'channel')}: {listed(columns)}."
        return (
            f"{used} Not embedded, but open to --keep, --where and --columns: {'; '.join(groups)}." if groups else used
        )

    @cached_property
    def looks_compensated(self) -> bool:
        """Transformed values can no longer be compensated, which is done before."""
        if self.spillover is None:
            return False
        return self.looks_transformed or spillover.is_already_undone(self.spillover, self._some(self.spillover.places))

    @cached_property
    def looks_transformed(self) -> bool:
        if not self.markers or self.data_set.value_type == INTEGER:
            return False
        values = self._some([self.place_of[name] for name in self.markers])
        return bool(values.size) and not (values > MAX_TRANSFORMED_VALUE).any()

    def _some(self, places: list[int]) -> NDArray[np.float64]:
        return self.data_set.values(evenly_spaced(self.data_set.n_events, EXAMINED_EVENTS), places)
