"""`warmup`: compile every kernel, so that no later run has to."""

import importlib
import pkgutil
from pathlib import Path

from umapcli import numerics, stages
from umapcli.errors import OutputError
from umapcli.numerics.jit import KERNELS, cache
from umapcli.options.groups import MachineOptions
from umapcli.report import Display, Report, counted


def warmup(options: MachineOptions, display: Display) -> Path:
    """Returns the folder that holds the kernels."""
    for package in (numerics, stages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    report = Report(display)
    with report.stage("compile"):
        for kernel in KERNELS:
            kernel.load()
            report.advance(1 / len(KERNELS))
    if (folder := cache.folder_holding(KERNELS[-1].name)) is None:
        raise OutputError("No cache folder can be written. Set UMAPCLI_CACHE_DIR to one that can.")
    report.note(f"{counted(len(KERNELS), 'kernel')} ready in {folder}; {len(cache.compiled)} newly compiled.")
    return folder
