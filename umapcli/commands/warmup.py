"""`warmup`: compile every kernel, so that no later run has to."""

import importlib
import pkgutil
from pathlib import Path

from umapcli import numerics, quality, stages
from umapcli.errors import OutputError
from umapcli.numerics.jit import KERNELS, cache, loader
from umapcli.numerics.jit.declarations import KernelSource
from umapcli.options.groups import MachineOptions
from umapcli.report import Display, Report, counted

PACKAGES_WITH_KERNELS = (numerics, stages, quality)


def warmup(options: MachineOptions, display: Display) -> Path:
    """Returns the folder that holds the kernels."""
    kernels = all_kernels()
    n_compiled_before = len(cache.compiled)
    report = Report(display)
    with report.stage("compile"):
        for position, kernel in enumerate(kernels):
            loader.address_of(kernel, upcoming=kernels[position + 1 :])
            report.advance(1 / len(kernels))
    folders = [cache.folder_holding(kernel.name) for kernel in kernels]
    if folders[0] is None or None in folders:
        raise OutputError("No cache folder can be written. Set UMAPCLI_CACHE_DIR to one that can.")
    n_compiled = len(cache.compiled) - n_compiled_before
    report.note(f"{counted(len(kernels), 'kernel')} ready in {folders[0]}; {n_compiled} newly compiled.")
    return folders[0]


def all_kernels() -> list[KernelSource]:
    """A kernel is declared when its module is imported."""
    for package in PACKAGES_WITH_KERNELS:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return [kernel for kernel in KERNELS if kernel.module.startswith("umapcli.")]
