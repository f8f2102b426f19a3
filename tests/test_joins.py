"""How the rows of coordinates, data, metadata and starts find each other."""

from pathlib import Path
from unittest import mock

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import axes_of, blobs, normal

from umapcli import plotting
from umapcli.io.joining import ids

N = 60
QUICK = ("--n-epochs", 10)
NAMES = [f"cell{row}" for row in range(N)]
NUMBERS = np.arange(N)


def features(**columns):
    values, _ = blobs(N, 4)
    frame = pd.DataFrame(values, columns=list("abcd")).astype(float).round(3)
    return pd.concat([pd.DataFrame(columns), frame], axis=1)


def metadata(**columns):
    """Metadata, in which `truth` is each row's number in the data plus a half."""
    return pd.DataFrame({"group": ["g", "h"] * (N // 2), **columns, "truth": NUMBERS + 0.5})


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def layout(**columns):
    """umap_1 is each row's number in the data."""
    return pd.DataFrame({**columns, "umap_1": NUMBERS.astype(float), "umap_2": normal(N, 1)[:, 0]})


def hovered(cli, *arguments, colour="truth"):
    """For each point of a picture, its x and the value of `truth`."""
    with mock.patch("umapcli.plotting.draw", wraps=plotting.draw) as draw:
        cli("plot", *arguments, "--color", colour, out="page.html")
    picture = draw.call_args.kwargs["picture"]
    return picture.coordinates.values[:, 0], picture.colourings[0].values


def assert_joined(cli, *arguments):
    xs, truths = hovered(cli, *arguments)
    assert np.array_equal(xs + 0.5, truths)


def assert_joined_to_run(cli, *arguments):
    """The points have the places that out.parquet gives their rows."""
    xs, truths = hovered(cli, *arguments)
    x_of_row = pd.read_parquet("out.parquet").set_index("id")["umap_1"]
    assert xs == pytest.approx(x_of_row[truths.astype(int)].to_numpy(), rel=1e-4)


@pytest.fixture
def embedded(cli):
    """data.csv, which has no ids, and its layout out.parquet."""
    features().assign(truth=NUMBERS + 0.5).to_csv("data.csv", index=False)
    cli("run", "data.csv", "--columns", "a,b,c,d", *QUICK, out="out.parquet")


@pytest.mark.parametrize(
    "offered, places",
    [
        (pa.array([8, 7]), [1, 0]),
        (pa.array([8.0, 7.0, 0.5]), [1, 0]),
        (pa.array(["8", "7", "x"]), [1, 0]),
        (pa.array(["8.0", "7.00"]), [1, 0]),
        (pa.array([8, None, 7], pa.uint8()), [2, 0]),
        (pa.array(["8", "7"]).dictionary_encode(), [1, 0]),
        (pa.array(["8", "7"], pa.string_view()), [1, 0]),
        (pa.array(["8", "007"]), [ids.MISSING, 0]),
    ],
)
@pytest.mark.parametrize("wanted", [[7, 8], [7.0, 8.0], ["7", "8"]])
def test_an_id_is_its_value_whatever_its_type(wanted, offered, places):
    assert ids.find(pa.chunked_array([wanted]), pa.chunked_array([offered])).tolist() == places


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "ours, theirs", [(NAMES, NAMES), (NUMBERS / 4, NUMBERS / 4), (NUMBERS * 7 + 100, NUMBERS * 7 + 100.0)]
)
def test_any_column_of_the_metadata_may_hold_the_ids(cli, ours, theirs, suffix):
    layout(id=pd.Series(ours).astype(str)).to_parquet("layout.parquet")
    table = shuffled(metadata(id=[f"other{row}" for row in range(N)], whatever=theirs))
    getattr(table, f"to_{suffix}")(f"meta.{suffix}", index=False)
    assert_joined(cli, "layout.parquet", "--data", f"meta.{suffix}")
    assert "'whatever'" in cli.last.err


def test_any_column_of_the_coordinates_may_hold_the_datas_ids(cli):
    shuffled(layout().assign(cell=NAMES)).reset_index(drop=True).to_csv("l.csv")
    metadata(id=NAMES).to_csv("meta.csv", index=False)
    assert_joined(cli, "l.csv", "--data", "meta.csv")


def test_ids_are_found_in_a_wide_table(cli):
    layout(id=NAMES).to_parquet("layout.parquet")
    wide = pd.DataFrame(normal(N, 150)).add_prefix("gene")
    shuffled(pd.concat([wide, metadata(id=NUMBERS, cell=NAMES)], axis=1)).to_csv("wide.csv", index=False)
    assert_joined(cli, "layout.parquet", "--data", "wide.csv")


def test_metadata_may_have_other_rows_and_repeat_only_those(cli):
    layout(id=NAMES).to_parquet("layout.parquet")
    others = pd.DataFrame({"cell": ["x", "x", None]})
    shuffled(pd.concat([metadata(cell=NAMES), others])).to_csv("meta.csv", index=False)
    assert_joined(cli, "layout.parquet", "--data", "meta.csv")
    pd.concat([metadata(cell=NAMES), metadata(cell=NAMES)[:1]]).to_csv("meta.csv", index=False)
    assert "ids repeat" in cli.fails("plot", "layout.parquet", "--data", "meta.csv", "-o", "p.html")


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (NAMES, {"id": [f"{name}-1" for name in NAMES]}),
        (NAMES, {"cell": [*NAMES[:-2], "x", "x"]}),
        ([f"{row:03}" for row in range(N)], {"id": NUMBERS}),
        (NUMBERS + 1000, {"id": NAMES}),
        (NUMBERS + 1, {"id": NUMBERS}),
    ],
)
def test_ids_that_do_not_match_are_refused(cli, ours, theirs):
    layout(id=ours).to_parquet("layout.parquet")
    metadata(**theirs).to_parquet("meta.parquet")
    assert "lacks" in cli.fails("plot", "layout.parquet", "--data", "meta.parquet", "-o", "p.html")


