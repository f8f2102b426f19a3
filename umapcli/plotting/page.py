"""One self-contained HTML file, drawn with WebGL by plotly.js."""

import html
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import plotly.io
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.plotting import colours
from umapcli.plotting.picture import Colouring, Picture, drawable, shortened
from umapcli.report import Report
from umapcli.types import JsonDict

# Beyond this many points browsers become sluggish, and the file too large to send.
MAX_POINTS = 200_000
MAX_TEXT_LENGTH = 120
AXES = "xyz"
# A marker's size is this many pixels over the root of the number of points, within two limits.
MARKER_SCALE = 400
MIN_MARKER_PIXELS = 2
MAX_MARKER_PIXELS = 8

# plotly.js has a button that uploads the chart, hover text included, and a logo that links to its makers.
CONFIG = {"scrollZoom": True, "showSendToCloud": False, "plotlyServerURL": "", "displaylogo": False}
# The browser itself then refuses any request. WebGL drawing compiles code, and saving an image goes through a blob.
SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:; "
    "form-action 'none'; base-uri 'none'"
)
TEMPLATE = """\
<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
</head>
<body>
{chart}
</body>
</html>
"""


class Layer(NamedTuple):
    """Points that are drawn together: one of plotly's traces."""

    places: NDArray  # among the rows that are shown
    marker: JsonDict
    legend: JsonDict


def write_page(path: Path, picture: Picture, report: Report) -> None:
    points = _two_or_three_axes(picture.coordinates.values, report)
    shown = np.sort(np.random.default_rng(0).permutation(len(points))[:MAX_POINTS])
    heading = picture.title or ""
    if len(shown) < len(points):
        heading = f"{heading} A random sample of {len(shown):,} of {len(points):,} rows".strip()
        report.warn(f"The page shows a random sample of {len(shown):,} of the {len(points):,} rows. A PNG shows all.")
    hover_texts = _hover_texts(picture, shown)
    shown_points = points[shown]
    traces = [_trace(layer, shown_points, hover_texts) for layer in _layers(picture.colouring, points, shown)]
    chart = plotly.io.to_html(
        {"data": traces, "layout": _layout(picture, heading)},
        CONFIG,
        include_plotlyjs=True,
        full_html=False,
        validate=False,
        div_id="layout",
        default_height="96vh",
    )
    path.write_text(TEMPLATE.format(policy=SECURITY_POLICY, chart=chart), "utf-8")


def _two_or_three_axes(values: NDArray[np.float32], report: Report) -> NDArray[np.float32]:
    n_dimensions = values.shape[1]
    if n_dimensions == 1:
        return np.column_stack([values, np.zeros_like(values)])
    if n_dimensions > len(AXES):
        report.note(f"Drawing the first {len(AXES)} of {n_dimensions} dimensions.")
    return values[:, : len(AXES)]


def _escaped(text: str) -> str:
    """plotly.js reads tags and entities in every string, so users' text is escaped to stay text."""
    return html.escape(drawable(text), quote=False)


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return _escaped(shortened(str(value), MAX_TEXT_LENGTH))


def _hover_texts(picture: Picture, shown: NDArray) -> list[str]:
    rows = picture.coordinates.rows
    if len(shown) < rows.count:
        rows = rows.take(shown)
    columns = {rows.id_name: rows.ids_or_numbers().to_pylist()}
    columns |= {name: column.to_pylist() for name, column in rows.kept.items()}
    if picture.colouring and picture.colouring.name not in columns:
        columns[picture.colouring.name] = _coloured_values(picture.colouring, shown)
    lines = []
    for name, values in columns.items():
        label = _text(name)
        lines.append([f"{label}: {_text(value)}" for value in values])
    return ["<br>".join(row) for row in zip(*lines, strict=True)]


def _coloured_values(colouring: Colouring, shown: NDArray) -> list[object]:
    values = colouring.values
    if isinstance(values, Categories):
        names = np.array([*values.names, None], object)  # the code of a missing value is -1
        return names[values.codes[shown]].tolist()
    return values[shown].tolist()


def _layers(colouring: Colouring | None, points: NDArray, shown: NDArray) -> list[Layer]:
    """From the bottom to the top."""
    if colouring is None:
        return [Layer(np.arange(len(shown)), marker={"color": colours.PLAIN}, legend={})]
    if isinstance(colouring.values, Categories):
        return _class_layers(colours.colour_classes(colouring.values, points[:, :2], colouring.missing), shown)
    return _scale_layers(colouring.name, colouring.values, shown)


def _class_layers(classes: colours.ColouredClasses, shown: NDArray) -> list[Layer]:
    largest_first = np.argsort(-np.bincount(classes.codes), kind="stable").tolist()
    largest_first.sort(key=lambda code: code != classes.n_coloured)  # grey goes underneath
    codes = classes.codes[shown]
    return [
        Layer(
            np.flatnonzero(codes == code),
            marker={"color": classes.colours[code]},
            legend={"name": _text(classes.names[code]), "legendrank": code, "showlegend": True},
        )
        for code in largest_first
    ]


def _scale_layers(name: str, all_values: NDArray[np.float64], shown: NDArray) -> list[Layer]:
    low, high = colours.value_range(all_values)
    values = all_values[shown]
    order = colours.order_at_random(values)
    is_missing = np.isnan(values[order])
    known = order[~is_missing]
    scale = {
        "color": values[known].tolist(),
        "colorscale": "Viridis",
        "cmin": low,
        "cmax": high,
        "colorbar": {"title": {"text": _text(name)}, "len": 0.6},
    }
    return [
        Layer(order[is_missing], marker={"color": colours.GREY}, legend={"showlegend": False}),
        Layer(known, marker=scale, legend={"showlegend": False}),
    ]


def _trace(layer: Layer, points: NDArray[np.float32], hover_texts: list[str]) -> JsonDict:
    is_3d = points.shape[1] == len(AXES)
    size = float(np.clip(MARKER_SCALE / math.sqrt(len(points)), MIN_MARKER_PIXELS, MAX_MARKER_PIXELS))
    positions = {
        axis: [float(f"{value:.6g}") for value in values.tolist()]
        for axis, values in zip(AXES, points[layer.places].T, strict=False)
    }
    return {
        "type": "scatter3d" if is_3d else "scattergl",
        "mode": "markers",
        **positions,
        "text": [hover_texts[place] for place in layer.places.tolist()],
        "hoverinfo": "text",
        "marker": layer.marker | {"size": size / 2 if is_3d else size},  # a scene draws its markers twice as large
        **layer.legend,
    }


def _layout(picture: Picture, heading: str) -> JsonDict:
    def axis(number: int, has_grid: bool = False) -> JsonDict:
        title = {"text": _text(picture.axis_label(number))}
        return {"title": title, "showticklabels": False, "showgrid": has_grid, "zeroline": False}

    scene_axes = {f"{name}axis": axis(number, has_grid=True) for number, name in enumerate(AXES)}
    key_title = picture.colouring.name if picture.colouring else ""
    return {
        # plotly.js draws no subtitle under an empty title.
        "title": {"text": _escaped(heading) or " ", "x": 0.01, "subtitle": {"text": _escaped(picture.caption)}},
        "xaxis": axis(0),
        "yaxis": axis(1) | {"scaleanchor": "x"},
        "scene": {"aspectmode": "data", **scene_axes},
        "legend": {"itemsizing": "constant", "title": {"text": _text(key_title)}},
        "dragmode": "pan",
        "hovermode": "closest",
        "margin": {"l": 50, "r": 20, "t": 70, "b": 50},
    }
