"""`warmup`: compile every kernel, so that no later run has to."""

import importlib
import pkgutil
from pathlib import Path

from umapcli import numerics
from umapcli.errors import OutputError
from umapcli.numerics.jit import KERNELS, cache
from umapcli.options.groups import MachineOptions
from umapcli.report import Display, Report, counted

# These wrap code that numba compiles anew in each process, and hold no kernels.
WITHOUT_KERNELS = ("custom", "nndescent")


def warmup(options: MachineOptions, display: Display) -> Path:
    """Returns the folder that holds the kernels."""
    for module in pkgutil.iter_modules(numerics.__path__):
        if module.name not in WITHOUT_KERNELS:
            importlib.import_module(f"{numerics.__name__}.{module.name}")
    report = Report(display)
    with report.stage("compile"):
        for kernel in KERNELS:
            kernel.load()
            report.advance(1 / len(KERNELS))
    if (folder := cache.folder_holding(KERNELS[-1].name)) is None:
        raise OutputError("No cache folder can be written. Set UMAPCLI_CACHE_DIR to one that can.")
    report.note(f"{counted(len(KERNELS), 'kernel')} ready in {folder}; {len(cache.compiled)} newly compiled.")
    return folder
