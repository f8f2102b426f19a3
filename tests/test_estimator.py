"""`umapcli.UMAP` as scikit-learn and BERTopic use it."""

import copy
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import axes_of, blobs, label_agreement, normal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from umapcli import UMAP
from umapcli.api.parameters import SHARED_NAMES
from umapcli.options.commands import RunOptions
from umapcli.options.values import declared_options

EPOCHS = 20
QUICK = ("--n-epochs", EPOCHS)


def chebyshev(x, y):
    return np.abs(x - y).max()


@pytest.mark.filterwarnings("ignore::umapcli.errors.UmapcliWarning")
@parametrize_with_checks([UMAP(n_epochs=10)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_defaults_are_the_command_lines():
    defaults = {declaration.name: declaration.default for declaration in declared_options(RunOptions)}
    parameters = inspect.signature(UMAP).parameters
    differing = [name for name in (*SHARED_NAMES, "metric", "init") if parameters[name].default != defaults[name]]
    assert differing == ["n_components"]  # which the command line leaves open, for a start to settle


def test_the_graph_and_the_model_file_are_those_of_run(cli):
    data = blobs(400)[0]
    fitted = UMAP(metric="cosine", random_state=3, n_epochs=EPOCHS).fit(data[:300])
    cli.embed(data[:300], "--metric", "cosine", "--seed", 3, "--model", "run.npz", *QUICK)
    assert (fitted.graph_ != scipy.sparse.load_npz("embedded.graph.npz")).nnz == 0
    fitted.save("saved.npz")
    assert (cli.folder / "saved.npz").read_bytes() == (cli.folder / "run.npz").read_bytes()

    expected = axes_of(cli("transform", cli.save(data[300:], "new.npy"), "--model", "saved.npz", out="new.parquet"))
    loaded = UMAP.load("run.npz")
    assert np.array_equal(fitted.transform(data[300:]), expected)
    assert np.array_equal(loaded.transform(data[300:]), expected)
    assert np.array_equal(clone(loaded).fit_transform(data[:300]), loaded.embedding_)


def test_a_model_of_a_table_checks_the_columns(cli):
    frame = pd.DataFrame(normal(100, 3) * [1, 1, 500], columns=["a", "b", "c"])
    frame.to_parquet("t.parquet")
    expected = cli.embed("t.parquet", "--model", "m.npz", *QUICK)
    loaded = UMAP.load("m.npz")
    assert np.array_equal(loaded.transform(frame), expected)
    with pytest.raises(ValueError, match="same order"):
        loaded.transform(frame[["c", "b", "a"]])


@pytest.mark.parametrize("target_metric, flag", [("auto", "auto"), ("l2", "continuous")])
def test_y_supervises(cli, target_metric, flag):
    data, labels = blobs(300, apart=1)
    expected = cli.embed(data, "--target", cli.save(labels, "y.npy"), "--target-type", flag, *QUICK)
    for y in (labels, labels.tolist(), labels[:, None], pd.Series(labels)):
        assert np.array_equal(UMAP(target_metric=target_metric, n_epochs=EPOCHS).fit_transform(data, y), expected)


def test_missing_labels_are_unlabelled():
    data, labels = blobs(300, apart=1)
    is_known = np.arange(300) % 3 > 0
    expected = UMAP(n_epochs=EPOCHS).fit_transform(data, np.where(is_known, labels, -1))
    for y in (np.where(is_known, labels, np.nan), np.where(is_known, labels.astype(str).astype(object), None)):
        assert np.array_equal(UMAP(n_epochs=EPOCHS).fit_transform(data, y), expected)


def test_a_fit_does_not_depend_on_the_callers_arrays_afterwards():
    data = normal(200, 5)
    original = data.copy()
    fitted = UMAP(n_epochs=EPOCHS).fit(data)
    expected = fitted.embedding_.copy()
    data[:] = 0
    fitted.embedding_[:] = 0
    assert np.array_equal(fitted.transform(original), expected)


def test_a_custom_metric_survives_pickling_and_is_never_loaded_from_a_file(cli):
    data = normal(120, 4)
    fitted = UMAP(metric=chebyshev, n_epochs=EPOCHS).fit(data[:100])
    expected = fitted.transform(data[100:])
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).transform(data[100:]), expected)
    fitted.save("m.npz")
    with pytest.raises(ValueError, match="Pass that function as metric"):
        UMAP.load("m.npz")
    assert np.array_equal(UMAP.load("m.npz", metric=chebyshev).transform(data[100:]), expected)


def test_distances_are_fitted_but_place_no_new_rows():
    data, labels = blobs(200)
    distances = cdist(data, data)
    fitted = UMAP(metric="precomputed").fit(distances)
    assert label_agreement(fitted.embedding_, labels) > 0.99
    with pytest.raises(ValueError, match="needs the rows themselves"):
        fitted.transform(distances)


def test_an_unfitted_estimator_says_so(tmp_path):
    with pytest.raises(NotFittedError):
        UMAP().save(tmp_path / "m.npz")


def test_a_generator_serves_as_the_random_state():
    data = normal(60, 3)
    for make in (np.random.RandomState, np.random.default_rng):
        layouts = [UMAP(random_state=make(seed), n_epochs=EPOCHS).fit_transform(data).tobytes() for seed in (1, 1, 2)]
        assert layouts[0] == layouts[1] != layouts[2]