def test_two_columns_with_the_ids_are_a_doubt(cli):
    layout(id=NAMES).to_parquet("layout.parquet")
    metadata(cell=NAMES, partner=NAMES[::-1]).to_csv("meta.csv", index=False)
    assert "cell, partner" in cli.follow("plot", "layout.parquet", "--data", "meta.csv", "-o", "p.html")
    assert_joined(cli, "layout.parquet", "--data", "meta.csv", "--id", "cell")


def save_with_index(frame, name, first):
    """As pandas does from 0, and R from 1."""
    frame.set_axis(np.arange(len(frame)) + first).to_csv(name)


@pytest.mark.parametrize("first", [0, 1])
def test_a_titled_column_of_ids_is_preferred_to_a_bare_index(cli, first):
    layout(sample_id=NUMBERS + first).to_parquet("layout.parquet")
    save_with_index(shuffled(metadata(subject=NUMBERS + first)), "meta.csv", first)
    assert_joined(cli, "layout.parquet", "--data", "meta.csv")


def test_ids_that_came_from_a_bare_index_are_not_looked_for_among_ranks(cli):
    save_with_index(layout(), "layout.csv", 1)
    save_with_index(metadata(rank=NUMBERS[::-1] + 1), "meta.csv", 1)
    assert_joined(cli, "layout.csv", "--data", "meta.csv")


def test_numbers_in_columns_of_one_name_are_preferred_to_two_bare_indexes(cli):
    save_with_index(layout().assign(patient=NUMBERS * 7 + 300), "layout.csv", 0)
    save_with_index(shuffled(metadata(patient=NUMBERS * 7 + 300)), "meta.csv", 0)
    assert_joined(cli, "layout.csv", "--data", "meta.csv")


@pytest.mark.parametrize("own_ids", [{}, {"barcode": NAMES}])
@pytest.mark.parametrize("first", [0, 1])
def test_a_file_with_only_a_bare_index_is_matched_by_position(cli, own_ids, first):
    save_with_index(layout(**own_ids), "layout.csv", 1 - first)
    save_with_index(metadata(), "meta.csv", first)
    assert_joined(cli, "layout.csv", "--data", "meta.csv")
    assert "Matching the rows" in cli.last.err


