"""Whether a table has its genes in rows and its cells or samples in columns, as most published counts do."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from umapcli.artifacts import Features, Rows
from umapcli.numerics.grouping import evenly_spaced
from umapcli.options.reading import SelectOptions
from umapcli.report import listed
from umapcli.stages.validate.facts import ReadingFacts

# A cell's barcode, in one piece or in several, or the accession of a sample. No feature is named so.
OBSERVATION = re.compile(
    r"(?<![ACGT])([ACGT]{12,18}|[ACGT]{8,10}([-_.+][ACGT]{8,10})+)(?![ACGT])"
    r"|^(GSM|[SED]R[RSX]|SAM[NED]A?)\d{4,}|^(TCGA|GTEX|TARGET)[-.]\w+[-.]"
)
# Cells and samples are often named so, but so are a battery's cells and a signal's samples.
NUMBERED_OBSERVATION = re.compile(r"^(cell|sample|patient|donor|subject|spot|barcode|bc)[-_. ]?\d+", re.IGNORECASE)
# Ids of genes, transcripts, probes, peaks and taxa.
FEATURE_ID = re.compile(
    r"^(ENS[A-Z]*[GT]\d{6,}|FBgn\d+|WBGene\d+|AT[1-5CM]G\d{5}|[NX][MR]_\d{6,}|ILMN_\d+|cg\d{8}|\d+(_[a-z])?_at$"
    r"|chr\w+[:_-]\d+[-_]\d+|(gene|g|peak|probe|otu|asv)[-_. ]?\d+$)",
    re.IGNORECASE,
)
# Large families and common markers. Any long list of gene symbols has some, and a list of words has none.
GENE_SYMBOL = re.compile(
    r"^((RP[LS]|ZNF|ZFP|SLC|TMEM|CCDC|FAM|LINC|CD|IL|CCL|CXCL|KRT|COL|NDUF[ABS]|ATP|EIF|RAB|S100A|MS4A|OLFR)\d\w*"
    r"|C\d+orf\d+|\w+Rik|(MT|HLA)-\w+|ACTB|GAPDH|MALAT1|B2M|LYZ|NKG7|GNLY)$",
    re.IGNORECASE,
)
FEATURE_HEADING = re.compile(r"genes?([ _.]?(id|name|symbol)s?)?$|hugo|hgnc|ensembl|entrez|probe|#?otu", re.IGNORECASE)
# The columns of an embedding of genes, which is rightly mapped by its rows.
DIMENSION = re.compile(
    r"^(pc|dim(ension)?|comp(onent)?|emb(edding)?|[defz]|feat(ure)?|latent|factor|topic|nmf|umap|tsne)[-_. ]?\d+$",
    re.IGNORECASE,
)
SAMPLE_NAMES = 1000
SAMPLE_ROWS = 400
SAMPLE_COLUMNS = 400
# The share of names that must have a look, and the far smaller one that must be known symbols.
MOST = 0.8
MIN_SYMBOL_SHARE = 0.03
MIN_SYMBOLS = 3
# Fewer columns are as likely to be statistics of each gene.
MIN_COLUMNS = 4
# Samples differ in depth by less than this factor from the typical one, and columns in other units by more.
MAX_DEPTH_RATIO = 10
# The share of columns that must be so alike. The others may be each gene's position and length.
MIN_ALIKE_SHARE = 0.55
# Genes differ in their level by orders of magnitude.
MIN_GENE_SPREAD = 1.25
# A longer table whose names repeat is no table of genes.
MAX_GENES = 100_000


class Levels(NamedTuple):
    """How widely the means of non-negative values differ, as the standard deviation of their logarithms."""

    of_rows: float
    of_columns: float


def doubts(features: Features, select: SelectOptions, facts: ReadingFacts) -> list[str]:
    if features.names is None or select.transpose or select.assumes("rows"):
        return []
    columns = [features.names[place] for place in evenly_spaced(len(features.names), SAMPLE_NAMES)]
    if len(columns) < MIN_COLUMNS or _look_like_genes(columns) or _share(DIMENSION, columns) >= MOST:
        return []
    features = _with_any_row_names(features, facts)
    ids = _sample_of_ids(features)
    if _share(OBSERVATION, ids) >= MOST or not _looks_transposed(features, ids, columns):
        return []
    rows = f"its rows ({listed(ids[:2])}, ...)" if ids else "its rows"
    return [
        f"the table looks transposed: its columns ({listed(columns[:2])}, ...) look like cells or samples, and "
        f"{rows} like their features. Pass --transpose to map the columns, or --assume rows to map the rows."
    ]


def _looks_transposed(features: Features, ids: list[str], columns: list[str]) -> bool:
    """Barcodes or accessions tell it alone. Otherwise two of the ids, the columns' names and the values must agree."""
    if _share(OBSERVATION, columns) >= MOST:
        return True
    rows_are_genes = bool(ids) and (_look_like_genes(ids) or bool(FEATURE_HEADING.match(features.rows.id_name)))
    columns_are_samples = _share(NUMBERED_OBSERVATION, columns) >= MOST
    if rows_are_genes == columns_are_samples:
        return rows_are_genes
    levels = _levels(features)
    if levels is None:
        return False
    if rows_are_genes:
        return levels.of_rows > levels.of_columns
    return bool(ids) and levels.of_rows > max(MIN_GENE_SPREAD, 2 * levels.of_columns)


def _look_like_genes(names: list[str]) -> bool:
    """Symbols come from several families, unlike the names col1, col2, col3."""
    if _share(FEATURE_ID, names) >= MOST:
        return True
    symbols = [name for name in names if GENE_SYMBOL.search(name)]
    families = {re.sub(r"\d.*", "", symbol.upper()) for symbol in symbols}
    return len(families) >= MIN_SYMBOLS and len(symbols) >= MIN_SYMBOL_SHARE * len(names)


def _levels(features: Features) -> Levels | None:
    """None for values that cannot be amounts in one unit."""
    n_rows, n_columns = features.matrix.shape
    sample = features.matrix[evenly_spaced(n_rows, SAMPLE_ROWS)][:, evenly_spaced(n_columns, SAMPLE_COLUMNS)]
    values = np.asarray(sample if isinstance(sample, np.ndarray) else sample.toarray(), np.float64)
    if values.min() < 0:
        return None
    means = values.mean(axis=0)
    typical = np.median(means)
    values = values[:, (means > typical / MAX_DEPTH_RATIO) & (means < typical * MAX_DEPTH_RATIO)]
    if values.shape[1] < max(MIN_COLUMNS, MIN_ALIKE_SHARE * len(means)):
        return None
    return Levels(of_rows=_log_spread(values.mean(axis=1)), of_columns=_log_spread(values.mean(axis=0)))


def _log_spread(means: np.ndarray) -> float:
    return float(np.log(means[means > 0]).std())


def _with_any_row_names(features: Features, facts: ReadingFacts) -> Features:
    """Gene symbols often repeat, and are then not taken as ids."""
    if features.rows.ids is not None or features.rows.count > MAX_GENES or facts.read_leading_column is None:
        return features
    name, column = facts.read_leading_column()
    return replace(features, rows=Rows(len(column), id_name=name, ids=column))


def _sample_of_ids(features: Features) -> list[str]:
    ids = features.rows.ids
    if ids is None:
        return []
    # One by one, since `take` imports pandas.
    return [str(ids[row].as_py()) for row in evenly_spaced(len(ids), SAMPLE_NAMES).tolist()]


def _share(pattern: re.Pattern[str], names: list[str]) -> float:
    return sum(pattern.search(name) is not None for name in names) / max(len(names), 1)
