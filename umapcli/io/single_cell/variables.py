"""Which variables of a single-cell matrix are embedded: its genes, unless the options say otherwise."""

from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.names import is_acquisition_time
from umapcli.io.source import LoadedMatrix, MatrixRequest, Source, offered
from umapcli.options.declaring import split_names
from umapcli.report import listed
from umapcli.stages.prepare.values import GENES
from umapcli.types import Matrix

# What Cell Ranger, and the tools that convert its output, call the type of genes.
GENE_TYPES = (GENES.lower(), "gene_expression", "gex", "rna")
# Joining samples leaves the variables that one of them lacks without a type.
UNTYPED = ("", "nan")


class Variables(NamedTuple):
    """The columns of a matrix of cells."""

    names: list[str]
    types: list[str] | None  # None if the file declares none

    def is_gene(self) -> NDArray[np.bool_]:
        """If no variable is declared to be a gene, all of them stand in."""
        if self.types is None or not declares_genes(self.types):
            return np.ones(len(self.names), bool)
        gene_types = {kind for kind in set(self.types) if kind.lower() in (*GENE_TYPES, *UNTYPED)}
        return np.array([kind in gene_types for kind in self.types])

    def take(self, matrix: Matrix, is_taken: NDArray[np.bool_]) -> LoadedMatrix:
        if is_taken.all():
            return LoadedMatrix(matrix, self.names)
        places = np.flatnonzero(is_taken)
        taken = matrix.take(places, axis=1) if isinstance(matrix, np.ndarray) else matrix[:, places]
        return LoadedMatrix(taken, [self.names[place] for place in places])

    def types_among(self, is_taken: NDArray[np.bool_]) -> list[str]:
        return list(dict.fromkeys(kind for kind, taken in zip(self.types or [], is_taken, strict=False) if taken))

    def describe_left_out(self, is_taken: NDArray[np.bool_]) -> str:
        """Sentences to follow the one that says what is used."""
        taken_types = self.types_among(is_taken)
        other_types = [kind for kind in self.types_among(~is_taken) if kind not in taken_types]
        times = [self.names[place] for place in np.flatnonzero(~is_taken) if is_acquisition_time(self.names[place])]
        sentences = ""
        if other_types:
            sentences += f" Left out: {listed(other_types)}; see --feature-type."
        if times:
            sentences += f" Left out, as the time of acquisition: {listed(times)}."
        return sentences


def declares_genes(types: list[str]) -> bool:
    return any(kind.lower() in GENE_TYPES for kind in set(types))


def choose_variables(variables: Variables, source: Source, request: MatrixRequest) -> NDArray[np.bool_]:
    """Whether each is taken. --columns is applied later, to these."""
    if source.select.feature_type and variables.types is not None:
        is_allowed = _has_wanted_type(variables.types, source)
        is_usual = is_allowed
    else:
        is_allowed = np.ones(len(variables.names), bool)
        is_usual = variables.is_gene()
    is_usual = is_usual & ~np.array([is_acquisition_time(name) for name in variables.names], bool)
    if is_usual.all():
        return is_usual
    return is_usual | (is_allowed & _is_asked_for(variables.names, is_usual, source, request))


def _has_wanted_type(types: list[str], source: Source) -> NDArray[np.bool_]:
    wanted = split_names(source.select.feature_type)
    if wanted == ["all"]:
        return np.ones(len(types), bool)
    present = list(dict.fromkeys(types))
    for kind in wanted:
        if kind not in present:
            raise source.error(f"no features of type {kind!r}. Pass --feature-type all, or one of: {offered(present)}")
    return np.array([kind in wanted for kind in types], bool)


def _is_asked_for(
    names: list[str], is_usual: NDArray[np.bool_], source: Source, request: MatrixRequest
) -> NDArray[np.bool_]:
    """By a model that was fitted on it, or by a pattern of --columns that no usual variable matches."""
    asked_for = set(request.features or [])
    usual = [names[place] for place in np.flatnonzero(is_usual)]
    for pattern in split_names(source.select.columns):
        if not any(fnmatchcase(name, pattern) for name in usual):
            asked_for.update(source.matching([pattern], names))
    return np.array([name in asked_for for name in names], bool)
