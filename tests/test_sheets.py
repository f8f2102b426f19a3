"""Sample sheets, as people and programs write them."""

from pathlib import Path

import pandas as pd
import pytest

from umapcli.io.sheets import read_samples
from umapcli.options.commands import RunOptions
from umapcli.options.values import build, given_values
from umapcli.report import Report

SHEET = Path("sheet.csv")
EXPECTED = [
    ("007", "a.npy", {"n_neighbors": 30, "min_dist": 0.5, "densmap": True}),
    ("NA", "b c.npy", {}),
]
FRAME = pd.DataFrame(
    {
        "name": ["007", "NA"],
        "input": ["a.npy", "b c.npy"],
        "k": [30, None],
        "min_dist": [0.5, None],
        "densmap": [True, None],
    }
)

pytestmark = pytest.mark.usefixtures("cli")


def samples(report=None):
    return [
        (sample.name, str(sample.source), given_values(build(RunOptions, sample.options)))
        for sample in read_samples(SHEET, report or Report())
    ]


@pytest.mark.parametrize(
    "options", [{}, {"index": False}, {"na_rep": "nan"}, {"na_rep": "NA"}, {"sep": "\t"}, {"sep": ";", "decimal": ","}]
)
def test_as_pandas_writes_it(options):
    FRAME.to_csv(SHEET, **options)
    assert samples() == EXPECTED


def test_after_a_round_trip_through_pandas():
    FRAME.astype({"densmap": float}).rename_axis("Unnamed: 0").reset_index().to_csv(SHEET)
    assert samples() == EXPECTED


def test_as_excel_writes_it():
    SHEET.write_text(
        "\ufeffName;Input;K;Min Dist;Densmap;;\r\n007;a.npy;30;0,5;TRUE;;\r\nNA;b c.npy;;;;;\r\n;;;;;;\r\n"
    )
    assert samples() == EXPECTED


def test_remarks_are_passed_over_with_a_line():
    FRAME.assign(Notes=['ask "Jo",\nthen redo', None], tissue="lung", donor=[1, 2]).to_csv(SHEET, index=False)
    report = Report()
    assert samples(report) == EXPECTED
    assert report.diagnostics["notes"] == [
        "sheet.csv: passing over the columns that are no options: 'Notes', 'tissue', 'donor'."
    ]


def test_none_is_a_value_and_a_cell_may_hold_several():
    SHEET.write_text('input,preprocess,where\na.npy,none,"tissue=lung; age>3"\n')
    assert samples() == [("", "a.npy", {"preprocess": "none", "where": ["tissue=lung", "age>3"]})]


@pytest.mark.parametrize(
    "column, meant",
    [("mindist", "min_dist"), ("n_neighbours", "n_neighbors"), ("sede", "seed"), ("random_state", "seed")],
)
def test_a_near_miss_is_refused_and_its_correction_works(cli, column, meant):
    SHEET.write_text(f"input,{column}\na.npy,2\n")
    assert f"Is it {meant}?" in cli.fails("batch", "--sheet", SHEET, "-o", "out", code=2)
    SHEET.write_text(f"input,{meant}\na.npy,2\n")
    assert read_samples(SHEET, Report())[0].options == {meant: "2"}


@pytest.mark.parametrize(
    "text, fact, code",
    [
        ("input,k\nx.npy,1", "line 2, x: --n-neighbors", 2),
        ("input,k\nx.npy,2.5", "a whole number", 2),
        ("input,name\nx.npy,a\ny.npy,A", "Two rows", 2),
        ("input,k,n-neighbors\nx.npy,5,6", "2 columns set n_neighbors", 2),
        ("input,output\nx.npy,y.csv", "cannot set the option 'output'", 2),
        ("input,metric\nx.npy,code.py:distance", "never loaded", 2),
        ("input\ns3://bucket/x.npy", "URLs are not supported", 2),
        ("input,name\nx.npy,../a", "without slashes", 1),
        ("input,name\nx.npy,a\n,b", "line 3 has no input", 1),
        ("input,k\nx.npy,5\ny.npy,5\nz.npy,5,6", "line 4 has more fields", 1),
        ("file,k\nx.npy,5", "must name a column `input`", 1),
    ],
)
def test_a_faulty_sheet_is_refused_before_any_work(cli, text, fact, code):
    SHEET.write_text(text)
    assert fact in cli.fails("batch", "--sheet", SHEET, "-o", "out", code=code)


def test_usual_remarks_are_no_slips_of_the_hand():
    FRAME.assign(n_cells=[8000, 9000], user="kim").to_csv(SHEET)
    assert samples() == EXPECTED
