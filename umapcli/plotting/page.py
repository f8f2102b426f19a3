"""One self-contained HTML file, drawn with WebGL by plotly.js."""

import html
import math
from pathlib import Path
from typing import Any

import numpy as np
import plotly.io
from numpy.typing import NDArray

from umapcli.artifacts import Rows
from umapcli.columns.categories import Categories
from umapcli.plotting import Colouring, Picture, colours
from umapcli.report import Report

# Beyond this many points browsers become sluggish, and the file too large to send.
MAX_POINTS = 200_000
MAX_HOVER_LENGTH = 120


def write_page(path: Path, picture: Picture, report: Report) -> None:
    values, caption = picture.coordinates.values, picture.caption
    if values.shape[1] > 3:
        report.note(f"Drawing the first 3 of {values.shape[1]} dimensions.")
    points = np.pad(values[:, :3], [(0, 0), (0, values.shape[1] == 1)])
    shown = np.sort(np.random.default_rng(0).permutation(len(points))[:MAX_POINTS])
    heading = picture.title or ""
    if len(shown) < len(points):
        heading = f"{heading} A random sample of {len(shown):,} of {len(points):,} rows".strip()
        report.warn(f"The page shows a random sample of {len(shown):,} of the {len(points):,} rows. A PNG shows all.")
    hover = _hover_texts(picture.coordinates.rows, picture.colouring, shown)
    size = float(np.clip(400 / math.sqrt(len(shown)), 2, 8)) * (0.5 if points.shape[1] == 3 else 1)

    def trace(rows: NDArray, marker: dict[str, Any], **more: Any) -> dict[str, Any]:
        axes = {
            name: [float(f"{value:.6g}") for value in axis.tolist()]
            for name, axis in zip("xyz", points[shown[rows]].T, strict=False)
        }
        kind = "scatter3d" if points.shape[1] == 3 else "scattergl"
        texts = [hover[row] for row in rows]
        return {
            "type": kind,
            "mode": "markers",
            **axes,
            "text": texts,
            "hoverinfo": "text",
            "marker": marker | {"size": size},
            **more,
        }

    traces = [trace(rows, marker, **more) for rows, marker, more in _groups(picture.colouring, points, shown)]
    figure = {"data": traces, "layout": _layout(heading, caption, picture.colouring)}
    config = {"scrollZoom": True, "displaylogo": False}
    page = plotly.io.to_html(
        figure, config, include_plotlyjs=True, validate=False, div_id="layout", default_height="96vh"
    )
    path.write_text(page, "utf-8")


def _text(value: Any) -> str:
    """plotly.js reads tags and entities in every string, so users' text is escaped to stay text."""
    text = str(value)
    return html.escape(text if len(text) <= MAX_HOVER_LENGTH else text[: MAX_HOVER_LENGTH - 1] + "…", quote=False)


def _hover_texts(rows: Rows, colouring: Colouring | None, shown: NDArray) -> list[str]:
    some = rows.take(shown)
    columns = {rows.id_name: np.asarray(some.numbers).tolist() if some.ids is None else some.ids.to_pylist()}
    columns |= {name: column.to_pylist() for name, column in some.kept.items()}
    if colouring and colouring.name not in columns:
        values = colouring.values
        columns[colouring.name] = (
            np.array([*values.names, None], object)[values.codes[shown]]
            if isinstance(values, Categories)
            else values[shown].tolist()
        )
    lines = [
        [f"{_text(name)}: {_text(f'{v:.6g}' if isinstance(v, float) else '' if v is None else v)}" for v in values]
        for name, values in columns.items()
    ]
    return ["<br>".join(parts) for parts in zip(*lines, strict=True)]


def _groups(colouring: Colouring | None, points: NDArray, shown: NDArray) -> list[tuple[NDArray, dict, dict]]:
    """For each trace: its places in `shown`, its marker, and its other settings. Larger classes go underneath."""
    if colouring is None:
        return [(np.arange(len(shown)), {"color": colours.PLAIN}, {})]
    if isinstance(colouring.values, Categories):
        classes = colours.classes_of(colouring.values, points[:, :2])
        return [
            (
                np.flatnonzero(classes.codes[shown] == at),
                {"color": classes.colours[at]},
                {"name": _text(classes.names[at]), "legendrank": int(at), "showlegend": True},
            )
            for at in np.argsort(-np.bincount(classes.codes), kind="stable")
        ]
    values, (low, high) = colouring.values[shown], colours.value_range(colouring.values)
    order = colours.drawing_order(len(shown), None)
    known, missing = order[~np.isnan(values[order])], order[np.isnan(values[order])]
    scale = {"color": values[known].tolist(), "colorscale": "Viridis", "cmin": low, "cmax": high}
    bar = {"colorbar": {"title": {"text": _text(colouring.name)}, "len": 0.6}}
    return [(missing, {"color": colours.MISSING}, {"showlegend": False}), (known, scale | bar, {"showlegend": False})]


def _layout(heading: str, caption: str, colouring: Colouring | None) -> dict[str, Any]:
    def axis(number: int) -> dict[str, Any]:
        return {"title": {"text": f"UMAP {number}"}, "showticklabels": False, "showgrid": False, "zeroline": False}

    return {
        "title": {"text": _text(heading) or " ", "x": 0.01, "subtitle": {"text": html.escape(caption, quote=False)}},
        "xaxis": axis(1),
        "yaxis": axis(2) | {"scaleanchor": "x"},
        "scene": {"aspectmode": "data"}
        | {f"{name}axis": axis(at) | {"showgrid": True} for at, name in enumerate("xyz", 1)},
        "legend": {"itemsizing": "constant", "title": {"text": _text(colouring.name) if colouring else ""}},
        "dragmode": "pan",
        "hovermode": "closest",
        "margin": {"l": 50, "r": 20, "t": 70, "b": 50},
    }
