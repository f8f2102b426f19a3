"""Which columns of a table are its features, and which name its rows."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
from helpers import axes_of, label_agreement, normal
from table_files import QUICK, features_of, frame_of, ids_of, named, opened, saved

from umapcli.io import tables
from umapcli.io.source import MatrixRequest
from umapcli.options.reading import SelectOptions

N = 400
COUNTER = np.arange(N)
MATRIX = normal(N, 4).astype(float).round(4)
FEATURES = named("x", 4)

pytestmark = pytest.mark.usefixtures("cli")
in_each_format = pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])


def drawn(low, high, replace=True, seed=0):
    return low + np.random.default_rng(seed).choice(high - low, N, replace=replace)


def measurements(**columns):
    return pd.DataFrame({"length": MATRIX[:, 0], "width": MATRIX[:, 1]} | columns)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_wide_table_embeds_only_its_features(cli, suffix):
    extras = {"cell_id": COUNTER * 7, "n": COUNTER + 1, "note": "text", "label": COUNTER % 3, "Time": COUNTER / 3}
    path = saved(frame_of(MATRIX, **extras).set_index(COUNTER[::-1] + 500), suffix, index=True)
    output = cli("run", path, *QUICK, out="out.parquet")
    assert [name for name in extras if repr(name) not in cli.last.err] == []
    assert pq.read_table(output)["cell_id"].to_pylist() == list(COUNTER * 7)
    assert np.array_equal(axes_of(output), cli.embed(MATRIX, *QUICK))
    assert np.array_equal(features_of(path, columns="x[01],Time").matrix, np.c_[MATRIX[:, :2], COUNTER / 3])


@in_each_format
@pytest.mark.parametrize("name", ["label", "distance_to_target", "id", "index", "sample_id"])
def test_a_name_excludes_only_whole_numbers(suffix, name):
    whole = drawn(0, 5).astype(float)
    assert features_of(saved(frame_of(MATRIX, **{name: whole}), suffix)).names == FEATURES
    whole[-1] += 0.5
    assert features_of(saved(frame_of(MATRIX, **{name: whole}), suffix)).names == [name, *FEATURES]


@in_each_format
@pytest.mark.parametrize(
    "ids",
    [COUNTER + 17, COUNTER * 10, drawn(0, 2 * N, False), drawn(10**6, 6 * 10**6, False), drawn(0, 10**6, False)],
    ids=["running", "in steps", "shuffled with gaps", "seven digits", "drawn evenly"],
)
@pytest.mark.parametrize("position", [0, 4])
def test_whole_numbers_under_any_name_can_be_the_ids(suffix, ids, position):
    frame = frame_of(MATRIX)
    frame.insert(position, "participant", ids)
    found = features_of(saved(frame, suffix))
    assert found.names == FEATURES
    assert found.rows.id_name == "participant"
    assert found.rows.ids.to_pylist() == ids.tolist()


@in_each_format
def test_the_first_rows_do_not_decide_alone(suffix):
    starts_counting = np.r_[COUNTER[:300], drawn(0, 300)[300:]]
    starts_unique = [*named("s", N - 1), "s0"]
    starts_empty = np.where(COUNTER < 300, np.nan, MATRIX[:, 2])
    path = saved(measurements(name=starts_unique, age=starts_counting, late=starts_empty, never=np.nan), suffix)
    assert opened(path).choose(MatrixRequest()).columns == ["length", "width", "age", "late"]
    assert ids_of(path) is None


@in_each_format
def test_whole_measurements_need_no_option(suffix):
    population = np.random.default_rng(0).lognormal(15, 1.5, N).astype(int)
    frame = measurements(flipper=drawn(170, 230), population=population, rooms=drawn(1, 7))
    assert features_of(saved(frame, suffix)).names == list(frame)


def test_columns_of_large_distinct_counts_are_no_ids():
    counts = np.column_stack([drawn(10**6, 10**7, False, seed) for seed in range(5)])
    found = features_of(saved(frame_of(counts), "csv"))
    assert np.array_equal(found.matrix, counts)
    assert found.rows.ids is None


def test_plink_components_without_a_header():
    samples = drawn(1000, 9000, False)[:50]
    found = features_of(saved(frame_of(MATRIX[:50], family=samples, person=samples), "csv", sep=" ", header=False))
    assert np.array_equal(found.matrix, MATRIX[:50])
    assert found.rows.ids.to_pylist() == samples.tolist()


def test_plink_genotypes():
    samples = drawn(1000, 90_000, False)
    pedigree = {"FID": samples // 50, "IID": samples, "PAT": samples[::-1], "MAT": 0, "SEX": 1, "PHENOTYPE": -9}
    dosages = np.random.default_rng(0).binomial(2, 0.3, (N, 30))
    found = features_of(saved(frame_of(dosages, **pedigree), "csv", sep=" "))
    assert np.array_equal(found.matrix, dosages)
    assert found.rows.ids.to_pylist() == samples.tolist()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    "frame, doubtful",
    [
        (frame_of(MATRIX, batch=COUNTER % 3), ["batch"]),
        (frame_of(MATRIX, batch=COUNTER // 300, **{"plate [a, b]": COUNTER % 40}), ["batch", "plate [a, b]"]),
        (measurements(species=COUNTER % 3), ["species"]),
        (measurements(step=COUNTER % 300), ["step"]),
        (frame_of((MATRIX > 0).astype(int), subject=drawn(1000, 9000)[COUNTER // 4]), ["subject"]),
        (frame_of(MATRIX, price=(10**7 * np.exp(MATRIX[:, 0] + COUNTER / 999)).astype(int)), ["price"]),
        (measurements(subject=drawn(10_000, 90_000)[COUNTER // 4]), ["subject"]),
    ],
    ids=["batch", "two", "lone code", "restarting count", "repeated ids", "distinct and first", "scattered repeats"],
)
def test_whole_numbers_in_doubt_are_refused_with_options_that_work(cli, suffix, frame, doubtful):
    path = saved(frame, suffix)
    expected = cli.embed(frame.drop(columns=doubtful).to_numpy(), *QUICK)
    message = cli.follow("run", path, *QUICK, "-o", "followed.npy")
    assert [name for name in doubtful if repr(name) not in message] == []
    assert np.array_equal(np.load("followed.npy"), expected)
    kept = message.split("(or --keep ")[1].split(")")[0].strip("'")
    assert features_of(path, keep=kept).names == list(frame.drop(columns=doubtful))
    everything = message.split("To embed all pass --columns ")[1].strip("'.")
    assert features_of(path, columns=everything).names == list(frame)


def test_numbers_stored_as_text_are_in_doubt(cli):
    path = saved(frame_of(MATRIX, dose=MATRIX[:, 0].astype(str), zip=drawn(100, 105).astype(str)), "parquet")
    assert "'dose' holds numbers as text" in cli.follow("run", path, *QUICK)
    assert np.array_equal(features_of(path, columns="dose,x1").matrix, MATRIX[:, :2])


def test_columns_that_cannot_be_embedded_are_refused(cli):
    path = saved(frame_of(MATRIX, kind="a"), "parquet")
    assert "'kind' holds text" in cli.fails("run", path, "--columns", "kind,x0")
    assert "no numeric or vector column" in cli.fails("run", saved(pd.DataFrame({"a": "b", "c": ["d"] * 9}), "csv"))
    pq.write_table(pa.table([MATRIX[:, 0], MATRIX[:, 1]], ["a", "a"]), "twice.parquet")
    assert "several columns are called 'a'" in cli.fails("run", "twice.parquet")
    assert "no rows" in cli.fails("run", saved(frame_of(MATRIX[:0]), "parquet"))


def test_a_kept_pattern_reserves_its_columns_but_a_bare_star_does_not():
    path = saved(frame_of(MATRIX, qc_a=MATRIX[:, 0], qc_b=MATRIX[:, 1]), "csv")
    assert features_of(path, keep="qc_*").names == FEATURES
    assert features_of(path, keep="*").names == ["qc_a", "qc_b", *FEATURES]


@pytest.mark.parametrize("genes", [named("g", N), drawn(1, 10**5, False).tolist()], ids=["symbols", "numbers"])
def test_the_cells_of_a_transposed_table_may_be_called_anything(genes):
    cells = {"Time": drawn(0, 9), "label": drawn(0, 3), "cell_id": COUNTER}
    path = saved(pd.DataFrame({"gene": genes} | cells), "csv")
    source = tables.open_file(path, SelectOptions(transpose=True), "text")
    assert source.choose(MatrixRequest()).columns == list(cells)
    assert source.ids()[1].to_pylist() == genes


def test_the_columns_of_a_distance_matrix_may_be_called_anything():
    names = ["time", "class", "index", "other"]
    path = saved(pd.DataFrame(np.abs(np.arange(4) - np.arange(4)[:, None]), names, names), "csv", index=True)
    assert opened(path).choose(MatrixRequest(is_precomputed=True)).columns == names


@in_each_format
def test_the_one_text_column_without_repeats_names_the_rows(suffix):
    names = ["NA", "null", *named("s", N - 2)]
    prose = [f"this is what row {at} says" for at in COUNTER]
    assert ids_of(saved(frame_of(MATRIX, family="f", person=names, remark=prose), suffix)) == names
    assert ids_of(saved(frame_of(MATRIX, family="f", person=names, other=names[::-1]), suffix)) is None
    assert ids_of(saved(pd.DataFrame({"text": prose, "v": MATRIX.tolist()}), suffix)) is None


@pytest.mark.parametrize(
    "index, name, expected",
    [
        (pd.RangeIndex(5, 5 + 2 * N, 2, name="visit"), "visit", list(range(5, 5 + 2 * N, 2))),
        (pd.RangeIndex(100, 100 + N), "id", list(range(100, 100 + N))),
        (pd.MultiIndex.from_arrays([COUNTER % 2, named("c", N)], names=["run", "cell"]), "cell", named("c", N)),
        (
            pd.MultiIndex.from_product([["a", "b"], range(N // 2)], names=["run", "cell"]),
            "run_cell",
            named("a_", N // 2) + named("b_", N // 2),
        ),
    ],
    ids=["named range", "range of a slice", "one unique level", "no unique level"],
)
def test_a_pandas_index_names_the_rows(index, name, expected):
    frame = frame_of(MATRIX).set_axis(index)
    frame.to_parquet("t.parquet", row_group_size=150)
    for source in (opened("t.parquet"), tables.open_in_memory(pa.Table.from_pandas(frame), SelectOptions())):
        assert source.choose(MatrixRequest()).columns == FEATURES
        assert source.ids()[0] == name
        assert source.ids()[1].to_pylist() == expected


def test_an_index_that_no_longer_fits_the_rows_is_ignored():
    table = pa.Table.from_pandas(frame_of(MATRIX).set_axis(pd.RangeIndex(1, N + 1, name="visit")))
    pq.write_table(table.slice(10), "t.parquet")
    assert ids_of("t.parquet") is None


def test_a_multi_level_index_in_csv():
    index = pd.MultiIndex.from_product([["a", "b"], range(N // 2)])
    found = features_of(saved(frame_of(MATRIX).set_axis(index), "csv", index=True))
    assert found.names == FEATURES
    assert found.rows.ids[-1].as_py() == "b_199"


@pytest.mark.parametrize(
    "ids", [[bytes([255, at]) * 8 for at in range(40)], pa.array(2**63 + np.arange(40, dtype="u8"))]
)
def test_binary_and_very_long_ids_survive_text(cli, ids):
    pq.write_table(pa.table({"key": ids, "v": list(normal(40, 3))}), "t.parquet")
    output = cli("run", "t.parquet", "--id", "key", *QUICK, out="t.csv")
    assert cli.json("evaluate", output, "--data", "t.parquet")["n_rows"] == 40


def test_text_that_a_spreadsheet_would_run_is_defused(cli):
    names = [f"=SUM(A{at})" for at in range(40)]
    path = saved(frame_of(normal(40, 3), id=names, sign=["-", "+1.5"] * 20), "parquet")
    output = pd.read_csv(cli("run", path, "--keep", "sign", *QUICK, out="t.csv"))
    assert output["id"].tolist() == [f"'{name}" for name in names]
    assert output["sign"][1] == "+1.5"
    assert cli.json("evaluate", "t.csv", "--data", path)["n_rows"] == 40


def test_inspect_says_what_run_would_do(cli):
    path = saved(frame_of(normal(60, 5), label="a", batch=np.arange(60) % 3), "parquet")
    assert "--columns" in cli.json("inspect", path)["run"]["refused"]
    found = cli.json("inspect", path, "--keep", "batch")
    assert found["run"]["shape"] == [60, 5]
    assert found["run"]["memory_bytes"] > 0
    assert "label" in found["columns"]
    cli("run", path, "--keep", "batch", "--model", "m.npz", *QUICK)
    for name, kind in (("t.umap.graph.npz", "graph"), ("m.npz", "model"), ("t.umap.parquet.json", "record")):
        assert cli.json("inspect", name)["kind"] == kind
        cli("inspect", name)
        assert "n_neighbors" in cli.last.out


def test_a_table_becomes_a_new_anndata(cli):
    matrix = normal(60, 4)
    path = saved(frame_of(matrix, name=named("r", 60), kind=["a", None] * 30, y=np.arange(60) % 3), "parquet")
    direct = cli("run", path, "--target", "y", "--keep", "kind", *QUICK, out="t.h5ad")
    cells = anndata.read_h5ad(direct)
    assert np.array_equal(cells.X, matrix)
    assert list(cells.var_names) == FEATURES
    assert cells.obs_names[1] == "r1"
    assert cells.obs["kind"].isna().sum() == 30
    staged = cli("layout", "t.graph.npz", "--data", path, *QUICK, out="staged.h5ad")
    assert staged.read_bytes() == direct.read_bytes()


def test_real_text_cytometry_and_chemistry(cli, shared):
    sentences = shared / "text/banking77_minilm.parquet"
    output = cli("run", sentences, "--metric", "cosine", "--keep", "category", out="t.parquet")
    assert label_agreement(axes_of(output), pq.read_table(output)["category"].to_numpy()) > 0.72
    cli.embed(shared / "cytometry/facs_diva.parquet", "--preprocess", "arcsinh", "--cofactor", 150, *QUICK)
    assert "'Time'" in cli.last.err
    assert cli.record()["inputs"][0]["shape"] == [83_411, 11]
    cli.embed(shared / "chem/hiv_morgan1024.npz", "--metric", "jaccard", *QUICK)
    assert cli.record()["diagnostics"]["n_duplicate_rows"] == 365
    assert cli.record()["diagnostics"]["knn_recall"] >= 0.95


@in_each_format
@pytest.mark.parametrize(
    "frame",
    [
        measurements(reads=(3e7 + 4e6 * normal(N, 1)[:, 0].astype(float)).astype(int)),
        measurements(rare_word=(COUNTER == 7) * 1.0),
        frame_of(np.c_[MATRIX, COUNTER % 2]),
        frame_of(np.c_[COUNTER % 3, COUNTER % 5, np.exp(8 + MATRIX[:, 0]).astype(int) // 10, COUNTER % 7]),
        frame_of(np.c_[COUNTER % 3, COUNTER % 5, COUNTER % 4]).assign(pay=np.exp(10 + MATRIX[:, 0]).astype(int)),
    ],
    ids=["long and heaped", "whole floats", "whole floats in a family", "one abundant taxon", "beside a survey"],
)
def test_unusual_measurements_are_features(suffix, frame):
    found = features_of(saved(frame, suffix))
    assert found.names == list(frame)
    assert found.rows.ids is None


@in_each_format
def test_ids_that_floats_cannot_tell_apart(suffix):
    posts = 15 * 10**16 + COUNTER
    found = features_of(saved(frame_of(MATRIX, sent=16 * 10**17 + COUNTER // 2, post=posts), suffix))
    assert found.names == FEATURES
    assert found.rows.ids.to_pylist() == posts.tolist()


def test_shuffled_ids_among_large_counts():
    counts = np.column_stack([drawn(0, 3000, seed=seed) for seed in range(6)])
    patients = drawn(100, 100 + 2 * N, False)
    found = features_of(saved(frame_of(counts).assign(patient=patients), "csv"))
    assert np.array_equal(found.matrix, counts)
    assert found.rows.ids.to_pylist() == patients.tolist()


def test_categories_that_spell_numbers_are_no_features():
    assert (
        features_of(saved(frame_of(MATRIX, dose=pd.Categorical(["0.5", "1.0"] * (N // 2))), "parquet")).names
        == FEATURES
    )


def test_a_running_number_with_a_late_letter_names_the_rows():
    samples = [*map(str, range(N - 1)), "17b"]
    assert features_of(saved(frame_of(MATRIX, sample=samples), "csv")).rows.ids.to_pylist() == samples


def test_use_is_not_ignored_beside_columns(cli):
    path = saved(frame_of(MATRIX), "csv")
    assert "Leave one out" in cli.fails("run", path, "--use", "x0", "--columns", "x1,x2", code=2)


@pytest.mark.parametrize(
    "scales, expected",
    [([500, 400, 600, 1, 1, 1, 1, 1, 1], "scale"), ([500, 1, 1, 1, 1, 1, 1, 1, 1], "none")],
    ids=["a whole family", "one member"],
)
def test_one_numbered_family_may_be_in_another_unit_than_the_next(cli, scales, expected):
    names = [f"{measure}{number}" for measure in ("area", "radius", "texture") for number in (1, 2, 3)]
    path = saved(pd.DataFrame(normal(N, 9) * scales, columns=names), "csv")
    assert cli.json("inspect", path)["run"]["preprocess"] == expected


def test_chromosomes_and_exons_are_no_samples():
    genes = {
        "Geneid": named("g", N),
        "Chr": ["1"] * (N - 1) + ["X"],
        "Start": [f"{at};{at + 90}" if at % 5 == 0 else str(at) for at in range(N)],
        "Length": drawn(100, 9000),
    }
    counts = np.column_stack([drawn(0, 50, seed=seed) for seed in range(4)])
    found = features_of(saved(frame_of(counts, **genes), "csv"), transpose=True)
    assert found.rows.ids.to_pylist() == FEATURES
    assert np.array_equal(found.matrix, counts.T)


def test_a_measurement_without_ties_in_a_short_table_is_a_feature():
    mass = np.random.default_rng(0).permutation(scipy.stats.norm(4000, 800).ppf(np.linspace(0.004, 0.996, 100)))
    assert features_of(saved(frame_of(MATRIX[:100]).assign(mass=mass.astype(int)), "csv")).names == [*FEATURES, "mass"]


def test_kept_values_arrive_unchanged_in_each_output(cli):
    scores = COUNTER / 4
    path = saved(frame_of(MATRIX, score=scores, section=["1.1", "2.0"] * (N // 2)), "csv")
    options = ("run", path, "--keep", "score,section", *QUICK)
    assert pd.read_csv(cli(*options, out="o.csv"), dtype=str)["score"].tolist() == list(map(repr, scores.tolist()))
    for kept in (pd.read_parquet(cli(*options, out="o.parquet")), anndata.read_h5ad(cli(*options, out="o.h5ad")).obs):
        assert kept["score"].tolist() == scores.tolist()
        assert kept["section"].tolist()[:2] == ["1.1", "2.0"]
    path = saved(frame_of(MATRIX, parent=pd.array([2**62 + 1, None] * (N // 2))), "parquet")
    output = cli("run", path, "--keep", "parent", *QUICK, out="long.h5ad")
    assert anndata.read_h5ad(output).obs["parent"].iloc[0] == str(2**62 + 1)
