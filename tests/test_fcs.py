"""FCS files from flow, spectral and mass cytometers."""

from pathlib import Path

import flowio
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import axes_of, nearest
from reading_helpers import QUICK, ids_of, read

RNG = np.random.default_rng(0)
N_EVENTS = 900
SPILLOVER = np.array([[1, 0.3, 0.02], [0.1, 1, 0.25], [0, 0.08, 1]])
SPILLOVER_TEXT = "3,FITC-A,PE-A,APC-A," + ",".join(map(str, SPILLOVER.ravel()))
MARKERS = ["CD3", "CD4", "CD8"]
# Each event is bright with one dye.
DYES = np.eye(3)[np.arange(N_EVENTS) % 3] * RNG.lognormal(9, 0.4, (N_EVENTS, 1)) + RNG.normal(0, 30, (N_EVENTS, 3))
SCATTER = RNG.uniform(1e4, 1e5, N_EVENTS).astype(np.float32)


def write_with_flowio(path, channels, **keywords):
    """`channels` gives each one's values by its detector, or by its detector and label."""
    names = [name if isinstance(name, tuple) else (name, "") for name in channels]
    events = np.column_stack(list(channels.values())).astype(np.float32)
    with open(path, "wb") as file:
        detectors, labels = zip(*names, strict=True)
        flowio.create_fcs(file, events.ravel().tolist(), list(detectors), list(labels), keywords)


def write_flow(path, values, prefix="", **keywords):
    """The detectors are in another order than in the spillover matrix."""
    channels = {
        "Time": np.arange(N_EVENTS),
        "FSC-A": SCATTER,
        (f"{prefix}APC-A", "CD8"): values[:, 2],
        (f"{prefix}FITC-A", "CD3"): values[:, 0],
        (f"{prefix}PE-A", "CD4"): values[:, 1],
    }
    write_with_flowio(path, channels, **{"spillover": SPILLOVER_TEXT, "timestep": "0.5"} | keywords)


def data_set_bytes(content, n_events, channels, is_last=True, **keywords):
    """What flowio cannot write. `channels` has each one's keywords by their last letter."""
    text_start = 64
    data_start = 1024
    data_stop = data_start + len(content) - 1
    pairs = {"MODE": "L", "DATATYPE": "I", "BYTEORD": "4,3,2,1", "TOT": n_events, "PAR": len(channels)}
    pairs |= {"BEGINDATA": data_start, "ENDDATA": data_stop, "NEXTDATA": 0 if is_last else data_stop + 1} | keywords
    for number, channel in enumerate(channels, 1):
        pairs |= {f"P{number}{letter}": value for letter, value in channel.items()}
    text = "/" + "".join(f"${name}/{value}/" for name, value in pairs.items())
    offsets = (text_start, text_start + len(text) - 1, data_start, data_stop, 0, 0)
    header = "FCS3.0    " + "".join(f"{offset:8}" for offset in offsets)
    return (header.ljust(text_start) + text).ljust(data_start).encode() + content


def markers_of(features):
    return features.matrix[:, [features.names.index(name) for name in MARKERS]]


def test_flow_is_compensated_and_named_by_its_markers(cli):
    write_flow("t.fcs", DYES @ SPILLOVER)
    features = read("t.fcs", keep="*,CD4,FITC-A")
    kept = features.rows.kept
    assert features.names == ["CD8", "CD3", "CD4"]
    assert np.allclose(markers_of(features), DYES, atol=0.01)
    assert features.usual_cofactor == 150
    assert list(kept) == ["Time", "FSC-A", "CD4", "FITC-A"]
    assert np.array_equal(kept["Time"], np.arange(N_EVENTS) / 2)
    assert np.allclose(kept["CD4"], DYES[:, 1], atol=0.01)
    assert np.allclose(kept["FITC-A"], DYES[:, 0], atol=0.01)


def test_any_channel_can_be_gated_on_or_embedded(cli):
    write_flow("t.fcs", DYES @ SPILLOVER)
    features = read("t.fcs", where=["FSC-A>50000", "CD3>1000"], columns="FSC-A,PE-A,CD3")
    wanted = np.flatnonzero((SCATTER > 50000) & (DYES[:, 0] > 1000))
    assert ids_of(features) == wanted.tolist()
    assert np.allclose(features.matrix, np.c_[SCATTER, DYES[:, 1], DYES[:, 0]][wanted], atol=0.01)


