"""What kernels are compiled for: a kind of CPU, with or without bounds checks."""

import functools
import os
import platform
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

# What nearly every x86 server has, so that one warmed cache can serve them all.
PORTABLE_CPU = "x86-64-v3"
PORTABLE_FEATURES = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
ARM_MACHINES = ("aarch64", "arm64")


class Cpu(NamedTuple):
    name: str
    features: str  # as in "+avx2,-avx512f"; empty for those that the name implies

    def has(self, feature: str) -> bool:
        is_implied = self.name == PORTABLE_CPU and not self.features and feature in PORTABLE_FEATURES
        return is_implied or f"+{feature}" in self.features.split(",")


@functools.cache
def cpu() -> Cpu:
    """The host's, unless the variables with which numba's users override it say otherwise."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return Cpu(name, os.environ.get("NUMBA_CPU_FEATURES", ""))
    features = llvm.get_host_cpu_features()
    if os.environ.get("UMAPCLI_PORTABLE") == "1" and all(map(features.get, PORTABLE_FEATURES)):
        return Cpu(PORTABLE_CPU, features="")
    if platform.machine() in ARM_MACHINES:  # LLVM does not look for this feature, and numpy does
        found = np.show_config(mode="dicts")["SIMD Extensions"]
        features["dotprod"] = "ASIMDDP" in (*found.get("baseline", ()), *found.get("found", ()))
    return Cpu(llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features.flatten()))


def is_checked() -> bool:
    return os.environ.get("UMAPCLI_CHECKED") == "1"


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu().name, cpu().features, opt=3, codemodel="jitdefault", jit=True)
