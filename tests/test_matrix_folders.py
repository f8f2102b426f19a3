"""Feature-barcode matrices: Cell Ranger's `.h5`, and a Matrix Market file with the lists beside it."""

import gzip
import io
import os
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from cells import N_CELLS, QUICK, counts, write_cells
from fuzzing import for_a_while

from umapcli.errors import InputError
from umapcli.io import reading
from umapcli.io.source import MatrixRequest
from umapcli.options.reading import SelectOptions

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = np.arange(12).reshape(3, 4) % 5  # cells by genes
BARCODES = "A-1\nB-1\nC-1\n"
FEATURES = "e1\tw\ne2\tx\ne3\ty\ne4\tz\n"
HEADER = b"%%MatrixMarket matrix coordinate integer general\n"


def as_mtx(matrix):
    stream = io.BytesIO()
    scipy.io.mmwrite(stream, scipy.sparse.coo_matrix(matrix), symmetry="general")
    return stream.getvalue()


def write_folder(files, name="sample"):
    Path(name).mkdir(exist_ok=True)
    for file_name, content in files.items():
        encoded = content.encode() if isinstance(content, str) else content
        Path(name, file_name).write_bytes(gzip.compress(encoded) if file_name.endswith(".gz") else encoded)
    return Path(name)


def small_folder(matrix, suffix=""):
    return write_folder({f"matrix.mtx{suffix}": matrix, "barcodes.tsv": BARCODES, "features.tsv": FEATURES})


def read(path):
    """The matrix, the names of its rows, and those of its columns."""
    source = reading.open_source(path, SelectOptions())
    loaded = source.load(source.choose(MatrixRequest()))
    return loaded.matrix.toarray().tolist(), source.ids()[1].to_pylist(), loaded.names


def write_cell_ranger(matrix, types):
    symbols = [f"G{number % 390}" for number in range(len(types))]
    barcodes = [f"AAAC{number}-1" for number in range(N_CELLS)]
    stored = scipy.sparse.csr_matrix(matrix.astype(np.int32))
    with h5py.File("ranger.h5", "w") as file:
        for part in ("data", "indices", "indptr"):
            file[f"matrix/{part}"] = getattr(stored, part)
        for name, texts in {"barcodes": barcodes, "features/name": symbols, "features/feature_type": types}.items():
            file[f"matrix/{name}"] = np.array(texts, "S")
    features = "".join(f"id\t{symbol}\t{kind}\n" for symbol, kind in zip(symbols, types, strict=True))
    lists = {"features.tsv.gz": features, "barcodes.tsv.gz": "\n".join(barcodes)}
    write_folder(lists | {"matrix.mtx.gz": as_mtx(stored.T)}, "ranger")


@pytest.mark.parametrize("source", ["ranger.h5", "ranger"])
def test_cell_ranger_gives_genes_unless_asked(cli, source):
    matrix = counts(420)
    write_cell_ranger(matrix, ["Gene Expression"] * 400 + ["Antibody Capture"] * 20)
    expected = cli.embed(write_cells(matrix[:, :400]), *QUICK)
    written = anndata.read_h5ad(cli("run", source, *QUICK, out="out.h5ad"))
    assert "Left out: Antibody Capture" in cli.last.err
    assert np.array_equal(written.obsm["X_umap"], expected)
    assert written.obs_names[1] == "AAAC1-1"
    assert written.var_names.is_unique
    assert np.array_equal(written.X.toarray(), matrix[:, :400])
    cli.embed(source, "--feature-type", "Antibody Capture", *QUICK)
    assert cli.record()["inputs"][0]["shape"] == [N_CELLS, 20]
    assert cli.json("inspect", source)["run"]["preprocess"] == "lognorm"


def test_the_output_for_one_feature_type_can_stand_in_for_the_input(cli):
    write_cell_ranger(counts(420), ["Gene Expression"] * 400 + ["Antibody Capture"] * 20)
    options = ("--init", "pca", *QUICK)
    written = anndata.read_h5ad(cli("run", "ranger", "--feature-type", "Antibody Capture", *options, out="tags.h5ad"))
    again = cli("layout", "tags.graph.npz", "--data", "tags.h5ad", *options, out="again.npy")
    assert np.array_equal(np.load(again), written.obsm["X_umap"])