@pytest.mark.parametrize("first", [0, 1])
def test_a_bare_index_does_not_index_a_longer_file(cli, first):
    save_with_index(layout()[10:], "layout.csv", first)
    metadata().to_csv("meta.csv", index=False)
    assert "has 60 rows" in cli.fails("plot", "layout.csv", "--data", "meta.csv", "-o", "p.html")


def test_ids_of_another_kind_may_be_removed(cli):
    layout(id=NAMES).to_parquet("layout.parquet")
    metadata(title=[f"title{row}" for row in range(N)]).to_csv("meta.csv", index=False)
    message = cli.fails("plot", "layout.parquet", "--data", "meta.csv", "-o", "p.html")
    assert "'title' begins with 'title0'" in message
    assert "remove that column" in message
    pd.read_csv("meta.csv").drop(columns="title").to_csv("meta.csv", index=False)
    assert_joined(cli, "layout.parquet", "--data", "meta.csv")


@pytest.mark.parametrize("step", ["D", "6h"])
def test_times_are_ids_however_many_zeros_they_are_written_with(cli, step):
    times = pd.date_range("2020-01-01", periods=N, freq=step)
    layout(id=times).to_parquet("layout.parquet")
    shuffled(metadata(day=times)).to_csv("meta.csv", index=False)
    assert_joined(cli, "layout.parquet", "--data", "meta.csv")


def test_position_serves_and_is_said(cli):
    layout(id=NAMES).to_parquet("layout.parquet")
    metadata().to_csv("meta.csv", index=False)
    assert_joined(cli, "layout.parquet", "--data", "meta.csv")
    assert "by position" in cli.last.err
    metadata()[1:].to_csv("meta.csv", index=False)
    assert "has 59 rows" in cli.fails("plot", "layout.parquet", "--data", "meta.csv", "-o", "p.html")


@pytest.mark.parametrize("with_index", [False, True])
@pytest.mark.parametrize("rows", [slice(None), slice(20), slice(30, None)])
def test_row_numbers_index_the_data_after_sorting_filtering_and_saving(cli, embedded, rows, with_index):
    table = pd.read_parquet("out.parquet")[rows].sort_values("umap_2")
    table.reset_index(drop=True).to_csv("again.csv", index=with_index)
    assert_joined_to_run(cli, "again.csv", "--data", "data.csv")


@pytest.mark.parametrize("own_ids", [{}, {"id": NAMES}, {"id": NUMBERS + 1}])
def test_row_numbers_index_metadata_whatever_it_calls_its_rows(cli, embedded, own_ids):
    metadata(**own_ids).to_csv("meta.csv", index=False)
    assert_joined_to_run(cli, "out.parquet", "--data", "meta.csv")
    pd.read_parquet("out.parquet").sort_values("umap_2").to_parquet("sorted.parquet", index=False)
    assert_joined_to_run(cli, "sorted.parquet", "--data", "meta.csv")


def test_row_numbers_are_joined_with_row_numbers_and_index_a_side_file(cli, embedded):
    shuffled(metadata(id=NUMBERS)).to_csv("meta.csv", index=False)
    assert_joined_to_run(cli, "out.parquet", "--data", "meta.csv")
    shuffled(layout(id=NUMBERS)).to_parquet("layout.parquet", index=False)
    cli.save(NUMBERS + 0.5, "truth.npy")
    xs, truths = hovered(cli, "layout.parquet", colour="truth.npy")
    assert np.array_equal(xs + 0.5, truths)


def test_a_longer_file_without_ids_is_not_the_datas_rows(cli, embedded):
    pd.concat([metadata(), metadata()[:1]]).to_csv("meta.csv", index=False)
    assert "has 61 rows" in cli.fails("plot", "out.parquet", "--data", "meta.csv", "-o", "p.html")


@pytest.mark.parametrize("first", [0, 1])
def test_a_tables_own_running_ids_are_joined_by_value(cli, first):
    layout(id=NUMBERS + first)[5:].to_csv("layout.csv", index=False)
    shuffled(metadata(id=NUMBERS + first)).to_csv("meta.csv", index=False)
    assert_joined(cli, "layout.csv", "--data", "meta.csv")


