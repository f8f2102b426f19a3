"""Compile the hot kernels for a 64-bit ARM processor, and print their LLVM code and their assembly as JSON.

The choice of CPU shapes the kernels as they are imported, so this needs a process of its own.
"""

import json

import llvmlite.binding as llvm

from umapcli.numerics.jit import target

CPU = target.Cpu("neoverse-n1", "+neon,+dotprod")


def hot_kernels():
    from umapcli.numerics import linalg
    from umapcli.stages.graph import union
    from umapcli.stages.init import spectral
    from umapcli.stages.layout import stepping, tiles
    from umapcli.stages.metrics.families import SQUARES
    from umapcli.stages.neighbors import comparisons, rescore, scan

    return {
        "scan": scan._scan[comparisons.CODES],
        "rescore": rescore._dense[SQUARES],
        "union": union._join_directions,
        "product": linalg._dense_times,
        "spectral": spectral._passes,
        "plane": stepping.take_steps[2],
        "space": stepping.take_steps[tiles.ANY_DIMENSION],
    }


if __name__ == "__main__":
    target.cpu = lambda: CPU
    from umapcli.numerics.jit import cache, compiler

    cache.cpu = target.cpu
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(*CPU, opt=3)
    modules = {
        name: compiler.optimised_module(kernel.function, name, machine) for name, kernel in hot_kernels().items()
    }
    print(json.dumps({name: [str(module), machine.emit_assembly(module)] for name, module in modules.items()}))
