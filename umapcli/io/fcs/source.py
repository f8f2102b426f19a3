"""An FCS file as a table of events, whose features are its markers."""

from pathlib import Path

import numpy as np

from umapcli.io.fcs import channels
from umapcli.io.fcs.events import read_data_sets
from umapcli.io.fcs.sample import COMPENSATED, EVENTS, MAX_TRANSFORMED_VALUE, STORED, Sample
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source, offered
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import counted, listed
from umapcli.types import Column


class FcsSource(Source):
    """In a file of several data sets, the matrices are called 1/events, 2/events and so on."""

    format = "FCS"

    def __init__(self, path: Path, select: SelectOptions) -> None:
        super().__init__(path, select)
        self.samples = [Sample(data_set) for data_set in read_data_sets(path)]
        self._model_used_stored = False

    def candidates(self) -> list[MatrixInfo]:
        return [
            MatrixInfo(self._full_name(sample, name), (sample.data_set.n_events, len(sample.markers)), "float32")
            for sample in self.samples
            for name in sample.matrix_names
        ]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        """A marker stays a feature when it is also kept or gated on, so `request.reserved` does not count."""
        self._model_used_stored = (request.selection or "").endswith(STORED)
        sample = self._sample()
        columns = self._features(sample, request)
        matrix_name = self._matrix_name(sample)
        shape = (sample.data_set.n_events, len(columns))
        notes = [sample.describe_selection(columns), *self._describe_compensation(sample, matrix_name)]
        doubts = []
        if matrix_name == COMPENSATED and sample.spillover_fault:
            remedy = f"Pass --use {self._full_name(sample, STORED)} to go without compensation."
            doubts.append(f"{sample.spillover_fault}. {remedy}")
        is_transformed = sample.looks_transformed
        if is_transformed:
            notes.append(f"No value is above {MAX_TRANSFORMED_VALUE}, so they are taken to be transformed already.")
        return MatrixChoice(
            MatrixInfo(self._full_name(sample, matrix_name), shape, "float32"),
            notes=tuple(notes),
            kind="table",
            columns=columns,
            doubts=tuple(doubts),
            usual_cofactor=None if is_transformed else channels.usual_cofactor(sample.data_set),
        )

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        matrix = self._sample().read(choice.columns or [], choice.candidate.name.endswith(COMPENSATED), np.float32)
        return LoadedMatrix(matrix, choice.columns)

    def n_rows(self) -> int:
        return self._sample().data_set.n_events

    def column_names(self) -> list[str]:
        return self.samples[0].names if self.select.use is None else self._sample().names

    def has_column(self, name: str) -> bool:
        return name in self._sample().place_of

    def column(self, name: str) -> Column:
        """Compensated as the features are, but without their arcsinh."""
        from umapcli.columns import arrow

        sample = self._sample()
        dtype = np.float32 if sample.data_set.value_type == "F" else np.float64
        return arrow.from_numpy(sample.read([name], self._matrix_name(sample) == COMPENSATED, dtype)[:, 0])

    def _sample(self) -> Sample:
        if len(self.samples) == 1:
            return self.samples[0]
        numbers = [str(number) for number in range(1, len(self.samples) + 1)]
        number = (self.select.use or "").partition("/")[0]
        if number not in numbers:
            raise self.error(f"holds {len(numbers)} data sets. Pass --use one of: {listed(numbers)}")
        return self.samples[int(number) - 1]

    def _matrix_name(self, sample: Sample) -> str:
        use = self.select.use
        if use and not (use.isdecimal() and len(self.samples) > 1):
            return self.named(use).name.rpartition("/")[2]
        if sample.matrix_names == [EVENTS]:
            return EVENTS
        return STORED if self._model_used_stored or sample.looks_compensated else COMPENSATED

    def _full_name(self, sample: Sample, matrix_name: str) -> str:
        return matrix_name if len(self.samples) == 1 else f"{self.samples.index(sample) + 1}/{matrix_name}"

    def _features(self, sample: Sample, request: MatrixRequest) -> list[str]:
        if self.select.columns:
            patterns = split_names(self.select.columns)
            # A channel may be named by its detector too.
            patterns = [sample.names[sample.place_of[name]] if name in sample.place_of else name for name in patterns]
            return self.matching(patterns, sample.names)
        if request.features:
            self.require_columns(request.features, list(sample.place_of))
            return request.features
        if not sample.markers:
            raise self.error(f"no channel looks like a marker's. Pass --columns from: {offered(sample.names)}")
        return sample.markers

    def _describe_compensation(self, sample: Sample, matrix_name: str) -> list[str]:
        if matrix_name == COMPENSATED and sample.spillover:
            return [f"Compensating {counted(len(sample.spillover.places), 'channel')} by the file's spillover matrix."]
        if matrix_name == STORED and sample.looks_compensated and not (self.select.use or "").endswith(STORED):
            return [
                "The values are compensated already, so the spillover matrix is not applied; "
                f"--use {self._full_name(sample, COMPENSATED)} would apply it."
            ]
        if matrix_name == EVENTS and not channels.is_mass_cytometry(sample.data_set):
            return ["The file has no spillover left to compensate."]
        return []