def test_a_run_says_all_that_it_did(cli):
    write_flow("t.fcs", DYES @ SPILLOVER)
    coordinates = cli.embed("t.fcs", "--model", "m.npz", *QUICK)
    notes = " ".join(cli.record()["diagnostics"]["notes"])
    for said in ("Time (time)", "FSC-A (scatter)", "Compensating 3 channels", "arcsinh", "150"):
        assert said in notes
    compensated = read("t.fcs").matrix
    assert np.array_equal(coordinates, cli.embed(compensated, "--preprocess", "arcsinh", "--cofactor", 150, *QUICK))
    assert np.array_equal(axes_of(cli("transform", "t.fcs", "--model", "m.npz", out="new.parquet")), coordinates)


@pytest.mark.parametrize("prefix", ["", "Comp-", "FJComp-"])
def test_compensated_values_are_not_compensated_again(cli, prefix):
    write_flow("t.fcs", DYES, prefix)
    assert np.array_equal(markers_of(read("t.fcs")), DYES.astype(np.float32))


def test_use_forces_or_forgoes_compensation(cli):
    write_flow("raw.fcs", DYES @ SPILLOVER)
    write_flow("done.fcs", DYES)
    assert np.allclose(markers_of(read("raw.fcs", use="stored")), DYES @ SPILLOVER)
    assert "--use compensated" in " ".join(cli.json("inspect", "done.fcs")["run"]["notes"])
    assert np.allclose(markers_of(read("done.fcs", use="compensated")), DYES @ np.linalg.inv(SPILLOVER), atol=0.01)


def test_transformed_values_are_left_alone(cli):
    transformed = np.arcsinh(DYES / 150).astype(np.float32)
    write_flow("t.fcs", transformed)
    features = read("t.fcs")
    assert np.array_equal(markers_of(features), transformed)
    assert features.usual_cofactor is None


def test_a_dim_tube_is_not_taken_for_a_transformed_one(cli):
    noise = np.random.default_rng(0).uniform(0.1, 6, (N_EVENTS, 3))
    noise[1] = 500  # a row that the sample of 200 passes over
    write_flow("t.fcs", noise, spillover="0")
    assert cli.json("inspect", "t.fcs")["run"]["preprocess"] == "arcsinh"
    write_flow("bright.fcs", noise * 1000, spillover="0")
    cli("run", "bright.fcs", "--model", "model.npz", "--n-epochs", 5)
    assert len(np.load(cli("transform", "t.fcs", "--model", "model.npz", out="placed.npy"))) == N_EVENTS


@pytest.mark.parametrize(
    "matrix, fact",
    [
        ("2,FITC-A,PE-A,1,1,1,1", "singular"),
        ("2,FITC-A,V450-A,1,0,0.1,1", "'V450-A'"),
        ("2,FITC-A,PE-A,1,0,1", "2 x 2"),
    ],
)
def test_an_unusable_spillover_matrix_is_refused(cli, matrix, fact):
    write_flow("t.fcs", DYES, spillover=matrix)
    assert fact in cli.follow("run", "t.fcs", *QUICK)


def test_each_detector_counts_once_and_a_spectral_cytometer_has_its_cofactor(cli):
    names = ["SSC-B-A", ("BV421-H", "CD3"), ("BV421-A", "CD3"), "BV421-W", "GFP-A", ("Zombie NIR-A", "Live Dead")]
    names += [("PE-A", "CD4"), ("Comp-PE-A", "CD4")]
    write_with_flowio("t.fcs", {name: np.full(5, 100 + place) for place, name in enumerate(names)}, cyt="Aurora")
    features = read("t.fcs")
    assert dict(zip(features.names, features.matrix[0], strict=True)) == {"CD3": 102, "GFP-A": 104, "CD4": 107}
    assert features.usual_cofactor == 6000


def test_mass_cytometry_embeds_only_its_antibodies(cli):
    antibodies = [("Nd142Di", "142Nd_CD19"), ("Er167Di", "Ki67"), ("Nd145Di", "CD45"), ("Cd112Di", "CD14")]
    antibodies += [("Cd114Di", "CD14")]
    others = ["Time", "Event_length", "Center", "Offset", "Width", "Residual", "Xe131Di", ("Ba138Di", "138Ba")]
    others += [("BCKG190Di", "190BCKG"), ("Ce140Di", "140Ce_EQ_Beads"), ("Pd102Di", "102Pd_BC1")]
    others += [("Ir191Di", "191Ir_DNA1"), ("Pt195Di", "195Pt_Cisplatin")]
    write_with_flowio("t.fcs", {name: RNG.exponential(50, 20) for name in others + antibodies})
    features = read("t.fcs", keep="*")
    assert features.names == ["142Nd_CD19", "Ki67", "CD45", "CD14_Cd112Di", "CD14_Cd114Di"]
    assert len(features.rows.kept) == len(others)
    assert features.usual_cofactor == 5