def test_it_serves_in_a_pipeline(digits):
    data, labels = digits
    steps = make_pipeline(UMAP(n_components=5, n_epochs=100), KNeighborsClassifier())
    assert cross_val_score(steps, data[:900], labels[:900], cv=2).min() > 0.88
    framed = UMAP(n_epochs=EPOCHS).set_output(transform="pandas").fit_transform(data[:50])
    assert list(framed.columns) == ["umap0", "umap1"]


def test_the_calls_that_bertopic_makes():
    embeddings, topics = blobs(400, 64)
    model = UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine", low_memory=False, random_state=42)
    reduced = model.fit_transform(embeddings, y=None)
    assert reduced.shape == (400, 5)
    assert label_agreement(np.nan_to_num(reduced), topics) > 0.99
    assert np.array_equal(model.fit(embeddings, y=None).transform(embeddings), reduced)
    assert np.array_equal(copy.deepcopy(model).transform(embeddings[:1]), reduced[:1])
    guided = model.fit_transform(embeddings, y=np.array([-1] * 300 + list(topics[300:])))
    assert label_agreement(guided, topics) > 0.99


def test_a_doubt_is_refused_until_a_parameter_settles_it():
    data = blobs(100)[0]
    distances = cdist(data, data)
    with pytest.raises(ValueError, match=r"metric='precomputed'.*assume='features'"):
        UMAP().fit(distances)
    fitted = UMAP(assume="features", n_epochs=EPOCHS).fit(distances)
    assert np.array_equal(fitted.transform(distances), fitted.embedding_)


def test_integers_are_labels_however_many_there_are():
    data = normal(400, 4)
    labels = np.arange(400) % 150 - 1
    expected = UMAP(target_metric="categorical", n_epochs=EPOCHS).fit_transform(data, labels)
    for y in (labels, pd.Series(labels, dtype="Int64").replace(-1, pd.NA)):
        assert np.array_equal(UMAP(n_epochs=EPOCHS).fit_transform(data, y), expected)


def test_labels_may_be_bins_or_words_beside_minus_one():
    data = normal(200, 4)
    bins = pd.cut(data[:, 0], [-1, 0, 1])
    expected = UMAP(n_epochs=EPOCHS).fit_transform(data, bins.codes)
    words = np.array(["low", "high", -1], object)[bins.codes]
    for y in (bins, words, ["low" if code == 0 else "high" if code == 1 else np.nan for code in bins.codes]):
        assert np.array_equal(UMAP(n_epochs=EPOCHS).fit_transform(data, y), expected)


@pytest.mark.parametrize("nothing", [-1, None, np.nan])
def test_a_y_without_any_label_does_not_supervise(nothing):
    data = normal(60, 3)
    model = UMAP(n_epochs=EPOCHS)
    assert np.array_equal(model.fit_transform(data, [nothing] * 60), model.fit_transform(data))


@pytest.mark.parametrize("names", [[0, 1, "extra"], ["a", "b", "a"]])
def test_a_frame_from_concat_serves(names):
    data = normal(60, 3)
    frame = pd.DataFrame(data, columns=names)
    placed = UMAP(n_epochs=EPOCHS).fit(frame).transform(frame)
    assert np.array_equal(placed, UMAP(n_epochs=EPOCHS).fit_transform(data))
    assert list(frame.columns) == names


def test_precomputed_knn_stands_in_for_the_search(cli):
    data = normal(200, 5)
    distances, indices = NearestNeighbors(n_neighbors=20).fit(data).kneighbors(data)
    np.savez("lists.npz", indices=indices, distances=distances)
    fitted = UMAP(precomputed_knn=(indices, distances, None), n_epochs=EPOCHS).fit(data)
    assert np.array_equal(fitted.embedding_, cli.embed("lists.npz", "--metric", "precomputed", *QUICK))
    assert abs(fitted.graph_ - UMAP(n_epochs=0).fit(data).graph_).max() < 1e-3
    with pytest.raises(ValueError, match="200 rows, but X has 199"):
        fitted.fit(data[1:])


def test_umap_learns_defaults_and_hints_change_nothing():
    data = normal(60, 3)
    hinted = UMAP(init="auto", precomputed_knn=(None, None, None), unique=True, angular_rp_forest=True, n_epochs=EPOCHS)
    assert np.array_equal(hinted.fit_transform(data), UMAP(n_epochs=EPOCHS).fit_transform(data))


def test_the_transform_seed_is_that_of_the_command(cli):
    data = normal(120, 3)
    fitted = UMAP(transform_seed=5, n_epochs=EPOCHS).fit(data[:100])
    fitted.save("m.npz")
    placed = cli("transform", cli.save(data[100:], "new.npy"), "--model", "m.npz", "--seed", 5, out="new.parquet")
    assert np.array_equal(fitted.transform(data[100:]), axes_of(placed))
    assert not np.array_equal(fitted.set_params(transform_seed=None).transform(data[100:]), axes_of(placed))


def test_a_metric_may_return_its_gradient_too():
    data = normal(60, 3)
    with_gradient = UMAP(metric=lambda x, y: (np.abs(x - y).max(), np.sign(x - y)), n_epochs=EPOCHS)
    assert np.array_equal(
        with_gradient.fit_transform(data), UMAP(metric=chebyshev, n_epochs=EPOCHS).fit_transform(data)
    )
    with pytest.raises(ValueError, match="Make it return one number"):
        UMAP(metric=lambda x, y: x).fit(data)
