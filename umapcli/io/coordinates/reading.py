"""Reading a layout, ours or any tool's: its coordinates, and what names its rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates, Rows
from umapcli.errors import InputError
from umapcli.io import reading
from umapcli.io.coordinates import formulas
from umapcli.io.coordinates.axes import Axes, columns_in_doubt
from umapcli.io.formats import translating
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.groups import MAX_COMPONENTS
from umapcli.report import Report, counted

OUR_ID_NAME = "id"


def read_coordinates(source: Source, axes: Axes, is_ours: bool) -> Coordinates:
    """`is_ours` says that a record lists the file as an output."""
    values = _read_values(source, axes)
    with translating(source.path):
        rows = _read_rows(source, len(values), axes, is_ours)
    is_placed = np.isfinite(values).all(axis=1)
    if not is_placed.all():
        raise source.error(
            f"lacks finite coordinates for {counted(int((~is_placed).sum()), 'row')}, such as "
            f"{rows.describe(int(is_placed.argmin()))}. Remove those rows."
        )
    return Coordinates(values, rows)


def with_row_numbers(rows: Rows, has_own_ids: bool | None) -> Rows:
    """We write row numbers as the ids of data that has none. Only a record can say which of the two these are."""
    if rows.ids is None or has_own_ids:
        return rows
    from umapcli.io.joining import ids

    numbers = ids.whole_numbers(rows.ids)
    if numbers is None or numbers.min() < 0:
        return rows
    if has_own_ids is False:
        return replace(rows, ids=None, numbers=numbers)
    ascending = np.sort(numbers)
    if (np.diff(ascending) == 0).any():
        return rows
    if np.array_equal(ascending, np.arange(1, rows.count + 1)):  # as R counts
        return replace(rows, numbers=numbers - 1)
    is_count = ascending[-1] == rows.count - 1
    return replace(rows, numbers=numbers) if is_count or rows.id_name == OUR_ID_NAME else rows


def _read_values(source: Source, axes: Axes) -> NDArray[np.float32]:
    original = source.select
    source.select = replace(original, use=axes.matrix)
    try:
        choice = reading.choose(source, MatrixRequest(features=axes.columns), Report())
        width = choice.candidate.shape[1]
        if width > MAX_COMPONENTS or choice.candidate.n_stored is not None:
            raise source.error(f"{counted(width, 'column')} are not coordinates. Name the layout, not the data.")
        with translating(source.path), np.errstate(over="ignore"):
            return np.array(source.load(choice).matrix, np.float32, order="C")
    except InputError:
        _refuse_words(source, axes.columns or [])
        raise
    finally:
        source.select = original


def _refuse_words(source: Source, names: list[str]) -> None:
    """The reader's own complaint would offer --columns."""
    import pyarrow.compute as pc

    from umapcli.columns import arrow

    for name in names:
        with translating(source.path):
            texts = arrow.as_text(source.column(name))
        if arrow.as_numbers(pc.replace_substring(texts, ",", ".")) is None:
            raise columns_in_doubt(source, f"the column {name!r} does not hold numbers")


def _read_rows(source: Source, count: int, axes: Axes, is_ours: bool) -> Rows:
    rows = None if source.select.id else _rows_as_we_write_them(source, count, axes, is_ours)
    rows = rows or reading.read_rows(source, count, with_kept=False)
    if axes.columns and rows.id_name in axes.columns:
        return Rows(count)
    if rows.ids is None or not formulas.may_be_defused(source.path):
        return rows
    return replace(rows, id_name=formulas.restore_name(rows.id_name), ids=formulas.restore(rows.ids))


def _rows_as_we_write_them(source: Source, count: int, axes: Axes, is_ours: bool) -> Rows | None:
    """Our ids stand just before umap_1, also when another tool has put its own index in front of them."""
    names = source.column_names()
    if not axes.columns or axes.columns[0] != "umap_1" or names[0] == "umap_1":
        return None
    place = names.index("umap_1") - 1
    name = names[place]
    if is_ours:
        return Rows(count, name, source.column(name))
    from umapcli.io.joining import ids

    if not name or place > 1 or (place == 1 and not _counts_rows(source, names[0])):
        return None
    column = source.column(name)
    could_be_ids = ids.could_name_rows(column) or ids.whole_numbers(column) is not None
    return Rows(count, name, column) if could_be_ids and not ids.has_repeats(column) else None


def _counts_rows(source: Source, name: str) -> bool:
    from umapcli.io.joining import ids

    return ids.whole_numbers(source.column(name)) is not None
