"""A vector in each row of a table: as a list, or as text."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from helpers import normal
from table_files import QUICK, features_of, named, opened, saved, written

from umapcli.io.source import MatrixRequest

N = 40
MATRIX = normal(N, 24).astype(float).round(4)
STARS = np.arange(N) % 5

pytestmark = pytest.mark.usefixtures("cli")


def between(row, separator):
    return separator.join(map(str, row))


SPELLINGS = {
    "JSON": lambda row: json.dumps(row.tolist()),
    "Postgres": lambda row: "{" + between(row, ",") + "}",
    "tuple": lambda row: str(tuple(row.tolist())),
    "numpy, wrapped": str,
    "numpy's repr": lambda row: repr(row.astype("f4")),
    "list of numpy scalars": lambda row: str(list(row)),
    "one row of a matrix": lambda row: str(row[None]),
    "commas": lambda row: between(row, ","),
    "spaces": lambda row: between(row, " "),
    "semicolons": lambda row: between(row, ";"),
    "a comma after each": lambda row: between(row, ",") + ",",
}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_vector_stored_as_text_wins_over_scalars(suffix, spelling):
    texts = [SPELLINGS[spelling](row) for row in MATRIX]
    found = features_of(saved(pd.DataFrame({"doc": named("d", N), "stars": STARS, "v": texts}), suffix))
    assert np.array_equal(found.matrix, MATRIX)
    assert found.names is None
    assert found.rows.ids.to_pylist() == named("d", N)


@pytest.mark.parametrize("spelling", ["JSON", "numpy, wrapped", "spaces", "commas"])
@pytest.mark.parametrize("separator, name", [(",", "t.csv"), ("\t", "t.tsv"), ("\t", "t.txt")])
@pytest.mark.parametrize("columns", [["v"], ["doc", "v"]])
@pytest.mark.parametrize("has_header", [True, False])
def test_vectors_do_not_mislead_about_the_separator(spelling, separator, name, columns, has_header):
    frame = pd.DataFrame({"doc": named("d", N), "v": [SPELLINGS[spelling](row) for row in MATRIX]})
    path = written(frame[columns].to_csv(sep=separator, index=False, header=has_header), name)
    assert np.array_equal(features_of(path).matrix, MATRIX)


def test_markdown_beside_wrapped_vectors():
    texts = [f'# Title {at}\n\nSome, "text"\n\n# More' for at in range(N)]
    found = features_of(saved(pd.DataFrame({"text": texts, "v": list(map(str, MATRIX))}), "csv"), keep="text")
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.kept["text"].to_pylist() == texts


def test_vectors_that_the_separator_cuts_are_refused(cli):
    lines = "id,v\n" + "".join(f"r{at},{row}\n" for at, row in enumerate(MATRIX.tolist()))
    assert "Put quotes around" in cli.fails("run", written(lines))
    assert np.array_equal(features_of(written(lines.replace("[", '"[').replace("]", ']"'))).matrix, MATRIX)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("width", [10, 24])
def test_strings_of_bits(suffix, width):
    bits = MATRIX[:, :width] > 0
    bits[:, 0] = True
    frame = pd.DataFrame({"weight": MATRIX[:, 0], "fp": [between(row.astype(int), "") for row in bits]})
    assert np.array_equal(features_of(saved(frame, suffix)).matrix, bits)


@pytest.mark.parametrize("first_cut_row", [0, N - 1])
def test_vectors_that_numpy_cut_short_are_refused(cli, first_cut_row):
    texts = [np.array2string(row, threshold=5 if at >= first_cut_row else 99) for at, row in enumerate(MATRIX)]
    assert "cut short" in cli.fails("run", saved(pd.DataFrame({"stars": STARS, "v": texts}), "csv"))
    assert features_of(saved(pd.DataFrame({"stars": STARS, "v": MATRIX.tolist()}), "csv")).selection == "v"


@pytest.mark.parametrize("bad, fact", [(None, "a null"), ("[1.5, 2]", "2 values, not 24"), ("[]", "a null")])
def test_a_bad_text_vector_is_an_invalid_row(cli, bad, fact):
    texts = [bad, *map(json.dumps, MATRIX[1:].tolist())]
    path = saved(pd.DataFrame({"id": named("r", N), "v": texts}), "csv")
    message = cli.follow("run", path, *QUICK, "-o", "out.csv")
    assert "'r0'" in message
    assert fact in message


@pytest.mark.parametrize(
    "texts",
    [["555 123 4567"], ["2024 01 02"], ["[1]"], ["[a, b]"], ["(see 1, 2)"], ["[1, 2]", "[3, 4, 5]"], ["1.2.3 4.5.6"]],
    ids=lambda texts: texts[0],
)
def test_other_text_is_no_vector(texts):
    frame = pd.DataFrame({"a": MATRIX[:, 0], "b": MATRIX[:, 1], "other": texts * (N // len(texts))})
    assert features_of(saved(frame, "parquet")).names == ["a", "b"]


def test_several_vector_columns_are_refused_unless_one_is_evident(cli):
    others = {
        "none": pa.nulls(N, pa.list_(pa.float32())),
        "tokens": [[1] * (1 + at % 7) for at in range(N)],
        "words": [["a"]] * N,
        "box": ["[1, 2, 3, 4]"] * N,
    }
    pq.write_table(pa.table(others | {"v": list(MATRIX)}), "one.parquet")
    assert features_of("one.parquet").selection == "v"
    pq.write_table(pa.table({"title": list(MATRIX), "body": list(MATRIX)}), "two.parquet")
    assert "--columns one of: title, body" in cli.follow("run", "two.parquet", *QUICK)


@pytest.mark.parametrize("kind", [pa.ListViewArray, pa.LargeListViewArray])
def test_list_views_may_hold_their_rows_in_any_order(kind):
    views = kind.from_arrays(np.arange(N)[::-1] * 24, [24] * N, MATRIX.ravel())
    pyarrow.feather.write_feather(pa.table({"v": views}), "t.arrow", chunksize=15)
    assert np.array_equal(features_of("t.arrow").matrix, MATRIX[::-1])
    assert opened("t.arrow").column("v").to_pylist() == MATRIX[::-1].tolist()


def test_views_and_dictionaries_can_be_kept(cli):
    words = pa.array(["a", "b"], pa.string_view())
    kept = {
        "category": pa.DictionaryArray.from_arrays(pa.array([0, 1] * 20, pa.uint32()), words),
        "word": pa.array(["a", "b"] * 20, pa.string_view()),
        "bytes": pa.array([b"a", b"b"] * 20, pa.binary_view()),
        "words": pa.array([["a", "b"]] * N, pa.large_list(pa.string_view())),
        "record": pa.array([{"word": "a"}] * N, pa.struct({"word": pa.string_view()})),
        "runs": pa.RunEndEncodedArray.from_arrays([10, N], ["a", "b"]),
    }
    pyarrow.feather.write_feather(pa.table(kept | {"v": list(MATRIX)}), "t.arrow")
    output = pq.read_table(cli("run", "t.arrow", "--keep", ",".join(kept), *QUICK, out="out.parquet"))
    assert output.take(np.arange(N)).select(list(kept)).to_pydict() == pa.table(kept).to_pydict()


@pytest.mark.parametrize("text", ["(51.5, -0.12)", "(224, 224, 3)", "[10, 20, 64, 48]"])
def test_short_text_wins_over_numeric_columns_but_not_over_a_wider_vector(text):
    vectors = pd.DataFrame({"v": list(map(json.dumps, MATRIX.tolist())), "about": text})
    assert np.array_equal(features_of(saved(vectors, "csv")).matrix, MATRIX)
    path = saved(pd.DataFrame(MATRIX[:, :5], columns=named("x", 5)).assign(about=text), "csv")
    assert features_of(path).selection == "about"
    note = opened(path).choose(MatrixRequest()).notes[-1]
    assert all(word in note for word in [*named("x", 5), "--columns"])
    assert np.array_equal(features_of(path, columns="x*").matrix, MATRIX[:, :5])


def beside_scalars(values):
    return pd.DataFrame({"a": MATRIX[:, 0], "b": MATRIX[:, 1], "tags": [["x", "y"]] * N, "v": values})


@pytest.mark.parametrize("suffix", ["parquet", "feather", "jsonl"])
@pytest.mark.parametrize(
    "wrap",
    [lambda row: {"model": "m", "values": row}, lambda row: [row], lambda row: {"data": [{"values": row}]}],
    ids=["struct", "list", "both"],
)
def test_one_nested_vector_a_row(cli, suffix, wrap):
    values = list(map(wrap, MATRIX.tolist()))
    assert np.array_equal(features_of(saved(beside_scalars(values), suffix)).matrix, MATRIX)
    assert "a null" in cli.fails("run", saved(beside_scalars([None, *values[1:]]), suffix))


@pytest.mark.parametrize("suffix", ["parquet", "feather", "jsonl"])
def test_several_vectors_a_row_are_in_doubt(cli, suffix):
    path = saved(beside_scalars([[row] * (1 + at % 3) for at, row in enumerate(MATRIX.tolist())]), suffix)
    message = cli.follow("run", path, *QUICK, "-o", "out.csv")
    assert "column 'v' holds nested lists" in message
    assert "--columns a,b" in message


def test_several_vectors_in_a_late_row_are_refused(cli):
    frame = pd.DataFrame({"v": [[[0.5, 1.5]]] * 500 + [[[0.5, 1.5]] * 2]})
    assert "'v' hold several vectors" in cli.fails("run", saved(frame, "parquet"))


def test_the_bins_of_a_measurement_are_no_vectors():
    frame = pd.DataFrame({"a": MATRIX[:, 0], "b": MATRIX[:, 1], "bin": pd.cut(MATRIX[:, 0], 4)})
    assert features_of(saved(frame, "csv")).names == ["a", "b"]


@pytest.mark.parametrize("separator, name", [(",", "t.csv"), ("\t", "t.tsv")])
@pytest.mark.parametrize("columns", [["text", "v"], ["v", "text"]])
@pytest.mark.parametrize(
    "text",
    ["def f():\n\treturn x", "Hi, Bob\n" + "yes, sir\n" * 30 + "bye, now", "a verse\n" * 30],
    ids=["code", "dialogue", "poem"],
)
def test_quoted_lines_that_resemble_rows(separator, name, columns, text):
    frame = pd.DataFrame({"text": text, "v": list(map(json.dumps, MATRIX.tolist()))})
    found = features_of(written(frame[columns].to_csv(sep=separator, index=False), name), keep="text")
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.kept["text"].to_pylist() == [text] * N


def test_the_answers_of_an_embedding_service():
    answers = [{"status": 200, "body": {"data": [{"index": 0, "embedding": row}]}} for row in MATRIX.tolist()]
    lines = "".join(json.dumps({"id": f"r{at}", "response": answer}) + "\n" for at, answer in enumerate(answers))
    found = features_of(written(lines, "t.jsonl"))
    assert found.selection == "response.body.data.embedding"
    assert np.array_equal(found.matrix, MATRIX)


def test_a_list_of_one_vector_beside_half_an_emoji():
    lines = "".join(json.dumps({"n": 1.5, "text": "cut \ud83d", "v": [row]}) + "\n" for row in MATRIX.tolist())
    found = features_of(written(lines, "t.jsonl"), keep="text")
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.kept["text"][0].as_py() == r"cut \ud83d"


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(3), pa.binary_view()])
def test_bits_packed_in_a_binary_column(cli, kind):
    packed = [row.tobytes() for row in np.packbits(MATRIX > 0, axis=1)]
    pq.write_table(pa.table({"name": named("m", N), "fp": pa.array(packed, kind)}), "t.parquet", row_group_size=25)
    assert "--unpack-bits" in cli.follow("run", "t.parquet", *QUICK)
    assert np.array_equal(features_of("t.parquet", unpack_bits=True).matrix, MATRIX > 0)