def test_a_file_without_markers_needs_its_columns_named(cli):
    write_with_flowio("t.fcs", {"FSC-A": SCATTER[:30], "SSC-A": SCATTER[30:60]})
    assert "no channel looks like" in cli.follow("run", "t.fcs", *QUICK)


@pytest.mark.parametrize("order, byte_order", [(">", "4,3,2,1"), ("<", "1,2,3,4")])
def test_integers_are_masked_and_scaled_as_flowio_does(cli, order, byte_order):
    events = np.empty(50, [("log", f"{order}u2"), ("gained", f"{order}u4"), ("plain", "u1")])
    for name in events.dtype.names:
        events[name] = RNG.integers(2 ** (8 * events.dtype[name].itemsize), size=50)
    channels = [
        {"N": "FL1", "B": 16, "R": 1024, "E": "4,0"},
        {"N": "FL2", "B": 32, "R": 1000, "E": "0,0", "G": 2.5},
        {"N": "FL3", "B": 8, "R": 256, "E": "0,0"},
    ]
    Path("t.fcs").write_bytes(data_set_bytes(events.tobytes(), 50, channels, BYTEORD=byte_order))
    assert np.allclose(read("t.fcs").matrix, flowio.FlowData("t.fcs").as_array(), rtol=1e-7)


def test_wide_integers_doubles_and_an_end_that_is_off_by_one(cli):
    channel = {"N": "FL1", "B": 24, "R": 2**24, "E": "0,0"}
    Path("t.fcs").write_bytes(data_set_bytes(b"\1\0\2\0\0\7\0", 2, [channel]))
    assert read("t.fcs").matrix.tolist() == [[65538], [7]]
    doubles = np.array([1.5, 300], ">f8").tobytes()
    content = data_set_bytes(doubles, 2, [channel | {"B": 64}], DATATYPE="D")
    Path("blank.fcs").write_bytes(content[:26] + b" " * 32 + content[58:])
    assert read("blank.fcs").matrix.tolist() == [[1.5], [300]]


def test_several_data_sets_need_a_choice(cli):
    channel = {"N": "FL1", "B": 8, "R": 256, "E": "0,0"}
    first = data_set_bytes(bytes(range(20)), 20, [channel], is_last=False)
    Path("t.fcs").write_bytes(first + data_set_bytes(b"\5\6", 2, [channel | {"S": "CD3"}]))
    assert "2 data sets" in cli.follow("run", "t.fcs", *QUICK)
    assert pq.read_table("t.umap.parquet").num_rows == 20
    second = read("t.fcs", use="2")
    assert second.matrix.tolist() == [[5], [6]]
    assert second.names == ["CD3"]


@pytest.mark.parametrize(
    "keywords, fact",
    [
        ({"TOT": 10**12}, "damaged"),
        ({"PAR": 10**9}, "damaged"),
        ({"BEGINANALYSIS": 1, "ENDANALYSIS": 10**14}, "damaged"),
        ({"TOT": 0}, "no rows"),
        ({"MODE": "U"}, "histograms"),
        ({"DATATYPE": "A"}, "not read"),
        ({"BYTEORD": "3,4,1,2"}, "not read"),
    ],
)
def test_what_cannot_be_read_is_refused(cli, keywords, fact):
    Path("t.fcs").write_bytes(data_set_bytes(bytes(20), 20, [{"N": "FL1", "B": 8, "R": 256}], **keywords))
    assert fact in cli.fails("run", "t.fcs")


def test_a_real_mass_cytometry_file_is_mapped_by_its_markers(cli, shared):
    output = cli("run", shared / "cytometry/cytof_stim.fcs", "--keep", "IFNg,CD8,Time", out="t.parquet")
    table = pq.read_table(output)
    neighbors = nearest(axes_of(output))

    def smoothness(name):
        values = np.arcsinh(table[name].to_numpy() / 5)
        return np.corrcoef(values, values[neighbors].mean(axis=1))[0, 1]

    assert smoothness("IFNg") > 0.85
    assert smoothness("CD8") > 0.85
    assert smoothness("Time") < 0.4