LAYOUTS = {
    "Cell Ranger 2": {"matrix.mtx": as_mtx(SMALL.T), "barcodes.tsv": BARCODES, "genes.tsv": FEATURES},
    "shared features": {"s1-matrix.mtx.gz": as_mtx(SMALL.T), "s1-barcodes.tsv": BARCODES, "all_features.tsv": FEATURES},
    "sample last": {"matrix_s1.mtx": as_mtx(SMALL.T), "barcodes_s1.txt": BARCODES, "genes_s1.txt.gz": FEATURES},
    "Parse": {
        "count_matrix.mtx": as_mtx(SMALL),
        "cell_metadata.csv": "bc_wells,sample\nA-1,p\nB-1,q\nC-1,p\n",
        "all_genes.csv": "gene_id,gene_name,genome\ne1,w,h\ne2,x,h\ne3,y,h\nz,,h\n",
    },
    "kallisto": {
        "cells_x_genes.mtx": as_mtx(SMALL),
        "cells_x_genes.barcodes.txt": BARCODES,
        "cells_x_genes.genes.txt": "w\nx\ny\nz\n",
    },
    "STARsolo": {
        "matrix.mtx": as_mtx(SMALL.T),
        "UniqueAndMult-EM.mtx": "",
        "barcodes.tsv": BARCODES,
        "features.tsv": FEATURES,
    },
    "R's write.table": {
        "matrix.mtx": as_mtx(SMALL.T),
        "barcodes.tsv": '"x"\n"1"\t"A-1"\n"2"\t"B-1"\n"3"\t"C-1"\n',
        "genes.tsv": '"w"\n"x"\n"y"\n"z"\n',
    },
    "R's spaces": {
        "matrix.mtx": as_mtx(SMALL.T),
        "barcodes.txt": '"x"\n"1" "A-1"\n"2" "B-1"\n"3" "C-1"\n',
        "genes.txt": '"x"\n"1" "w"\n"2" "x"\n"3" "y"\n"4" "z"\n',
    },
    "scanpy's obs and var": {
        "matrix.mtx": as_mtx(SMALL),
        "barcodes.csv": ",sample\nA-1,p\nB-1,q\nC-1,p\n",
        "genes.csv": ",gene_ids\nw,e1\nx,e2\ny,e3\nz,e4\n",
    },
    "R's CSV": {
        "counts.mtx": as_mtx(SMALL.T),
        "barcodes.csv": '"","x"\r\n"1","A-1"\r\n"2","B-1"\r\n"3","C-1"\r\n',
        "genes.csv": '"","x"\n"1","w"\n"2","x"\n"3","y"\n"4","z"\n',
    },
    "macOS": {"matrix.mtx": as_mtx(SMALL.T), "._matrix.mtx": "", "barcodes.tsv": BARCODES, "features.tsv": FEATURES},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_folders_of_many_tools(cli, layout):
    assert read(write_folder(LAYOUTS[layout])) == (SMALL.tolist(), BARCODES.split(), list("wxyz"))


def test_the_columns_of_parses_cell_metadata_can_be_kept(cli):
    output = cli("run", write_folder(LAYOUTS["Parse"]), "--keep", "sample", *QUICK, out="out.h5ad")
    assert anndata.read_h5ad(output).obs["sample"].tolist() == ["p", "q", "p"]


@pytest.mark.parametrize(("name", "first_line"), [("peaks.bed", "# pipeline=atac"), ("peaks.tsv", "chr\tstart\tend")])
def test_peaks_are_named_by_their_place(cli, name, first_line):
    peaks = f"{first_line}\n" + "".join(f"X\t{start}\t{start + 500}\n" for start in range(1000, 5000, 1000))
    folder = write_folder({"matrix.mtx": as_mtx(SMALL.T), "barcodes.tsv": BARCODES, name: peaks})
    assert read(folder)[2] == ["X:1000-1500", "X:2000-2500", "X:3000-3500", "X:4000-4500"]


def test_one_sample_of_several_is_read_by_naming_its_matrix(cli):
    for sample, matrix in (("GSM1_", SMALL), ("GSM11_", SMALL[:2] + 1)):
        barcodes = "\n".join(BARCODES.split()[: len(matrix)])
        write_folder({f"{sample}matrix.mtx.gz": as_mtx(matrix.T), f"{sample}barcodes.tsv.gz": barcodes})
    folder = write_folder({"GSE1_features.tsv.gz": FEATURES})
    offered = cli.fails("run", folder).rpartition(": ")[2].split(", ")
    assert [read(Path(path))[0] for path in offered] == [(SMALL[:2] + 1).tolist(), SMALL.tolist()]
    watched = reading.open_source(Path(offered[1]), SelectOptions()).files()
    assert [file.name for file in watched] == ["GSM1_matrix.mtx.gz", "GSM1_barcodes.tsv.gz", "GSE1_features.tsv.gz"]


@pytest.mark.parametrize(
    ("matrix", "barcodes"),
    [
        ("{}_counts.mtx", "{}_counts_barcodes.tsv"),
        ("{}_feature_bc_matrix.mtx", "{}_feature_bc_matrix_barcodes.tsv"),
        ("{}matrix.mtx", "{}barcodes.tsv"),
        ("{}.spliced.mtx", "{}.barcodes.txt"),
    ],
)
def test_each_matrix_finds_the_barcodes_of_its_sample(cli, matrix, barcodes):
    samples = ["s_1", "s_1_2", "s_2_1", "s_11"]
    for sample in samples:
        files = {matrix.format(sample): as_mtx(SMALL.T), barcodes.format(sample): BARCODES.replace("A-1", sample)}
        folder = write_folder(files | {"features.tsv": FEATURES})
    assert [read(folder / matrix.format(sample))[1][0] for sample in samples] == samples


def test_no_sample_is_preferred_for_its_name(cli):
    files = {"a_matrix.mtx": as_mtx(SMALL.T), "a_barcodes.tsv": BARCODES, "features.tsv": FEATURES}
    folder = write_folder(files | {"b_counts.mtx": as_mtx(2 * SMALL.T), "b_barcodes.tsv": BARCODES})
    assert "sample/a_matrix.mtx, sample/b_counts.mtx" in cli.fails("run", folder)
    assert read(folder / "b_counts.mtx")[0] == (2 * SMALL).tolist()


def test_another_samples_barcodes_are_never_borrowed(cli):
    files = {"a_matrix.mtx": as_mtx(SMALL.T), "b_matrix.mtx": as_mtx(SMALL.T), "genes.tsv": FEATURES}
    matrix = write_folder(files | {"a_barcodes.tsv": BARCODES}) / "b_matrix.mtx"
    assert "b_barcodes.tsv.gz is missing" in cli.fails("run", matrix)
    write_folder({"b_barcodes.tsv.gz": "P\nQ\nR\n"})
    assert read(matrix)[1] == ["P", "Q", "R"]


def test_lists_that_do_not_fit_the_matrix_are_refused(cli):
    assert "the matrix is 4 x 2, but" in cli.fails("run", small_folder(as_mtx(SMALL[:2].T)))


def test_a_folders_name_need_not_be_utf8(cli):
    folder = small_folder(as_mtx(SMALL.T)).rename(os.fsdecode(b"caf\xe9"))
    assert read(folder)[0] == SMALL.tolist()


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("ending", [b"", b" ", b"\r", b"\t", b"\n\n \n"])
def test_white_space_may_end_a_matrix(cli, suffix, ending):
    assert read(small_folder(as_mtx(SMALL.T).rstrip() + ending, suffix))[0] == SMALL.tolist()


def test_fractions_are_kept_in_a_matrix_that_declares_integers(cli):
    matrix, _, _ = read(small_folder(HEADER + b"% a remark\n\n4 3 2\n1 1 1e+05\n2 1 2.5\n"))
    assert matrix[0] == [100_000, 2.5, 0, 0]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    "rest",
    [
        b"4 3 1\n1 1 5\0\0\0",
        b"4 3 1\n1 1 5\0\n",
        b"4 3 2\n1 1 5\n",
        b"4 3 1\n1 1 5\n2 2 5\n",
        b"4 3 1\n5 1 5\n",
        b"4 3 1\n1 1",
        b"4 3 99999999999\n1 1 5\n",
        b"4 3 -1\n",
        b"4 3",
        b"% only a remark",
    ],
)
def test_a_damaged_matrix_is_called_so(cli, suffix, rest):
    assert "truncated or damaged" in cli.fails("run", small_folder(HEADER + rest, suffix))


