"""One HTML file that holds every row and the viewer, and makes no request."""

import base64
import hashlib
import html
import json
import re
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Rows
from umapcli.columns import arrow
from umapcli.columns.categories import Categories
from umapcli.plotting import colours, packing
from umapcli.plotting.colouring import MAX_CLASSES, Colouring, colouring_of, is_free_text
from umapcli.plotting.framing import framed
from umapcli.plotting.packing import Blocks
from umapcli.plotting.picture import Picture, drawable
from umapcli.report import Report, listed
from umapcli.types import Column, JsonDict

# Past either, a page holds no free text, and no numbers that it is not asked to colour by.
MAX_HOVER_ROWS = 500_000
MAX_HOVER_BYTES = 100 << 20
# Ids of text then stay only if they compress to this much a row.
MAX_ID_BYTES = 3
MAX_DIMENSIONS = 3
GRID_STEPS = 65_535
# Each comes after those that it imports.
MODULES = ("data", "view", "paint", "webgl", "canvas", "overlay", "gestures", "csv", "panel", "main")
MODULE_SYNTAX = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)
# The browser runs only the viewer itself, and refuses any request.
POLICY = "default-src 'none'; script-src {script}; style-src {style}; form-action 'none'; base-uri 'none'"


def write_page(path: Path, picture: Picture, report: Report) -> None:
    frame = framed(_two_or_three_axes(picture.coordinates.values, report))
    points = frame.points
    blocks = Blocks()
    columns, left_out = _columns_of(picture, points, blocks)
    notices = [frame.notice] if frame.n_outside else []
    if left_out:
        notices.append(f"The page is too large for hover text, and lacks: {drawable(listed(left_out))}.")
    for notice in notices:
        report.warn(notice)

    trust = picture.neighbors
    if trust:
        kept = Colouring("neighbours kept", trust.kept_shares.astype(np.float32).astype(np.float64))
        columns.append(packing.describe(kept, points, None, blocks) | {"range": (0, 1)})
    has_scale = any("range" in column for column in columns)
    description = {
        "count": len(points),
        **_positions(points, blocks),
        "columns": columns,
        "firstColour": 1 if picture.colourings else None,
        "trustColumn": len(columns) - 1 if trust else None,
        "neighbours": blocks.add(trust.indices) if trust else None,
        "plain": colours.plain_colour(picture.style.palette),
        "ramp": colours.ramp_of(picture.style.palette) if has_scale else [],
        "pointScale": picture.style.point_size,
        "notices": notices,
        "caption": drawable(picture.caption),
        "parameters": [[name, drawable(str(value))] for name, value in picture.parameters.items() if value is not None],
    }
    path.write_text(_document(picture.style.title or "UMAP", description, blocks), "utf-8")


def _two_or_three_axes(values: NDArray[np.float32], report: Report) -> NDArray[np.float32]:
    n_dimensions = values.shape[1]
    if n_dimensions == 1:
        return np.column_stack([values, np.zeros_like(values)])
    if n_dimensions > MAX_DIMENSIONS:
        report.note(f"Drawing the first {MAX_DIMENSIONS} of {n_dimensions} dimensions.")
    return values[:, :MAX_DIMENSIONS]


def _positions(points: NDArray[np.float32], blocks: Blocks) -> JsonDict:
    """Axis by axis, on one grid."""
    offsets = [axis.astype(np.float64) - axis.min() for axis in points.T]
    longest = max(axis.max() for axis in offsets) or 1
    grid = np.concatenate([np.rint(axis * (GRID_STEPS / longest)).astype(np.uint16) for axis in offsets])
    return {"positions": blocks.add(grid), "extents": [float(axis.max() / longest) for axis in offsets]}


def _columns_of(picture: Picture, points: NDArray[np.float32], blocks: Blocks) -> tuple[list[JsonDict], list[str]]:
    """The ids, the colourings and the kept columns; and the names of those that there is no room for."""
    rows = picture.coordinates.rows
    coloured = {colouring.name for colouring in picture.colourings if _has_few_classes(colouring)}
    others = {name: column for name, column in rows.kept.items() if name not in coloured}
    has_room = rows.count <= MAX_HOVER_ROWS and sum(column.nbytes for column in others.values()) <= MAX_HOVER_BYTES

    ids = _describe_ids(rows, has_room, blocks)
    left_out = [] if ids else [rows.id_name]
    columns = [(ids or {"name": "row", "kind": "rows", "values": None}) | {"isId": True}]
    columns += [packing.describe(colouring, points, picture.style.palette, blocks) for colouring in picture.colourings]
    for name, column in others.items():
        colouring = _as_colouring(name, column)
        if colouring and (has_room or isinstance(colouring.values, Categories)):
            columns.append(packing.describe(colouring, points, picture.style.palette, blocks))
        elif has_room:
            columns.append(packing.describe_text(name, packing.as_bytes(column), blocks))
        else:
            left_out.append(name)
    return columns, left_out


def _has_few_classes(colouring: Colouring) -> bool:
    return not isinstance(colouring.values, Categories) or len(colouring.values.names) <= MAX_CLASSES


def _as_colouring(name: str, column: Column) -> Colouring | None:
    """None for what only text can hold whole."""
    if is_free_text(column):
        return None
    colouring = colouring_of(name, column)
    values = colouring.values
    is_rounded = not isinstance(values, Categories) and (np.abs(values) >= arrow.MAX_EXACT_FLOAT).any()
    return colouring if _has_few_classes(colouring) and not is_rounded else None


def _describe_ids(rows: Rows, has_room: bool, blocks: Blocks) -> JsonDict | None:
    if rows.ids is None and (rows.numbers is None or np.array_equal(rows.numbers, np.arange(rows.count))):
        return {"name": rows.id_name, "kind": "rows", "values": None}
    if rows.ids is None and rows.numbers is not None:
        return packing.describe_numbers(rows.id_name, rows.numbers.astype(np.float64), blocks)
    text = packing.as_bytes(rows.ids_or_numbers())
    if has_room or len(packing.compressed(text)) <= MAX_ID_BYTES * rows.count:
        return packing.describe_text(rows.id_name, text, blocks)
    return None


def _document(title: str, description: JsonDict, blocks: Blocks) -> str:
    """A page on disk cannot import modules, so they are joined into one."""
    folder = resources.files("umapcli.plotting") / "viewer"
    script = "".join(MODULE_SYNTAX.sub("", (folder / f"{name}.js").read_text("utf-8")) for name in MODULES)
    style = (folder / "page.css").read_text("utf-8")
    described = json.dumps(description).replace("<", r"\u003c")  # so that no text can end its element
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        policy=POLICY.format(script=_as_source(script), style=_as_source(style)),
        title=html.escape(drawable(title)),
        style=style,
        data=f'<script type="application/json" id="description">{described}</script>\n{blocks.as_html()}',
        script=script,
    )


def _as_source(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
