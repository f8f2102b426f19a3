"""Single-cell formats: AnnData, and the matrices of Cell Ranger and its like."""

from pathlib import Path

from umapcli.errors import InputError
from umapcli.io.single_cell import cellranger, hdf5
from umapcli.io.single_cell.annotated import AnnDataSource
from umapcli.io.source import Source
from umapcli.options.reading import SelectOptions


def open_file(path: Path, select: SelectOptions, format_name: str) -> Source:
    """`format_name` is what `formats.format_of` says."""
    root = hdf5.open_hdf5(path)
    if "obs" in root:
        return AnnDataSource(path, select, root, "h5ad")
    return cellranger.CellRangerHdf5(path, select, root)


def open_folder(path: Path, select: SelectOptions) -> Source | None:
    """None if the folder is neither a Zarr store nor a matrix with its barcodes and features."""
    if (path / "zarr.json").exists() or (path / ".zgroup").exists():
        import zarr

        if "obs" not in (root := zarr.open_group(path, mode="r")):
            raise InputError(f"{path}: a Zarr store, but not of AnnData. Save the array as NPY.")
        return AnnDataSource(path, select, root, "AnnData Zarr")
    matrices = sorted([*path.glob("*matrix.mtx"), *path.glob("*matrix.mtx.gz")])
    return cellranger.CellRangerFolder(path, select, matrices) if matrices else None
