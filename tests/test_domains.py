"""Values that a metric cannot compare are refused, with a remedy that works. Ordinary values are not."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import normal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

SHAPE = (150, 64)
HAVERSINE = ("--metric", "haversine")
IN_DEGREES = ("--metric-arg", "degrees=1")


def rng():
    return np.random.default_rng(0)


def follow(cli, source, *options):
    source = cli.save(source) if isinstance(source, np.ndarray) else source
    return cli.follow("graph", source, *options, "-o", "built.npz")


def assert_built_with(truth):
    np.testing.assert_allclose(np.load("built.npz")["knn_distances"], np.sort(truth)[:, :15], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("metric", ["jaccard", "yule", "hellinger", "jensenshannon", "braycurtis"])
def test_negative_values_are_refused(cli, metric):
    assert "negative" in follow(cli, normal(*SHAPE), "--metric", metric)


@pytest.mark.parametrize("metric", ["jaccard", "hellinger", "jensenshannon", "braycurtis"])
def test_negative_new_rows_are_refused(cli, metric):
    counts = rng().poisson(0.7, SHAPE)
    cli.embed(counts, "--metric", metric, "--model", "model.npz", "--n-epochs", 5)
    assert "negative" in cli.fails("transform", cli.save(normal(*SHAPE), "new.npy"), "--model", "model.npz")


def test_one_negative_value_among_many_is_refused(cli):
    shares = rng().random((3000, 8))
    shares[1234, 5] = -1
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(shares))
    for source in (cli.save(shares), "sparse.npz"):
        assert "negative" in cli.fails("graph", source, "--metric", "hellinger")


@pytest.mark.parametrize("metric, fact", [("jaccard", "same set"), ("matching", "same set"), ("hamming", "continuous")])
def test_continuous_values_are_refused(cli, metric, fact):
    assert fact in follow(cli, rng().random(SHAPE), "--metric", metric)


@pytest.mark.parametrize("codes", [[-1, 1], [1, 2]])
def test_two_codes_without_a_zero_are_offered_hamming(cli, codes):
    rows = rng().choice(codes, SHAPE)
    follow(cli, rows, "--metric", "jaccard")
    assert_built_with(cdist(rows, rows, "hamming"))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("density", [0.5, 0.05])
@pytest.mark.parametrize("is_signed", [False, True], ids=["uint8", "int8"])
def test_packed_bits_are_refused_and_then_unpacked(cli, metric, density, is_signed):
    bits = rng().random((150, 512)) < density
    packed = np.packbits(bits, axis=1)
    if is_signed:
        packed = (packed.astype(np.int16) - 128).astype(np.int8)
    assert "packed" in follow(cli, packed, "--metric", metric)
    assert_built_with(cdist(bits, bits, metric))


def test_packed_keys_of_uneven_frequency_are_refused(cli):
    bits = rng().random(SHAPE) < np.random.default_rng(9).beta(0.5, 1.5, SHAPE[1])
    assert "packed" in follow(cli, np.packbits(bits, axis=1), "--metric", "hamming")
    assert_built_with(cdist(bits, bits, "hamming"))


def test_bytes_can_be_codes(cli):
    codes = rng().integers(256, size=SHAPE, dtype=np.uint8)
    assert "--assume bytes" in cli.fails("graph", cli.save(codes), "--metric", "hamming")
    cli.graph(codes, "--metric", "hamming", "--assume", "bytes")
    assert_built_with(cdist(codes, codes, "hamming"))


ORDINARY = {
    "bits": (rng().integers(2, size=SHAPE, dtype=np.uint8), "jaccard"),
    "masks": (rng().integers(2, size=SHAPE, dtype=np.uint8) * 255, "jaccard"),
    "count fingerprints": ((rng().zipf(1.8, SHAPE) - 1).clip(max=255).astype(np.uint8), "jaccard"),
    "weights of words": (rng().random(SHAPE) * (rng().random(SHAPE) < 0.3), "jaccard"),
    "signed hashes": (rng().choice([-0.2, 0, 0.2], (150, 1000), p=[0.03, 0.94, 0.03]), "jaccard"),
    "genotypes": (rng().integers(-1, 3, SHAPE, dtype=np.int8), "hamming"),
    "categories": (rng().integers(1, 21, SHAPE, dtype=np.uint8), "hamming"),
    "letters": (rng().choice(np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY-", np.uint8), SHAPE), "hamming"),
    "half stars": (rng().integers(1, 11, SHAPE) / 2, "hamming"),
    "minhashes": (rng().integers(1000, size=SHAPE), "hamming"),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_values_are_taken_without_doubt(cli, kind):
    rows, metric = ORDINARY[kind]
    cli.graph(rows, "--metric", metric)
    compared = rows != 0 if metric == "jaccard" else rows
    assert_built_with(cdist(compared, compared, metric))


@pytest.mark.parametrize("corners", [([-80, -170], [80, 170]), ([1.2, 103.6], [1.5, 104])], ids=["world", "Singapore"])
def test_degrees_are_refused_and_then_converted(cli, corners):
    places = rng().uniform(*corners, (150, 2))
    assert "degrees" in follow(cli, places, *HAVERSINE)
    assert_built_with(haversine_distances(np.radians(places)))


def test_longitude_first_is_refused(cli):
    places = rng().uniform([25, -125], [49, -70], (150, 2))
    for units in (IN_DEGREES, ()):
        assert "latitude first" in cli.fails("graph", cli.save(places[:, ::-1]), *HAVERSINE, *units)
    assert "latitude first" in cli.fails("graph", cli.save(np.radians(places[:, ::-1])), *HAVERSINE)
    cli.graph(places, *HAVERSINE, *IN_DEGREES)
    assert_built_with(haversine_distances(np.radians(places)))


def test_the_names_tell_longitude_from_latitude(cli):
    places = rng().uniform([40, -5], [55, 20], (150, 2))
    pd.DataFrame({"pickup_lon": places[:, 1], "pickup_lat": places[:, 0]}).to_csv("places.csv", index=False)
    assert "--columns pickup_lat,pickup_lon" in follow(cli, "places.csv", *HAVERSINE, *IN_DEGREES)
    assert_built_with(haversine_distances(np.radians(places)))


def test_what_is_no_place_is_refused(cli):
    assert "projected" in follow(cli, rng().uniform(1e5, 2e5, (150, 2)), *HAVERSINE)
    assert "not 3 columns" in cli.fails("graph", cli.save(rng().random((150, 3))), *HAVERSINE)


def test_new_places_must_be_in_the_models_units(cli):
    places = rng().uniform([-1, -3], [1, 3], (150, 2))
    layout = cli.embed(places, *HAVERSINE, "--model", "model.npz", "--n-epochs", 5)
    assert "in radians" in cli.fails("transform", cli.save(np.degrees(places), "new.npy"), "--model", "model.npz")
    assert np.array_equal(np.load(cli("transform", "data.npy", "--model", "model.npz", out="placed.npy")), layout)


def test_bits_are_sets_however_few_are_zero(cli):
    bits = np.ones((200, 300), bool)
    bits[np.arange(200), np.arange(200)] = False
    distances = cli.graph(cli.save(bits, "bits.npy"), "--metric", "jaccard")["knn_distances"]
    assert np.allclose(distances[:, 1:], 2 / 300)