def test_a_subset_is_found_among_all_rows(cli):
    features().assign(truth=NUMBERS + 0.5, half=["p"] * 30 + ["q"] * 30).to_csv("data.csv", index=False)
    metadata().to_csv("meta.csv", index=False)
    for half in "pq":
        cli("run", "data.csv", "--keep", "truth", "--where", f"half={half}", *QUICK, out="out.parquet")
        assert_joined_to_run(cli, "out.parquet", "--data", "data.csv")
        assert_joined_to_run(cli, "out.parquet", "--data", "meta.csv")


def test_our_csv_is_read_without_its_quotes(cli):
    names = [f"-{row}x" for row in range(N)]
    table = features(**{"@id": names, "=kind": ["+a", "'b"] * (N // 2)})
    table.to_parquet("data.parquet")
    cli("run", "data.parquet", "--id", "@id", "--keep", "=kind", *QUICK, out="out.csv")
    assert Path("out.csv").read_text().startswith('"\'@id","umap_1","umap_2","\'=kind"\n"\'-0x"')
    shuffled(pd.read_csv("out.csv")).to_csv("again.csv", index=False)
    table.drop(columns="=kind").to_parquet("bare.parquet")
    for name in ("out.csv", "again.csv"):
        found = cli.json("evaluate", name, "--data", "bare.parquet", "--labels", "=kind", "--per-point", "p.parquet")
        assert [entry["label"] for entry in found["labels"]["classes"]] == ["'b", "+a"]
        assert sorted(pd.read_parquet("p.parquet")["@id"]) == sorted(names)


COMMANDS = [
    ("plot", "out.parquet", "-o", "p.html"),
    ("evaluate", "out.parquet"),
    ("evaluate", "out.parquet", "--dims", 2),
    ("layout", "out.graph.npz", "-o", "again.parquet"),
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["data.csv", "copy.csv"])
def test_reordered_data_without_ids_is_refused(cli, command, name):
    features().to_csv("data.csv", index=False)
    cli("run", "data.csv", *QUICK, out="out.parquet")
    shuffled(features()).to_csv(name, index=False)
    assert "is not the data" in cli.fails(*command, "--data", name)
    features().to_csv(name, index=False)
    cli(*command, "--data", name)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("first", [0, 1])
def test_reordered_data_under_a_new_bare_index_is_refused(cli, command, first):
    table = features() / 7
    save_with_index(table, "data.csv", first)
    cli("run", "data.csv", *QUICK, out="out.parquet")
    saved = pd.read_csv("data.csv", index_col=0).assign(new=NUMBERS / 3)
    for kept_index in (saved, shuffled(saved)):
        kept_index.to_csv("data.csv")
        cli(*command, "--data", "data.csv")
    save_with_index(shuffled(table), "data.csv", first)
    assert "is not the data" in cli.fails(*command, "--data", "data.csv")


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("values", [NUMBERS % 3, np.where(NUMBERS % 2, NUMBERS / 7, np.nan), NAMES, NUMBERS[::-1]])
def test_a_new_column_changes_no_row(cli, place, values):
    table = features()
    table.to_csv("data.csv", index=False)
    cli("run", "data.csv", *QUICK, out="out.parquet")
    before = cli.json("evaluate", "out.parquet", "--data", "data.csv")["trustworthiness"]
    table.insert(place, "new", values)
    table.to_csv("data.csv", index=False)
    assert cli.json("evaluate", "out.parquet", "--data", "data.csv")["trustworthiness"] == before


@pytest.mark.parametrize("command", [*COMMANDS, ("init", "out.graph.npz", "--init", "pca", "-o", "start.npy")])
def test_data_is_recognised_after_another_tool_has_added_to_it_and_saved_it(cli, command):
    table = features() / 7
    table.to_csv("data.csv", index=False)
    cli("run", "data.csv", *QUICK, out="out.parquet")
    table = table.assign(last=NUMBERS / 3)[["last", *"dcba"]].assign(other=NUMBERS / 9)
    table.to_csv("data.csv", index=False, float_format="%.15g")  # as R writes
    cli(*command, "--data", "data.csv")
    table[::-1].to_csv("data.csv", index=False, float_format="%.15g")
    assert "is not the data" in cli.fails(*command, "--data", "data.csv")


@pytest.mark.parametrize("own_ids", [{}, {"cell": NAMES}])
def test_a_new_column_is_no_part_of_a_pca_start(cli, own_ids):
    features(**own_ids).to_csv("data.csv", index=False)
    graph = cli("graph", "data.csv", out="g.npz")
    start = ("init", graph, "--init", "pca", "--data", "data.csv")
    before = np.load(cli(*start, out="start.npy"))
    features(**own_ids, new=NUMBERS * 1.5).to_csv("data.csv", index=False)
    assert np.array_equal(np.load(cli(*start, out="start.npy")), before)


def test_metadata_is_not_taken_for_the_data_because_neither_has_a_header(cli):
    np.savetxt("data.csv", normal(N, 2), delimiter=",")
    cli("run", "data.csv", *QUICK, out="out.parquet")
    metadata().to_csv("meta.csv", index=False, header=False)
    cli("plot", "out.parquet", "--data", "meta.csv", "--header", "no", "--color", "f0", out="p.html")


def test_a_table_too_wide_for_its_record_to_name_may_gain_a_last_column(cli):
    table = pd.DataFrame(normal(N, 1001)).add_prefix("d")
    table.to_parquet("data.parquet")
    cli("run", "data.parquet", *QUICK, out="out.parquet")
    assert "columns" not in cli.record("out.parquet")["inputs"][0]
    table.assign(truth=NUMBERS + 0.5).to_parquet("data.parquet")
    assert_joined_to_run(cli, "out.parquet", "--data", "data.parquet")


def test_metadata_is_not_read_with_the_datas_options(cli):
    Path("data.csv").write_text("a title\n" + features().to_csv(index=False, sep=";", decimal=","))
    cli("run", "data.csv", "--skip-lines", 1, "--decimal", ",", *QUICK, out="out.parquet")
    metadata().to_csv("meta.csv", index=False)
    assert_joined_to_run(cli, "out.parquet", "--data", "meta.csv")
    cli("plot", "out.parquet", "--data", "data.csv", "--color", "a", out="a.svg")


@pytest.mark.parametrize("own_ids", [{}, {"cell": NAMES}])
def test_a_sorted_start_is_put_in_the_graphs_order(cli, own_ids):
    features(**own_ids).to_csv("data.csv", index=False)
    graph = cli("graph", "data.csv", out="g.npz")
    starts = [layout(id=NUMBERS), layout(id=NUMBERS[::-1]).assign(name=NAMES)]
    for start in starts[: 1 + len(own_ids)]:
        shuffled(start).to_csv("start.csv", index=False)
        result = cli("layout", graph, "--init", "start.csv", "--n-epochs", 0, out="same.parquet")
        assert np.array_equal(axes_of(result)[:, 0], NUMBERS)


def test_layout_finds_the_graphs_ids_in_any_column_of_the_data(cli):
    features(cell=NAMES).to_csv("data.csv", index=False)
    cli("run", "data.csv", *QUICK, out="out.parquet")
    obs = pd.DataFrame({"barcode": NAMES[::-1]}, index=[f"renamed{row}" for row in range(N)])
    anndata.AnnData(normal(N, 3), obs).write_h5ad("cells.h5ad")
    written = cli("layout", "out.graph.npz", "--data", "cells.h5ad", *QUICK, out="with.h5ad")
    assert np.array_equal(anndata.read_h5ad(written).obsm["X_umap"], axes_of("out.parquet")[::-1])


def test_reordered_data_with_ids_gives_the_same_scores(cli):
    features(cell=NAMES).to_parquet("data.parquet")
    cli("run", "data.parquet", *QUICK, out="out.parquet")
    before = cli.json("evaluate", "out.parquet", "--data", "data.parquet")["trustworthiness"]
    pq.write_table(pq.read_table("data.parquet").take(NUMBERS[::-1]), "data.parquet")
    assert cli.json("evaluate", "out.parquet", "--data", "data.parquet")["trustworthiness"] == before
    assert "matched by id" in cli.last.err