def test_a_truncated_gzip_is_called_damaged(cli):
    matrix = small_folder(as_mtx(SMALL.T), ".gz") / "matrix.mtx.gz"
    matrix.write_bytes(matrix.read_bytes()[:-6])
    assert "truncated or damaged" in cli.fails("run", matrix)


def test_complex_numbers_are_not_called_damage(cli):
    assert "real numbers" in cli.fails("run", small_folder(as_mtx(SMALL.T * 1j)))


ODD_WORDS = [b"", b"0", b"-1", b"3", b"4", b"1e400", b"nan", b"9" * 11, b"9" * 30, b"\0", b"\r", b"\n", b"%", b"\xff"]
HEADER_WORDS = [b"array", b"vector", b"pattern", b"real", b"complex", b"symmetric", b"skew-symmetric", b"hermitian"]


def mutated(content, rng):
    lines = [line.split(b" ") for line in content.split(b"\n")]
    for _ in range(rng.integers(1, 4)):
        number = rng.integers(3 if rng.random() < 0.5 else len(lines))
        choices = HEADER_WORDS if number == 0 else ODD_WORDS
        lines[number][rng.integers(len(lines[number]))] = choices[rng.integers(len(choices))]
    content = b"\n".join(b" ".join(words) for words in lines)
    if rng.random() < 0.3:
        content = content[: rng.integers(1, len(content))] + ODD_WORDS[rng.integers(len(ODD_WORDS))]
    return content


def test_fuzz_mtx(cli):
    square = np.arange(16).reshape(4, 4) % 5
    dense = io.BytesIO()
    scipy.io.mmwrite(dense, square)
    folder = write_folder({"barcodes.tsv": BARCODES + "D-1\n", "features.tsv": FEATURES})
    outcomes = set()
    for rng in for_a_while():
        name = "matrix.mtx.gz" if rng.random() < 0.3 else "matrix.mtx"
        write_folder({name: mutated(dense.getvalue() if rng.random() < 0.2 else as_mtx(square), rng)})
        try:
            outcomes.add(np.shape(read(folder / name)[0]))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {(4, 4), "refused"}


def test_real_cell_ranger_output_is_the_same_in_both_forms(cli, shared):
    folder = shared / "10x/filtered_feature_bc_matrix"
    assert np.array_equal(cli.embed(folder, *QUICK), cli.embed(folder.with_suffix(".h5"), *QUICK))
