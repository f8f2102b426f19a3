"""Delimited text as people and programs save it."""

import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import normal
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import QUICK, features_of, frame_of, ids_of, named, opened, saved, written

from umapcli.io import delimited
from umapcli.io.tables import blocks, text

N = 40
MATRIX = normal(N, 3).astype(float).round(3)
IDS = [f"{at:03}" for at in range(N)]
CLEAN = frame_of(MATRIX, name=IDS, kind="a, b").to_csv(index=False)
PLAIN = CLEAN.replace('"a, b"', "a")
BODY = PLAIN.partition("\n")[2]

pytestmark = pytest.mark.usefixtures("cli")


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small file has many."""
    monkeypatch.setattr(text, "MAX_BLOCK_BYTES", 300)


@pytest.fixture
def passes(monkeypatch):
    """Gains an entry each time that a file is parsed."""
    counted = []
    parse_all = blocks.parse_all
    monkeypatch.setattr(blocks, "parse_all", lambda *arguments: counted.append(1) or parse_all(*arguments))
    return counted


def rows_of(names, matrix, separator):
    return "".join(separator.join([name, *map(str, row)]) + "\n" for name, row in zip(names, matrix, strict=True))


DIALECTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + ",,,,\n  \n",
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", " "),
    "padded": PLAIN.replace(",", " , "),
    "padded quotes": PLAIN.replace(",", ", ").replace(" a,", ' "a, b",'),
    "all quoted": frame_of(MATRIX, name=IDS).to_csv(index=False, quoting=csv.QUOTE_ALL),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separators below the header": "name,kind,x0,x1,x2\n" + BODY.replace("\n", ",\n"),
    "aligned": frame_of(MATRIX, name=IDS, kind='"a b"').to_string(index=False),
    "no header": BODY,
    "R": '"x0" "x1" "x2"\n' + rows_of([f'"{name}"' for name in IDS], MATRIX, " "),
    "R with tabs": "x0\tx1\tx2\n" + rows_of(IDS, MATRIX, "\t"),
    "comments": "# made today, by me\n## version 2\n" + CLEAN.replace("\n020", "\n# half way\n020") + "# the end\n",
    "commented header": "# a remark\n#" + PLAIN,
    "Excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "word2vec": f"{N} 3\n" + rows_of(IDS, MATRIX, " ").replace("\n", " \n"),
    "smartpca": "   #eigvals:  3.0  2.0  1.0\n" + rows_of(IDS, MATRIX, "   ").replace("\n", "  Control\n"),
}


@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_rows(small_blocks, dialect, name):
    found = features_of(written(DIALECTS[dialect], name))
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.ids.to_pylist() == IDS


@pytest.mark.parametrize(
    "content, remedy",
    [
        (PLAIN.replace(",", ";").replace(".", ","), "--decimal ,"),
        (PLAIN.replace(",", " ").replace(".", ","), "--decimal ,"),
        ("My table\n" + CLEAN, "--skip-lines 1"),
        ("My table,,,,\n,,,,\n" + CLEAN, "--skip-lines 2"),
        ("Results of the second run, by me\n\n" + PLAIN.replace(",", "\t"), "--skip-lines 2"),
    ],
    ids=["decimal commas", "decimal commas between spaces", "title", "padded title", "title with a comma"],
)
def test_what_is_in_doubt_is_refused_with_its_line_and_its_option(cli, content, remedy):
    message = cli.follow("run", written(content), *QUICK, "-o", "followed.npy")
    assert remedy in message
    assert "line " in message
    assert np.array_equal(np.load("followed.npy"), cli.embed(MATRIX, *QUICK))


def test_bare_numbers():
    np.savetxt("bare.csv", MATRIX, delimiter=",")
    np.savetxt("spaced.txt", MATRIX)
    np.savetxt("aligned.txt", MATRIX, "%10.3f")
    np.savetxt("titled.txt", MATRIX, header="a b c")
    pd.DataFrame(MATRIX).to_csv("counted.csv", index=False)
    pd.DataFrame(MATRIX).to_csv("indexed.csv")
    for path in Path().iterdir():
        assert np.array_equal(features_of(path).matrix, MATRIX), path
    assert features_of("titled.txt").names == ["a", "b", "c"]


def test_names_that_are_numbers(cli):
    matrix = normal(N, 6).astype(float).round(3)
    years = written("country,1990,1995,2000,2005,2010,2015\n" + rows_of(named("c", N), matrix, ","))
    assert np.array_equal(features_of(years).matrix, matrix)
    spectra = written("400.5,401.0,401.5,402.0,402.5,403.0\n" + pd.DataFrame(matrix).to_csv(index=False, header=False))
    assert np.array_equal(features_of(spectra).matrix, matrix)
    assert len(features_of(spectra, header="no").matrix) == N + 1
    quantiles = written(pd.DataFrame(np.sort(matrix)).to_csv(index=False, header=False))
    assert "--header yes" in cli.follow("run", quantiles, *QUICK)


@pytest.mark.parametrize("line", ["r,1,1,2", "sample,0.5,2.5,1.5", "r,5021,77,310"])
def test_a_first_line_that_could_be_either_is_refused(cli, line):
    path = written(f"{line}\n" + rows_of(named("r", N), MATRIX, ","))
    assert "--header no" in cli.follow("run", path, *QUICK)


def test_a_first_row_that_starts_with_a_missing_value_is_no_header():
    assert opened(written(",0.5,0.25\n" + pd.DataFrame(MATRIX).to_csv(index=False, header=False))).n_rows() == N + 1


def test_the_decimal_mark_is_offered_only_where_it_helps(cli):
    assert "--decimal ." in cli.follow("run", written(PLAIN), "--decimal", ",", *QUICK)
    assert "--decimal" not in cli.follow("run", written(PLAIN.replace(",a,", ',"1,234",')), *QUICK)


def test_ids_keep_their_spelling():
    for ids in ([f" t{at}" for at in range(N)], [f"{at}.10" for at in range(N)], [*named("10", N - 1), "101b"]):
        assert ids_of(saved(frame_of(MATRIX).set_axis(ids), "csv", index=True)) == ids


def test_glove_tokens_may_be_any_punctuation(small_blocks):
    words = ["the", ",", '"', ".", "#", "'s", ";", "|", "-", "nan", *named("w", N - 12), '"so', 'far"']
    found = features_of(written(rows_of(words, MATRIX, " "), "glove.txt"))
    assert found.rows.ids.to_pylist() == words
    assert np.array_equal(found.matrix, MATRIX)


def test_a_single_column_of_words(cli):
    places = ["New York", "Rome, Italy", '"', "San Jose", '"', "item 2", 'a 5" disk']
    assert opened(written("\n".join(places), "t.tsv"), header="no").column("f0").to_pylist() == places
    assert opened(written("kind\n" + "cat\ndog\n" * 9)).column_names() == ["kind"]
    assert opened(written("cat\ndog\n" * 9)).n_rows() == 18
    assert "--header no" in cli.follow("inspect", written("\n".join(named("word", 9))))


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize(
    "odd",
    [{5: '"Come in', 6: 'and sit."'}, {0: '"Come in', 33: 'and sit."'}, {30: '"never closed'}, {9: '"Hi" said 5" Tom'}],
    ids=["next line", "far apart", "unclosed", "within a line"],
)
def test_a_stray_quote_is_an_ordinary_character(separator, position, odd):
    texts = [odd.get(at, f"line {at}") for at in range(N - 1)] + ['a 5" disk']
    frame = frame_of(MATRIX)
    frame.insert(position, "text", texts)
    lines = [separator.join(map(str, row)) for row in [list(frame), *frame.to_numpy()]]
    path = written("\n".join(lines), "t.txt")
    assert opened(path).column("text").to_pylist() == texts
    assert np.array_equal(features_of(path).matrix, MATRIX)


@settings(max_examples=60)
@given(
    st.lists(st.text('ab1 ,;\t"\n#é', max_size=12), min_size=N, max_size=N),
    st.sampled_from(",\t;"),
    st.integers(0, 3),
    st.booleans(),
)
def test_quoted_fields_are_read_as_pandas_wrote_them(small_blocks, texts, separator, position, has_comment):
    texts = [f"t{value}" for value in texts[:20]] + texts[20:]
    frame = frame_of(MATRIX)
    frame.insert(position, "text", texts)
    path = written(frame.to_csv(index=False, sep=separator) + "# the end\n" * has_comment)
    assert opened(path).column("text").to_pylist() == texts
    assert np.array_equal(features_of(path).matrix, MATRIX)


def with_rows_in_a_cell(separator, position, n_lines, other="plain"):
    """A table that also has rows of its width if the quotes around one of its cells are taken for stray ones."""
    fields = ["0.5", "1.5", "2.5"]
    fields.insert(position, "word")
    lines = [fields[position:], *[fields] * (n_lines - 2), fields[: position + 1]]
    texts = ["plain"] * (N - 1) + [other]
    texts[7] = "\n".join(map(separator.join, lines))
    frame = frame_of(MATRIX)
    frame.insert(position, "text", texts)
    return frame


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize(
    "separator, n_lines, other",
    [(",", 2, "plain"), (";", 5, "plain"), (",", 30, "a, b"), ("\t", 3, 'a 5" disk'), ("\t", 30, "two\nlines")],
)
def test_a_quoted_cell_may_hold_what_looks_like_rows(position, separator, n_lines, other):
    frame = with_rows_in_a_cell(separator, position, n_lines, other)
    path = saved(frame, "csv", sep=separator)
    assert opened(path).column("text").to_pylist() == frame["text"].tolist()
    assert np.array_equal(features_of(path).matrix, MATRIX)


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize("separator, n_lines", [("\t", 2), ("\t", 30), (",", 30)])
def test_quotes_that_can_be_read_both_ways_are_refused(cli, position, separator, n_lines):
    frame = with_rows_in_a_cell(separator, position, n_lines)
    path = saved(frame, "csv", sep=separator)
    assert f"lines 9 to {8 + n_lines} may be one row" in cli.fails("run", path)
    assert len(features_of(written(path.read_text().replace('"', ""))).matrix) == N + n_lines - 1
    assert np.array_equal(features_of(saved(frame, "csv", sep=separator, quoting=csv.QUOTE_ALL)).matrix, MATRIX)


def test_quotes_escaped_with_a_backslash():
    path = written(PLAIN.replace(",a,", r',"say \"a\" twice",'))
    assert set(opened(path).column("kind").to_pylist()) == {'say "a" twice'}


def test_a_late_line_break_and_a_long_field(passes):
    texts = ["plain"] * 500 + ["one\r\ntwo, three"] * 499 + ["long " * 600_000]
    path = saved(frame_of(normal(1000, 3), text=texts), "csv")
    assert features_of(path, keep="text").rows.kept["text"].to_pylist() == texts
    assert len(passes) == 1


@pytest.mark.parametrize("n_lines_before", [0, 400])
def test_a_line_past_the_limit_is_refused(cli, n_lines_before):
    with gzip.open("t.csv.gz", "wb", 1) as file:
        file.writelines([b"a,b\n", b"1.5,2\n" * n_lines_before, b"1" * (delimited.MAX_LINE_LENGTH + (2 << 20))])
    assert f"line {n_lines_before + 2} is longer than the limit of 64 MiB" in cli.fails("run", "t.csv.gz")


@pytest.mark.parametrize(
    "line, fact",
    [("900,a,1,2", "has 4 fields"), ("900,a,1,2,3,4", "has 6 fields"), ("900,a,1,oops,3", "'oops' in the numeric")],
)
def test_a_bad_line_is_shown(cli, small_blocks, line, fact):
    message = cli.fails("run", written(f"{CLEAN}{line}\n"))
    assert "line 42" in message
    assert fact in message
    assert len(features_of(written(f"{CLEAN}900,a,1,2,3\n")).matrix) == N + 1


def test_a_column_with_a_word_among_its_numbers_can_be_left_out(cli):
    path = written(f"{CLEAN}900,a,1,<0.1,3\n")
    cli.follow("run", path, *QUICK)
    assert "line 42" in cli.fails("run", path, "--columns", "x*")
    assert opened(path).column("x1")[-1].as_py() == "<0.1"


@pytest.mark.parametrize("mark", ["", "NA", " NaN", "?", ".", "None"])
def test_marks_of_missing_values(cli, mark):
    assert "missing value" in cli.follow("run", written(f"{CLEAN}900,a,1,{mark},3\n"), *QUICK, "-o", "out.csv")


def test_a_last_row_called_total_is_a_row():
    assert ids_of(written(CLEAN + "Total,,1,2,3\n"))[-1] == "Total"


def test_true_and_false_are_numbers():
    assert np.array_equal(features_of(saved(frame_of(MATRIX > 0), "csv")).matrix, MATRIX > 0)


@pytest.mark.parametrize(
    "fields, values",
    [
        (["1", "", "-3"], [1, None, -3]),
        (["1.5", "2", ""], [1.5, 2, None]),
        (["1.1", "1.10", "2"], None),
        (["007", "8", "9"], None),
        (["1E2", "2E10", "3"], None),
        (["+15550100", "NA", "1"], None),
        (["12345678901234567890123", "1", "2"], None),
        (["2024-01-02", "", "true"], None),
    ],
)
def test_values_stay_as_typed(fields, values):
    path = saved(frame_of(MATRIX[:3], kept=fields), "csv")
    assert opened(path).column("kept").to_pylist() == (values or fields)


def test_kept_numbers_with_decimal_commas_get_a_point():
    source = opened(written("a;b;c\n1,5;1,10;x,y\n2;3;1,5\n"), decimal=",")
    assert [source.column(name).to_pylist() for name in "abc"] == [[1.5, 2], ["1.10", "3"], ["x,y", "1,5"]]


def test_a_file_is_parsed_when_it_must_be_and_once_for_a_run(cli, passes):
    path = saved(frame_of(MATRIX, n=np.arange(N), kind=["p", "q"] * 20, y=np.arange(N) % 2, empty=""), "csv")
    assert opened(path).column_names() == ["n", "kind", "y", "empty", "x0", "x1", "x2"]
    assert len(passes) == 0
    cli("run", path, "--keep", "kind", "--target", "y", "--where", "kind=p", *QUICK)
    assert len(passes) == 1


def test_a_very_wide_table():
    counts = np.random.default_rng(0).poisson(1, (30, 5000))
    pd.DataFrame(counts, named("g", 30), named("cell", 5000)).to_csv("t.tsv.gz", sep="\t")
    assert np.array_equal(features_of("t.tsv.gz").matrix, counts)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "feather", "jsonl"])
def test_a_name_that_is_not_utf8(suffix):
    path = saved(frame_of(MATRIX), suffix).rename(os.fsdecode(b"caf\xe9." + suffix.encode()))
    assert np.array_equal(features_of(path).matrix, MATRIX)


@pytest.mark.parametrize(
    "content, fact",
    [
        (b"a,b\n", "no rows"),
        (b"\n \n", "no table"),
        (b"a,a\n1.5,2.5\n", "several columns"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ((CLEAN + BODY * 20 + "900,café,1,2,3\n").encode("latin-1"), "UTF-8"),
    ],
    ids=["header alone", "blank", "repeated name", "UTF-16", "late Latin-1"],
)
def test_text_that_is_no_table_is_refused(cli, content, fact):
    Path("t.csv").write_bytes(content)
    assert fact in cli.fails("run", "t.csv")


def test_rows_have_their_line_numbers():
    path = written('name;input\n\na;"x\ny"\nb;p,q\n')
    assert list(delimited.rows(path)) == [(1, ["name", "input"]), (3, ["a", "x\ny"]), (5, ["b", "p,q"])]


@pytest.mark.parametrize("empty", [0, 5])
def test_an_empty_row_among_bare_numbers_keeps_its_place(cli, empty):
    frame = pd.DataFrame(MATRIX).add_suffix("\n(mm)")
    frame.loc[empty] = np.nan
    path = written(frame.to_csv(index=False) + ",,\n,,\n")
    assert f"row {empty} " in cli.follow("run", path, *QUICK, "-o", "out.csv")
    assert pd.read_csv("out.csv")["id"].tolist() == [row for row in range(N) if row != empty]


def test_a_stray_quote_in_the_very_first_field():
    lines = [f"w{at}\t{row[0]}\t{row[1]}\tend" for at, row in enumerate(MATRIX)]
    lines[0] = '"' + lines[0]
    lines[30] += '"'
    lines[35] += ' of a 5" disk'
    assert np.array_equal(features_of(written("\n".join(lines), "t.tsv")).matrix, MATRIX[:, :2])
