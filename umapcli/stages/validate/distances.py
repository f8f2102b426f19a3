"""Whether the values suit the metric: distances under `precomputed`, and features within the domain of any other."""

import re
import shlex

import numpy as np

from umapcli.artifacts import Features
from umapcli.numerics.rowwise import like, values_of
from umapcli.options.reading import SelectOptions
from umapcli.report import Report
from umapcli.stages.metrics import domains, pairwise
from umapcli.stages.metrics.appearance import appearance_of
from umapcli.stages.metrics.table import CUSTOM, METRICS, PRECOMPUTED
from umapcli.stages.validate.facts import HalfFilledDoubt
from umapcli.types import Matrix

# The sample has fewer rows the wider they are.
MIN_SAMPLE_ROWS = 32
MAX_SAMPLE_ROWS = 512
SAMPLE_VALUES = 1 << 17
LATITUDE = re.compile(r"(?<![a-z])lat(itude)?(?![a-z])|latitude", re.IGNORECASE)
LONGITUDE = re.compile(r"(?<![a-z])(lon|long|lng)(?![a-z])|longitude", re.IGNORECASE)
NEGATIVE_DISTANCES = (
    "some distances are negative. Pass --assume distances if smaller is nearer all the same, "
    "or --assume similarities if larger is."
)


def corrected(features: Features, select: SelectOptions, report: Report) -> Features:
    """With a table of pairs in the order of its rows, and what --assume says of it carried out."""
    features = pairwise.with_empty_column(features)
    if not pairwise.is_pairwise(features):
        return features
    ordered = pairwise.in_row_order(features)
    if ordered is not features:
        report.note("The columns are named by the rows' ids, and are taken in the rows' order.")
        features = ordered
    if select.assumes("symmetric") and features.neighbor_indices is None:
        features = pairwise.mirrored(features)
    if not select.assumes("features") and _lacks_only_its_diagonal(features):
        features = pairwise.converted(features, lambda values: values)
    if select.assumes("similarities"):
        identity = pairwise.identity_similarity(features)
        report.note(f"Taking {identity:g} minus each similarity as the distance.")
        return pairwise.converted(features, lambda similarities: identity - similarities)
    if select.assumes("distances"):
        extremes = pairwise.extremes_of(features)
        if pairwise.has_negatives(np.array(extremes)):
            report.note(f"Adding {-extremes.least:g} to each distance, so that none is negative.")
            return pairwise.converted(features, lambda distances: distances - extremes.least)
    return features


def doubts(features: Features, select: SelectOptions, metric: str) -> list[str]:
    """Each is a fact with its remedy."""
    if metric == PRECOMPUTED:
        return _doubts_about_distances(features, select)
    doubt = _doubt_about_pairs_as_features(features, select) or _doubt_about_domain(features, select, metric)
    return [doubt] if doubt else []


def shape_fault(features: Features) -> str | None:
    """Why the matrix cannot be one of distances."""
    if pairwise.is_pairwise(features):
        return None
    n_rows, n_columns = features.matrix.shape
    fact = f"--metric precomputed needs a square matrix of distances, not {n_rows:,} x {n_columns:,}."
    if n_columns == 1:
        return f"{fact} Make one with scipy's squareform from what pdist gives, or by pivoting a list of pairs."
    return f"{fact} Pass --metric euclidean if these are features."


def _lacks_only_its_diagonal(features: Features) -> bool:
    """No row is its own neighbour, so those gaps cost nothing."""
    matrix = features.matrix
    if features.neighbor_indices is not None or not np.isnan(matrix[0, 0]) or not np.isnan(matrix.diagonal()).all():
        return False
    seen = appearance_of(features)
    return seen.is_symmetric and not seen.is_half_filled


