"""Which of a file's columns or matrices hold a layout, and what its axes are to be called."""

import re
import shlex
from collections import defaultdict
from contextlib import suppress
from itertools import count, takewhile
from typing import NamedTuple

from umapcli.errors import InputError, UsageError
from umapcli.io.coordinates.writing import OUR_AXIS
from umapcli.io.source import MatrixChoice, MatrixRequest, Source, offered
from umapcli.report import Report, listed

UMAP = "UMAP"
PCA = "PC"
# The word that labels each method's axes, and what its columns and matrices are called.
METHODS = {
    UMAP: r"umap",
    "t-SNE": r"t[ _.-]?sne",
    "PaCMAP": r"pacmap",
    "TriMap": r"trimap",
    "PHATE": r"phate",
    PCA: r"(?<![a-z])pca?(?![a-z])",
}
# umap_1, UMAP2, X_umap[0], tsne.x, x_umap, or a bare y.
AXIS_PATTERNS = (
    re.compile(r"(?P<stem>.*?)[ _.-]?[(\[]?(?P<axis>[0-9]{1,4})[)\]]?"),
    re.compile(r"(?P<stem>.*?)[ _.-]?(?P<axis>[xyz])", re.IGNORECASE),
    re.compile(r"(?P<axis>[xyz])[ _.-](?P<stem>.+)", re.IGNORECASE),
)
LETTERS = "xyz"
DEFAULT_KEY = "X_umap"
OBSM = "obsm/"
ANNOTATED_FORMATS = ("h5ad", "AnnData")


class Axes(NamedTuple):
    """Where a layout is: in some columns of a table, in a named matrix, or else in a file's only matrix."""

    name: str = ""  # of the matrix, or what the columns' names share
    columns: list[str] | None = None
    matrix: str | None = None

    @property
    def method(self) -> str | None:
        """Only for a plain name: `umapharmony` says more than "UMAP" does."""
        plain = self.name.lower().removeprefix("x_")
        return next((word for word, pattern in METHODS.items() if re.fullmatch(pattern, plain)), None)

    def labels(self, n_dimensions: int) -> tuple[str, ...]:
        if self.columns and not self.method:
            return tuple(self.columns)
        word = self.method or self.name or "Dimension"
        return tuple(f"{word} {number}" for number in range(1, n_dimensions + 1))


class AxesRequest(NamedTuple):
    """What --key and --axes say."""

    key: str | None = None
    columns: tuple[str, ...] = ()


class LayoutInDoubt(InputError):
    """`choice` is an option that settles it, for a command that has --key and --axes."""

    def __init__(self, fact: str, choice: str, correction: str) -> None:
        super().__init__(f"{fact}. Pass {choice}.")
        self.without_options = InputError(f"{fact}. {correction}.")


def is_annotated(source: Source) -> bool:
    return source.format.startswith(ANNOTATED_FORMATS)


def find(source: Source, request: AxesRequest, is_ours: bool, report: Report) -> Axes:
    """`is_ours` says that a record lists the file as an output."""
    if is_annotated(source):
        _refuse_columns(source, request)
        return _in_annotated(source, request.key, report)
    if _is_table(source):
        if request.key:
            raise UsageError(f"--key names a matrix, and {source.name} is a table. Leave it out, or use --axes.")
        if request.columns:
            return _named_columns(source, list(request.columns))
        return _in_table(source, is_ours, report)
    _refuse_columns(source, request)
    return _in_arrays(source, request.key)


def _mentions(name: str, method: str) -> bool:
    return re.search(METHODS[method], name, re.IGNORECASE) is not None


def _is_table(source: Source) -> bool:
    """The other formats hold nothing but whole matrices."""
    return not source.format.startswith(("NPY", "NPZ", "safetensors", "transposed")) and bool(source.column_names())


def _refuse_columns(source: Source, request: AxesRequest) -> None:
    if request.columns:
        raise UsageError(f"--axes names a table's columns, and {source.name} is {source.format}. Leave it out.")


def _in_annotated(source: Source, key: str | None, report: Report) -> Axes:
    keys = [info.name.removeprefix(OBSM) for info in source.candidates() if info.name.startswith(OBSM)]
    if not keys:
        raise source.error("has no obsm, so it holds no layout. Make one with `umapcli run`.")
    wanted = (key or DEFAULT_KEY).removeprefix(OBSM)
    umaps = [name for name in keys if _mentions(name, UMAP)]
    if wanted not in keys:
        if key or len(umaps) != 1:
            choice = f"--key one of: {offered(list(dict.fromkeys([*umaps, *keys])))}"
            raise LayoutInDoubt(f"{source.name}: has no obsm/{wanted}", choice, "Store the layout under that key")
        wanted = umaps[0]
        report.note(f"Taking the coordinates from obsm/{wanted}.")
    return Axes(wanted, matrix=OBSM + wanted)


