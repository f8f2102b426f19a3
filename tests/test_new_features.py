"""New rows must have the model's features, on the model's scale."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import axes_of, normal

from umapcli.artifacts import Features, Rows
from umapcli.errors import DataError
from umapcli.io import stored
from umapcli.report import Report
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.transform import NewRows, place

pytestmark = pytest.mark.filterwarnings("ignore")

GENES = np.array([f"g{number}" for number in range(100)])
COUNTS = np.random.default_rng(0).poisson(1, (230, len(GENES))).astype(np.float32)
TRAINING, NEW = np.split(COUNTS, [200])
STORES = [np.asarray, scipy.sparse.csr_array]


def fit(cli, source, *options):
    return cli.embed(source, "--model", "model.npz", "--n-epochs", 20, *options)


def transform(cli, source, *options):
    return axes_of(cli("transform", source, "--model", "model.npz", *options, out="new.parquet"))


def refusal(cli, source):
    return cli.fails("transform", source, "--model", "model.npz")


def cells(matrix, names=GENES):
    path = Path("cells.h5ad")
    path.unlink(missing_ok=True)  # HDF5 does not overwrite a file that this process has open
    anndata.AnnData(matrix, var=pd.DataFrame(index=names)).write_h5ad(path)
    return path


def place_in_memory(cli, matrix, names=GENES, **keywords):
    model = stored.read_model(cli.folder / "model.npz")
    features = Features(matrix, Rows(matrix.shape[0]), list(names), kind="expression")
    return place(NewRows(features, **keywords), model, MetricSpec("euclidean", {}), model.lineage.seed, Report()).placed


@pytest.fixture
def table():
    return pd.DataFrame(normal(330, 5) * [1, 10, 100, 1, 1], columns=list("abcde"))


def test_table_columns_are_matched_by_name(cli, table):
    table[:300].to_parquet("training.parquet")
    fit(cli, "training.parquet", "--preprocess", "scale")
    new = table[300:]
    new.to_parquet("same.parquet")
    new[list("edcba")].assign(extra=1.5).to_csv("reordered.csv", index=False)
    assert np.array_equal(transform(cli, "reordered.csv"), transform(cli, "same.parquet"))
    new.drop(columns="c").to_parquet("short.parquet")
    assert "'c'" in refusal(cli, "short.parquet")


def test_columns_without_names_go_by_position_and_that_is_said(cli, table):
    table.to_parquet("named.parquet")
    fitted = fit(cli, "named.parquet")
    assert "fitted on 5" in refusal(cli, cli.save(table.to_numpy()[:, :4]))
    assert np.array_equal(transform(cli, cli.save(table.to_numpy())), fitted)
    assert "in its order: a, b, c" in cli.record("new.parquet")["diagnostics"]["warnings"][0]


def test_a_model_without_names_goes_by_position_and_that_is_said(cli, table):
    fitted = fit(cli, table.to_numpy())
    table.to_parquet("named.parquet")
    assert np.array_equal(transform(cli, "named.parquet"), fitted)
    assert "in this order: a, b, c" in cli.record("new.parquet")["diagnostics"]["warnings"][0]


@pytest.mark.parametrize("store", STORES)
def test_genes_are_matched_by_name(cli, store):
    fitted = fit(cli, cells(store(TRAINING)), "--n-top-genes", 60)
    assert np.array_equal(transform(cli, cells(store(TRAINING[:, ::-1]), GENES[::-1])), fitted)


@pytest.mark.parametrize("store", STORES)
def test_missing_genes_count_as_zero(cli, store):
    fit(cli, cells(store(TRAINING)), "--n-top-genes", 60)
    zeroed = NEW.copy()
    zeroed[:, :10] = 0
    expected = transform(cli, cells(store(zeroed)))

    lacking = cells(store(NEW[:, 10:]), GENES[10:])
    assert np.array_equal(transform(cli, lacking), expected)
    assert "10 missing genes" in cli.last.err
    assert cli.record("new.parquet")["diagnostics"]["missing_features"] == list(GENES[:10])

    written = anndata.read_h5ad(cli("transform", lacking, "--model", "model.npz", out="written.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], expected)
    assert "umap_novelty" in written.obs


def test_most_genes_must_be_there(cli):
    fit(cli, cells(TRAINING))
    assert "lacks 51" in refusal(cli, cells(NEW[:, 51:], GENES[51:]))


@pytest.mark.parametrize("n_markers", [12, 60])
def test_a_missing_marker_is_refused(cli, n_markers):
    intensities = 3 + normal(200, n_markers)
    markers = GENES[:n_markers]
    fitted = fit(cli, cells(intensities, markers))
    assert np.array_equal(transform(cli, cells(intensities[:, ::-1], markers[::-1])), fitted)
    assert "g0" in refusal(cli, cells(intensities[:, 1:], markers[1:]))

    fitted = fit(cli, cells(intensities[:, 1:], markers[1:]))
    assert np.array_equal(transform(cli, cells(intensities, markers)), fitted)


def test_a_name_may_repeat_only_if_the_model_does_not_use_it(cli):
    fitted = fit(cli, cells(TRAINING))
    wider = np.hstack([TRAINING, TRAINING[:, :2]])
    assert "g5. Make them unique" in refusal(cli, cells(wider, [*GENES, "g5", "other"]))
    assert np.array_equal(transform(cli, cells(wider, [*GENES, "other", "other"])), fitted)


def test_a_model_with_repeated_names_needs_the_same_columns(cli):
    names = np.append(GENES[:-1], "g5")
    fitted = fit(cli, cells(TRAINING, names))
    assert "in their order" in refusal(cli, cells(TRAINING[:, ::-1], names[::-1]))
    assert np.array_equal(transform(cli, cells(TRAINING, names)), fitted)


@pytest.mark.parametrize("recipe", ["lognorm", "tfidf"])
def test_a_second_normalisation_is_refused(cli, recipe):
    fit(cli, cells(TRAINING), "--preprocess", recipe)
    expected = transform(cli, cells(NEW))
    anndata.AnnData(np.log1p(NEW), var=pd.DataFrame(index=GENES), layers={"counts": NEW}).write_h5ad("logged.h5ad")
    assert "--assume counts" in refusal(cli, "logged.h5ad")
    assert np.array_equal(transform(cli, "logged.h5ad", "--use", "layers/counts"), expected)
    cli.follow("transform", "logged.h5ad", "--model", "model.npz")


def test_fractions_can_be_declared_counts(cli):
    """Library-size normalisation takes a common factor out again."""
    fit(cli, cells(TRAINING))
    expected = transform(cli, cells(NEW))
    assert np.array_equal(place_in_memory(cli, NEW / 4, assume_counts=True).positions, expected)


def test_negative_values_cannot_be_declared_counts(cli):
    fit(cli, cells(TRAINING))
    message = refusal(cli, cells(NEW - 0.5))
    assert "negative" in message
    assert "--assume" not in message


def test_a_model_of_declared_counts_takes_more_of_them(cli):
    estimates = cells(TRAINING * np.float32(1.1))
    fitted = fit(cli, estimates, "--preprocess", "lognorm", "--assume", "counts")
    assert np.array_equal(transform(cli, estimates), fitted)


def test_a_model_of_large_fractions_takes_more_of_them_but_no_logarithms(cli):
    estimates = (TRAINING + 1) * np.float32(10.1)
    fitted = fit(cli, cells(estimates), "--preprocess", "lognorm")
    assert np.array_equal(transform(cli, cells(estimates)), fitted)
    assert "normalised already" in refusal(cli, cells(np.log1p(estimates)))


def test_a_second_arcsinh_is_refused(cli):
    raw = 50 * np.exp(normal(200, 12))
    markers = GENES[:12]
    fitted = fit(cli, cells(raw, markers), "--preprocess", "arcsinh")
    transformed = np.arcsinh(raw / 5)
    assert "--assume counts" in refusal(cli, cells(transformed, markers))
    assert np.array_equal(transform(cli, cells(raw, markers)), fitted)
    assert np.isfinite(place_in_memory(cli, transformed, markers, assume_counts=True).positions).all()


def test_declaring_counts_is_refused_where_it_would_do_nothing(cli):
    fitted = fit(cli, cells(np.log1p(TRAINING)))
    with pytest.raises(DataError, match="Leave it out"):
        place_in_memory(cli, np.log1p(TRAINING), assume_counts=True)
    assert np.array_equal(place_in_memory(cli, np.log1p(TRAINING)).positions, fitted)


def test_raw_counts_are_refused_by_a_model_of_normalised_values(cli):
    fitted = fit(cli, cells(np.log1p(TRAINING)))
    assert "holds raw counts" in refusal(cli, cells(TRAINING))
    assert np.array_equal(transform(cli, cells(np.log1p(TRAINING))), fitted)


def test_a_model_of_counts_as_they_are_takes_counts(cli):
    fitted = fit(cli, cells(TRAINING), "--preprocess", "none")
    assert np.array_equal(transform(cli, cells(TRAINING)), fitted)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("recipe", ["lognorm", "scale", "none"])
@pytest.mark.parametrize("first_gene", [0, 10])
def test_the_callers_matrix_is_left_alone(cli, store, recipe, first_gene):
    fit(cli, cells(store(TRAINING)), "--preprocess", recipe)
    original = NEW[:, first_gene:]
    matrix = store(original.copy())
    place_in_memory(cli, matrix, GENES[first_gene:])
    assert np.array_equal(scipy.sparse.csr_array(matrix).toarray(), original)


def test_the_fits_own_dims_may_be_repeated_for_a_table(cli):
    pd.DataFrame(normal(60, 6), columns=list("abcdef")).to_parquet("t.parquet")
    fitted = fit(cli, "t.parquet", "--dims", "2:5")
    assert np.array_equal(transform(cli, "t.parquet", "--dims", "2:5"), fitted)


def test_new_rows_cannot_be_declared_similarities(cli):
    source = cli.save(normal(20, 20), "square.npy")
    fit(cli, source)
    assert "Leave it out" in cli.fails("transform", source, "--model", "model.npz", "--assume", "similarities", code=2)


def test_very_wide_sparse_rows_are_scaled_without_being_filled(cli):
    narrow = scipy.sparse.csr_array(COUNTS)
    wide = scipy.sparse.csr_array((narrow.data, narrow.indices * 1000, narrow.indptr), shape=(len(COUNTS), 1 << 17))
    scipy.sparse.save_npz("wide.npz", wide)
    fitted = fit(cli, "wide.npz", "--preprocess", "scale")
    standardised = COUNTS / COUNTS.std(axis=0, ddof=1)
    expected = np.sort(np.linalg.norm(standardised[:, None] - standardised, axis=2))[:, :15]
    assert np.allclose(np.load("embedded.graph.npz")["knn_distances"], expected, rtol=1e-4, atol=1e-4)
    assert stored.read_model(Path("model.npz")).points.shape[1] == len(GENES)
    assert np.array_equal(transform(cli, "wide.npz"), fitted)


def test_a_model_of_bits_refuses_other_codes(cli):
    bits = np.random.default_rng(0).integers(2, size=(200, 40)).astype("f4")
    cli.embed(bits, "--metric", "hamming", "--model", "m.npz")
    assert "other than 0 and 1" in cli.fails("transform", cli.save(2 * bits, "codes.npy"), "--model", "m.npz")
