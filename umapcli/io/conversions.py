"""For files that are not read, the line of code that converts them. Many are pickles, which can run any code."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple


class Conversion(NamedTuple):
    what: str
    program: str  # with the flag that takes code
    code: str  # with {old} and {new} for the two paths
    new_suffix: str


PYTHON = "python -c"
R = "Rscript -e"
FROM_TORCH = Conversion(
    what="a PyTorch file",
    program=PYTHON,
    code="import numpy, torch; numpy.save({new}, torch.load({old}, weights_only=True).detach().cpu().float().numpy())",
    new_suffix=".npy",
)
FROM_PICKLE = Conversion(
    what="a pickle, which can run any code when it is loaded",
    program=PYTHON,
    code="import pandas; pandas.DataFrame(pandas.read_pickle({old})).rename(columns=str).to_parquet({new})",
    new_suffix=".parquet",
)
FROM_JOBLIB = FROM_PICKLE._replace(
    code="import joblib, pandas; pandas.DataFrame(joblib.load({old})).rename(columns=str).to_parquet({new})"
)
# A Seurat or SingleCellExperiment object becomes an h5ad; anything else is taken to be a table.
WRITE_R_OBJECT = 'if (isS4(x) && !is(x, "Matrix")) anndataR::write_h5ad(x, {h5ad}) else write.csv(as.matrix(x), {new})'
FROM_RDS = Conversion(what="an R object", program=R, code="x <- readRDS({old}); " + WRITE_R_OBJECT, new_suffix=".csv")
FROM_RDATA = FROM_RDS._replace(what="an R workspace", code="x <- get(load({old})[1]); " + WRITE_R_OBJECT)
FROM_SPREADSHEET = Conversion(
    what="a spreadsheet",
    program=PYTHON,
    code="import pandas; pandas.read_excel({old}).to_csv({new}, index=False)",
    new_suffix=".csv",
)
CONVERSIONS = {
    ".pt": FROM_TORCH,
    ".pth": FROM_TORCH,
    ".pkl": FROM_PICKLE,
    ".pickle": FROM_PICKLE,
    ".joblib": FROM_JOBLIB,
    ".rds": FROM_RDS,
    ".rdata": FROM_RDATA,
    ".rda": FROM_RDATA,
    ".xlsx": FROM_SPREADSHEET,
    ".xls": FROM_SPREADSHEET,
    ".ods": FROM_SPREADSHEET,
    ".h5seurat": Conversion(
        what="a Seurat file", program=R, code="SeuratDisk::Convert({old}, dest = {new})", new_suffix=".h5ad"
    ),
    ".loom": Conversion(
        what="a Loom file",
        program=PYTHON,
        code="import anndata; anndata.io.read_loom({old}).write_h5ad({new})",
        new_suffix=".h5ad",
    ),
    ".h5mu": Conversion(
        what="a MuData file, with an AnnData for each modality",
        program=PYTHON,
        code="import mudata; next(iter(mudata.read_h5mu({old}).mod.values())).write_h5ad({new})",
        new_suffix=".h5ad",
    ),
    ".json": Conversion(
        what="plain JSON, not JSON Lines (.jsonl)",
        program=PYTHON,
        code="import pandas; pandas.read_json({old}, dtype=False, precise_float=True).rename(columns=str)"
        ".to_parquet({new})",
        new_suffix=".parquet",
    ),
    ".mat": Conversion(
        what="a MATLAB file",
        program=PYTHON,
        code="import numpy, scipy.io; numpy.savez({new}, **scipy.io.loadmat({old}))",
        new_suffix=".npz",
    ),
}


def advice(path: Path, conversion: Conversion) -> str:
    """The converted file goes beside the original."""
    paths = {"old": path, "new": path.with_suffix(conversion.new_suffix), "h5ad": path.with_suffix(".h5ad")}
    # JSON's strings are Python's and R's too.
    code = conversion.code.format(**{role: json.dumps(str(place), ensure_ascii=False) for role, place in paths.items()})
    return f"is {conversion.what}, and is not read. Convert it with: {conversion.program} {shlex.quote(code)}"