def _doubts_about_distances(features: Features, select: SelectOptions) -> list[str]:
    if fault := shape_fault(features):
        return [fault]
    if select.assumes("symmetric") and features.neighbor_indices is not None:
        return ["--assume symmetric is for a square matrix, and these are neighbour lists. Leave it out."]
    seen = appearance_of(features)
    if seen.has_diagonal and _has_misplaced_names(features):
        return ["the columns are named by ids, but not by those of the rows. Give both the same ids."]
    found: list[str] = []
    if seen.is_half_filled:
        found.append(
            HalfFilledDoubt("only one triangle of the matrix is filled. Pass --assume symmetric to mirror it.")
        )
    if select.assumes("distances") or select.assumes("similarities"):
        return found
    if seen.larger_is_nearer:
        found.append(
            "the values look like similarities, which are larger for nearer rows. "
            "Pass --assume similarities to turn them into distances, or --assume distances to take them as they are."
        )
    elif seen.has_negatives:
        found.append(NEGATIVE_DISTANCES)
    elif seen.has_diagonal and not seen.is_symmetric:
        found.append(
            "the diagonal is not zero, so the columns may not be in the order of the rows. "
            "Pass --assume distances if they are, or --assume similarities if larger is also nearer."
        )
    return found


def _has_misplaced_names(features: Features) -> bool:
    """Whether a column has the id of a row other than its own."""
    ids = pairwise.ids_as_text(features)
    if features.names is None or not ids:
        return False
    known = set(ids)
    # Numbers may only count the columns.
    return any(
        name != own and name in known and not name.isdecimal() for name, own in zip(features.names, ids, strict=True)
    )


def _doubt_about_pairs_as_features(features: Features, select: SelectOptions) -> str | None:
    if select.assumes("features") or not pairwise.is_pairwise(features):
        return None
    seen = appearance_of(features)
    is_neither = (seen.has_diagonal or seen.has_negatives) and not seen.larger_is_nearer
    if not seen.is_symmetric or is_neither:
        return None
    options = ["--metric precomputed"]
    if seen.is_half_filled:
        options.append("--assume symmetric")
    if seen.larger_is_nearer:
        options.append("--assume similarities")
    doubt = (
        f"the matrix looks like {'similarities' if seen.larger_is_nearer else 'distances'} between its rows. "
        f"Pass {' '.join(options)}, or --assume features to take its columns as features."
    )
    return HalfFilledDoubt(doubt) if seen.is_half_filled else doubt


def _doubt_about_domain(features: Features, select: SelectOptions, metric: str) -> str | None:
    domain = METRICS.get(metric, CUSTOM).domain
    if domain == "numbers":
        return None
    if domain == "places":
        return _doubt_about_axes(features)
    sample = _sample_of(features.matrix)
    if domain == "abundances" or not domains.looks_packed(sample):
        return domains.doubt_about(sample, metric, domain)
    if select.assumes("bytes"):
        return None
    is_usable_as_bytes = not domains.has_forbidden_negatives(sample, domain)
    otherwise = ", or --assume bytes if each is one feature" if is_usable_as_bytes else ""
    return f"the values look like bits packed eight to a byte. Pass --unpack-bits{otherwise}."


def _doubt_about_axes(features: Features) -> str | None:
    """Within 90 degrees of Greenwich, only the names show which is which. The values are judged with their units."""
    names = features.names or []
    latitudes = [name for name in names if LATITUDE.search(name)]
    longitudes = [name for name in names if LONGITUDE.search(name)]
    axes = latitudes + longitudes
    if len(latitudes) != 1 or len(longitudes) != 1 or names == axes:
        return None
    return f"haversine takes latitude, then longitude, and nothing else. Pass --columns {shlex.quote(','.join(axes))}."


def _sample_of(matrix: Matrix) -> Matrix:
    """With zeros for its gaps, which are refused elsewhere."""
    values_per_row = max(1, matrix.size // matrix.shape[0])
    count = min(MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS + SAMPLE_VALUES // values_per_row)
    # At random, since rows of several kinds may take turns.
    rows = np.random.default_rng(0).choice(matrix.shape[0], min(count, matrix.shape[0]), replace=False)
    sample = matrix[np.sort(rows)]
    return like(sample, np.nan_to_num(values_of(sample).astype(np.float64), posinf=0, neginf=0))
