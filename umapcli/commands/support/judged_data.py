"""The data that `evaluate` judges a layout against. What the user leaves alone comes from the layout's record."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from umapcli.artifacts import Coordinates, Features
from umapcli.commands.support import dataset, joins
from umapcli.commands.support import metric as metric_files
from umapcli.commands.support.coordinates_file import CoordinatesFile, named_like
from umapcli.commands.support.joins import JoinedFile
from umapcli.commands.support.recorded_data import columns_named_by
from umapcli.errors import UsageError, unnamed_code
from umapcli.io import reading
from umapcli.io.coordinates import axes
from umapcli.io.joining.matching import Places
from umapcli.io.selecting.rows import column_title
from umapcli.io.source import MatrixRequest, Source
from umapcli.numerics import storage
from umapcli.options.commands import EvaluateOptions
from umapcli.options.declaring import is_custom_metric, without_folder
from umapcli.options.groups import IMPLIED_PARAMETERS, LOGNORM_OPTIONS, GraphOptions, PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import build, given_values
from umapcli.report import Report
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.prepare import prepare
from umapcli.stages.validate import Intent
from umapcli.types import Matrix

# These change which values are judged, and not only how the file is read.
RESHAPING = {"use", "dims", "columns", "where", "drop_invalid", "feature_type", "unpack_bits", "transpose", "assume"}


class JudgedData(NamedTuple):
    """The matrix and the coordinates have the same rows, in the same order."""

    coordinates: Coordinates
    matrix: Matrix
    metric: MetricSpec
    files: list[JoinedFile]  # the data, and the layout's own
    embedded_columns: list[str]


def read(layout: CoordinatesFile, options: EvaluateOptions, report: Report) -> JudgedData:
    if options.data is None and not axes.is_annotated(layout.source):
        raise UsageError("evaluate needs --data INPUT, the data that the coordinates were made from.")
    metric = _metric(layout, options)
    features, data = _read_features(layout, options, metric.name, report)
    preparation = _preparation(layout, options, features)
    if preparation.integrate:
        features = reading.with_batches(features, data.source, _batches_in(data.source, layout, preparation.integrate))
    matrix = prepare(features, preparation, metric.name, report).matrix

    places, judged = _places_in_matrix(data, features)
    coordinates = layout.coordinates
    own = joins.with_itself(layout)
    if judged is not None:
        if not options.select.takes_subset:
            raise data.source.error(f"some rows of {layout.path} are now outside the recorded selection. Embed again.")
        report.note(f"Judging the {len(judged):,} of {coordinates.rows.count:,} rows that are selected.")
        coordinates = Coordinates(coordinates.values[judged], coordinates.rows.take(judged))
        data = data._replace(places=judged if data.places is None else data.places[judged])
        own = own._replace(places=judged)
    if places is not None:
        matrix = matrix[np.ix_(places, places)] if metric.name == PRECOMPUTED else storage.take_rows(matrix, places)
    if not options.metric:
        origin = "recorded" if "metric" in layout.parameters else "default"
        report.note(f"Judging under the {origin} metric, {metric.name}.")
    embedded = (features.names or [features.selection]) if features.kind == "table" else []
    return JudgedData(coordinates, matrix, metric, files=[data, own], embedded_columns=embedded)


def _batches_in(source: Source, layout: CoordinatesFile, name: str) -> str:
    """The parameters know a `.npy` file only by its name. An h5ad that we made has its values as a column."""
    if source.has_column(column_title(name)):
        return column_title(name)
    recorded = layout.recorded_data and layout.recorded_data.integrate
    return recorded if recorded and without_folder(recorded) == name else name


def _metric(layout: CoordinatesFile, options: EvaluateOptions) -> MetricSpec:
    recorded = layout.parameters.get("metric", GraphOptions().metric)
    if is_custom_metric(recorded) and not options.metric:
        raise unnamed_code(f"The record of {layout.path}", recorded)
    name = options.metric or recorded
    is_the_recorded = name.rpartition("/")[2] == recorded  # a record names a custom metric without its folder
    arguments = options.metric_arg or (_recorded_metric_arguments(layout) if is_the_recorded else None)
    return metric_files.resolve(name, arguments)


def _recorded_metric_arguments(layout: CoordinatesFile) -> list[str] | None:
    for stage in layout.record.chain() if layout.record else []:
        given = stage.with_moved_files(stage.content["environment"].get("options", {}))
        if given.get("metric_arg"):
            return given["metric_arg"]
    return None


def _read_features(
    layout: CoordinatesFile, options: EvaluateOptions, metric: str, report: Report
) -> tuple[Features, JoinedFile]:
    recorded = layout.recorded_data
    source = _open(layout, options)
    is_reshaped = bool(options.select.given & RESHAPING)
    is_as_recorded = recorded is not None and not (is_reshaped or options.metric or options.prepare.given)
    intent = None if is_as_recorded else Intent(metric, _preparation(layout, options, features=None))
    has_ids = layout.coordinates.rows.ids is not None

    has_changed = False
    if recorded and options.data and not is_reshaped:
        features = recorded.read_unchanged(source, report, intent)
        if features and has_ids:
            return features, joins.join(layout, source, has_changed=False, report=report)
        if features:
            return features, joins.join_unchanged(source, features, layout, report)
        has_changed = True
    elif recorded and options.data and not has_ids:
        edited = recorded.open_if_same(options.data, _how_to_read(options))
        has_changed = edited is not None and recorded.read_unchanged(edited, Report()) is None
    if options.data:
        joins.refuse_if_renumbered(layout, options.data, _how_to_read(options))

    request = _request(layout, options, source, metric)
    features = reading.load_features(source, reading.choose(source, request, report), request, report, intent)
    if options.data is None and not source.select.id:
        return features, JoinedFile(source)
    data = joins.join(layout, source, has_changed, report, subset=features.rows.numbers)
    if has_changed:
        report.warn(f"{source.name} differs from the data in the record of {layout.path}; its rows are matched by id.")
    return features, data


def _open(layout: CoordinatesFile, options: EvaluateOptions) -> Source:
    recorded = layout.recorded_data
    given = replace(options.select, keep=None)
    if options.data is None:
        if recorded and recorded.format.startswith(axes.ANNOTATED_FORMATS):
            return recorded.open(layout.path, given)
        return reading.open_source(layout.path, given)  # its X is the matrix as it was selected
    source = recorded.open(options.data, given) if recorded else reading.open_source(options.data, given)
    return named_like(source, layout.coordinates.rows)


def _is_in_new_anndata(layout: CoordinatesFile, options: EvaluateOptions) -> bool:
    """Whether the data is an h5ad that we made of other input. It holds the matrix as it was selected."""
    if options.data or options.select.use or "use" not in layout.parameters:
        return False
    recorded = layout.recorded_data
    return recorded is None or not recorded.format.startswith(axes.ANNOTATED_FORMATS)


def _how_to_read(options: EvaluateOptions) -> SelectOptions:
    """Without the options that select other values, so that the data can be compared with its record."""
    given = given_values(options.select)
    return build(SelectOptions, {name: value for name, value in given.items() if name not in RESHAPING})


def _request(layout: CoordinatesFile, options: EvaluateOptions, source: Source, metric: str) -> MatrixRequest:
    """Columns in another use are no features, unless the record says that they were."""
    request = dataset.request_for(metric, target=None)
    if _is_in_new_anndata(layout, options):
        used = layout.parameters.get("use")
        return request._replace(selection=used if used in [info.name for info in source.candidates()] else "X")
    if layout.recorded_data:
        recorded = layout.recorded_data.request_for(source)
        return request._replace(reserved=recorded.reserved, features=recorded.features, selection=recorded.selection)
    parameters = layout.parameters
    kept = columns_named_by(options.select.keep or parameters.get("keep"), source)
    is_own_file = options.data is not None and options.data.samefile(layout.path)
    own_axes = [layout.axes.matrix, *(layout.axes.columns or [])] if is_own_file else []
    representation = f"{axes.OBSM}{parameters['use_rep']}" if "use_rep" in parameters else None
    return request._replace(
        reserved=(
            options.labels,
            options.prepare.integrate,
            parameters.get("integrate"),
            parameters.get("target"),
            *kept,
            *own_axes,
        ),
        selection=parameters.get("use") or representation,
    )


def _preparation(layout: CoordinatesFile, options: EvaluateOptions, features: Features | None) -> PrepareOptions:
    """The recipe that the layout had, unless the user names another or another matrix is judged."""
    recorded = layout.parameters
    is_other_matrix = features is not None and features.selection != recorded.get("use", features.selection)
    is_other_matrix &= not _is_in_new_anndata(layout, options)
    if "preprocess" not in recorded or "preprocess" in options.prepare.given or is_other_matrix:
        return options.prepare
    method = recorded["preprocess"]
    own_options = {"lognorm": LOGNORM_OPTIONS, "arcsinh": ("cofactor",)}.get(method, ())
    relevant = {
        name: (IMPLIED_PARAMETERS | recorded).get(name) for name in ("preprocess", "pca", "integrate", *own_options)
    }
    return build(PrepareOptions, relevant | given_values(options.prepare))


def _places_in_matrix(data: JoinedFile, features: Features) -> tuple[Places, Places]:
    """Where the layout's rows are among those selected; and which of them are there at all, unless all are."""
    selected = features.rows.numbers
    if selected is None:
        return data.places, None
    n_rows = data.source.n_rows()
    place_of_row = np.full(n_rows, -1)
    place_of_row[selected] = np.arange(len(selected))
    places = place_of_row if data.places is None else place_of_row[data.places]
    is_selected = places >= 0
    return places[is_selected], None if is_selected.all() else np.flatnonzero(is_selected)
