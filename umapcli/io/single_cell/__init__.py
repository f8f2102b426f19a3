"""Single-cell formats: AnnData, and the feature-barcode matrices of Cell Ranger and its like."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from umapcli.errors import InputError
from umapcli.io.single_cell.annotated import AnnDataInMemory, H5adSource, ZarrSource
from umapcli.io.single_cell.cellranger import CellRangerHdf5
from umapcli.io.single_cell.elements import ZARR_METADATA, Element
from umapcli.io.single_cell.hdf5 import open_hdf5
from umapcli.io.single_cell.matrix_folder import MatrixFolder, open_only_matrix
from umapcli.io.single_cell.scanpy import annotate
from umapcli.io.source import Source
from umapcli.options.reading import SelectOptions

if TYPE_CHECKING:
    from anndata import AnnData

__all__ = ["annotate", "open_file", "open_folder", "open_in_memory"]


def open_file(path: Path, select: SelectOptions, format_name: str) -> Source:
    """`format_name` is what `formats.format_of` says."""
    if format_name == "Matrix Market":
        return MatrixFolder(path, select, matrix=path)
    file = open_hdf5(path)
    if "obs" in file:
        return H5adSource(path, select, file)
    return CellRangerHdf5(path, select, file)


def open_folder(path: Path, select: SelectOptions) -> Source | None:
    """None if the folder is neither a Zarr store nor holds a Matrix Market file."""
    if not any((path / name).exists() for name in ZARR_METADATA):
        return open_only_matrix(path, select)
    if not (path / "obs").is_dir():
        raise InputError(f"{path}: a Zarr store, but not of AnnData. Save the array as NPY.")
    import zarr

    # Consolidated metadata is parsed whole, so one element of an unknown type would bar all the others.
    root = zarr.open_group(path, mode="r", use_consolidated=False)
    return ZarrSource(path, select, cast(Element, root))


def open_in_memory(adata: AnnData, select: SelectOptions) -> Source:
    """With the choices, and the values, that its file would give. The object is not changed."""
    return AnnDataInMemory(adata, select)