def _in_arrays(source: Source, key: str | None) -> Axes:
    names = [info.name for info in source.candidates()]
    if len(names) <= 1:
        if key and key not in names:
            raise UsageError(f"--key chooses among a file's matrices, and {source.name} holds one. Leave it out.")
        return Axes()
    fitting = [name for name in names if name == key] if key else [name for name in names if _mentions(name, UMAP)]
    if len(fitting) != 1:
        fact = f"has no array {key!r}" if key else "holds several arrays"
        raise LayoutInDoubt(f"{source.name}: {fact}", f"--key one of: {offered(names)}", "Save the layout by itself")
    return Axes(fitting[0], matrix=fitting[0])


def _named_columns(source: Source, columns: list[str]) -> Axes:
    for name in columns:
        if not source.has_column(name):
            raise columns_in_doubt(source, f"no column {name!r}")
    if len(columns) > 1:
        return Axes(columns=columns)
    if columns[0] not in _vector_columns(source):
        raise columns_in_doubt(source, "--axes takes two or three columns, or one of vectors")
    return Axes(columns[0], matrix=columns[0])


def _in_table(source: Source, is_ours: bool, report: Report) -> Axes:
    our_columns = list(filter(OUR_AXIS.fullmatch, source.column_names()))
    if is_ours and our_columns:
        return Axes("umap", columns=our_columns)
    layouts = _layouts_in(source)
    likeliest = _most_like_a_umap(layouts)
    if len(likeliest) > 1:
        raise columns_in_doubt(source, "holds several layouts")
    axes = likeliest[0] if likeliest else _only_numbers(source, layouts)
    if axes.method != UMAP or len(layouts) > 1:
        report.note(f"Taking the coordinates from {listed(axes.columns or [axes.matrix], 3)}.")
    return axes


def _most_like_a_umap(layouts: list[Axes]) -> list[Axes]:
    """A UMAP; or else another method's layout; or else a bare x and y. Principal components are usually data."""
    umaps = [axes for axes in layouts if _mentions(axes.name, UMAP)]
    others = [axes for axes in layouts if any(_mentions(axes.name, method) for method in METHODS if method != PCA)]
    bare = [axes for axes in layouts if axes.columns and axes.columns[0].lower() == "x"]
    return umaps or others or bare


def _only_numbers(source: Source, layouts: list[Axes]) -> Axes:
    """Where no name tells, a table's features are its coordinates if they can hardly be anything else."""
    choice = _default_choice(source)
    if choice and not choice.columns:
        return Axes(choice.candidate.name, matrix=choice.candidate.name)
    features = choice.columns if choice and choice.columns else []
    for axes in layouts:
        if axes.columns and set(axes.columns) == set(features):
            return axes
    n_others = len(source.column_names()) - len(features) - bool(source.ids())
    if len(features) == 2 or (features and len(features) <= len(LETTERS) and n_others == 0):
        return Axes(columns=features)
    raise columns_in_doubt(source, "no columns are named like a layout")


def _layouts_in(source: Source) -> list[Axes]:
    """Each vector column, and each run of columns that differ only in a number or in being x, y and z."""
    runs: dict[tuple[str, bool], dict[int, str]] = defaultdict(dict)
    for name in source.column_names():
        parts = next(filter(None, (pattern.fullmatch(name) for pattern in AXIS_PATTERNS)), None)
        if parts:
            axis = parts["axis"].lower()
            number = int(axis) if axis.isdigit() else LETTERS.index(axis)
            runs[parts["stem"], axis.isdigit()].setdefault(number, name)
    layouts = []
    for (stem, is_numbered), by_number in runs.items():
        first = 1 if is_numbered and 0 not in by_number else 0
        columns = [by_number[number] for number in takewhile(by_number.__contains__, count(first))]
        if len(columns) > 1 or columns == ["umap_1"]:
            layouts.append(Axes(stem, columns=columns))
    return layouts + [Axes(name, matrix=name) for name in _vector_columns(source)]


def _vector_columns(source: Source) -> list[str]:
    return [info.name for info in source.candidates() if source.has_column(info.name)]


def _default_choice(source: Source) -> MatrixChoice | None:
    with suppress(InputError):
        return source.choose(MatrixRequest())
    return None


def columns_in_doubt(source: Source, fact: str) -> InputError:
    """Offers the columns that could be axes, the likeliest first."""
    layouts = _layouts_in(source)
    in_order = [*_most_like_a_umap(layouts), *layouts]
    candidates = list(dict.fromkeys(axes.matrix or ",".join((axes.columns or [])[: len(LETTERS)]) for axes in in_order))
    choice = _default_choice(source)
    numeric = choice.columns if choice and choice.columns else []
    numeric = sorted(numeric, key=lambda name: not _mentions(name, UMAP))
    if candidates:
        remedy = f"--axes one of: {offered(candidates)}"
    elif len(numeric) > 1:
        remedy = f"--axes {shlex.quote(','.join(numeric[:2]))} or another pair of: {offered(numeric)}"
    else:
        return source.error(f"{fact}, and it has no two columns of numbers. Name the file that holds the layout.")
    return LayoutInDoubt(f"{source.name}: {fact}", remedy, "Keep one layout, in columns named umap_1, umap_2")
