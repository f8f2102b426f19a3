"""Several inputs as one source, in which a column `sample` names each row's input."""

from collections.abc import Sequence
from pathlib import Path

from umapcli.io import reading
from umapcli.io.source import Source
from umapcli.options.reading import SelectOptions


def open_inputs(paths: Sequence[Path], select: SelectOptions) -> Source:
    """One input is opened as itself."""
    if len(paths) == 1:
        return reading.open_source(paths[0], select)
    from umapcli.io.samples.names import sample_names
    from umapcli.io.samples.source import Samples

    names = sample_names(paths)
    return Samples({name: reading.open_source(path, select) for name, path in zip(names, paths, strict=True)}, select)
