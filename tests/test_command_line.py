"""Help, usage errors, streams and terminals."""

import io
import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND
from helpers import axes_of, normal

from umapcli import __version__
from umapcli.options.commands import COMMAND_OPTIONS

QUICK = ("--n-epochs", 5)
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def data(cli):
    return cli.save(normal(100, 4)).name


@pytest.mark.parametrize(
    "options",
    [
        "--min-dist 2",
        "--min-dist inf",
        "--spread nan",
        "--learning-rate inf",
        "-k 1",
        "-k many",
        "--n-components 101",
        "--metric cosin",
        "--metric-arg p=3",
        "--init spectrall",
        "--threads 0",
        "--seed -1",
        "--max-memory lots",
        "--no-such-option",
        "-o x.xlsx",
        "--graph g.npz --no-graph",
        "--dims 0",
        "--dims 5:2",
        "--where tissue",
        "--assume anything",
    ],
)
def test_bad_options_are_refused_before_any_data_is_read(cli, options):
    assert "absent" not in cli.fails("run", "absent.npy", *options.split(), code=2)


@pytest.mark.parametrize(
    "options",
    [
        "--dens-lambda 2",
        "--dens-frac 0.3",
        "--dens-var-shift 0.1",
        "--target-weight 0.5",
        "--target-type auto",
        "--cofactor 5 --preprocess none",
        "--n-top-genes 2000 --preprocess scale",
        "--color label",
        "--key mine",
    ],
)
def test_an_option_that_would_be_ignored_is_refused_even_at_its_default(cli, data, options):
    assert options.split()[0] in cli.fails("run", data, *options.split(), code=2)


def test_search_options_are_refused_where_nothing_is_searched(cli):
    line = np.arange(30.0)
    distances = cli.save(np.abs(line[:, None] - line))
    assert "--knn" in cli.fails("run", distances, "--metric", "precomputed", "--knn", "auto", code=2)
    cli("graph", distances, "--metric", "precomputed", out="g.npz")
    assert "--header" in cli.fails("layout", "g.npz", "--header", "yes", code=2)
    assert "--metric" in cli.fails("inspect", "g.npz", "--metric", "cosine", code=2)


def test_the_last_of_a_repeated_option_wins(cli, data):
    cli.embed(data, "-k", 5, "-k", 7, *QUICK)
    assert cli.record()["parameters"]["n_neighbors"] == 7


def test_the_record_says_which_options_were_given(cli, data):
    cli.embed(data, "-k", 15, *QUICK)
    assert set(cli.record()["environment"]["given"]) == {"n_neighbors", "n_epochs", "output"}


@pytest.mark.parametrize("option", [None, "-o", "--init", "--config", "--model", "--plot"])
def test_a_url_is_refused(cli, data, option):
    url = "s3://bucket/x.parquet"
    arguments = (url,) if option is None else (data, option, url)
    assert "URLs are not supported" in cli.fails("run", *arguments, code=2)


@pytest.mark.parametrize("command", ["", *COMMAND_OPTIONS])
def test_help_shows_no_python_types(cli, command):
    cli(*command.split(), "--help")
    assert "--help" in cli.last.out
    assert "<bool>" not in cli.last.out


@pytest.mark.parametrize("arguments", ["--help", "--version", "run --help"])
def test_help_and_version_import_neither_numpy_nor_numba(arguments):
    command = [sys.executable, "-X", "importtime", COMMAND, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in result.stderr
    assert "numpy" not in result.stderr
    assert "numba" not in result.stderr


def test_version(cli):
    assert cli.attempt("--version").out == f"umapcli {__version__}\n"


def test_coordinates_on_stdout_are_the_only_output(cli, data):
    cli("run", data, *QUICK, "-o", "-")
    printed = pd.read_csv(io.StringIO(cli.last.out))
    assert os.listdir() == [data]
    expected = axes_of(cli("run", data, *QUICK, out="x.parquet"))
    assert np.array_equal(printed[["umap_1", "umap_2"]].to_numpy(np.float32), expected)
    cli("layout", "x.graph.npz", *QUICK, "-o", "-")
    assert pd.read_csv(io.StringIO(cli.last.out)).equals(printed)


def test_named_files_are_written_beside_stdout(cli, data):
    cli("run", data, *QUICK, "-o", "-", "--graph", "g.npz", "--provenance", "r.json")
    assert sorted(os.listdir()) == [data, "g.npz", "r.json"]
    cli("verify", "r.json")


@pytest.mark.parametrize("streams", [(0,), (1,), (2,), (0, 1, 2)])
def test_a_run_succeeds_with_closed_streams(cli, data, streams):
    def close():
        for number in streams:
            os.close(number)

    assert cli.process("run", data, *QUICK, "-v", "-o", "x.npy", preexec_fn=close).returncode == 0
    assert np.array_equal(np.load("x.npy"), cli.embed(data, *QUICK))


def test_a_reader_that_leaves_costs_no_result_and_no_traceback(cli, data):
    def run(*arguments, lost):
        reader, writer = os.pipe()
        os.close(reader)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, lost: writer}
        return subprocess.run([COMMAND, "run", data, *arguments], **streams)

    assert run("-o", "x.npy", lost="stderr").returncode == 0
    assert np.load("x.npy").shape == (100, 2)
    piped = run("-o", "-", lost="stdout")
    assert piped.returncode != 0
    assert piped.stderr == b""


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_full_stdout_is_a_plain_error(data, options):
    with open("/dev/full", "w") as full:
        result = subprocess.run([COMMAND, "inspect", data, *options], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr == "Error: stdout: No space left on device. Send it elsewhere.\n"


def test_an_ascii_locale_shows_every_table(cli):
    frame = pd.DataFrame(normal(60, 3), columns=["x", "y", "z"]).assign(café=["thé", "eau"] * 30)
    frame.to_parquet("t.parquet")
    cli("run", "t.parquet", "--keep", "café", out="x.parquet")
    inspected = cli.process("inspect", "t.parquet", env=ASCII_LOCALE)
    assert r"caf\xe9" in inspected.stdout
    evaluated = cli.process("evaluate", "x.parquet", "--data", "t.parquet", env=ASCII_LOCALE)
    assert "trustworthiness" in evaluated.stdout
    assert r"\u25" not in evaluated.stdout


def test_an_ascii_locale_takes_other_letters_in_arguments(cli):
    pd.DataFrame(normal(60, 3), columns=["x", "y", "z"]).assign(café="thé").to_parquet("été.parquet")
    result = cli.process("run", "été.parquet", "--keep", "café", env=ASCII_LOCALE)
    assert result.returncode == 0, result.stderr
    assert set(pd.read_parquet("été.umap.parquet")["café"]) == {"thé"}


def test_a_terminal_gets_bars_and_a_log_gets_plain_lines(cli, data):
    reader, terminal = pty.openpty()
    process = subprocess.Popen([COMMAND, "run", data], stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # how a terminal reports its end
        while True:
            shown += os.read(reader, 1 << 16)
    assert process.wait() == 0
    assert "━".encode() in shown
    assert "\x1b" not in cli.process("run", data).stderr
    assert cli.process("run", data, "--quiet").stderr == ""
