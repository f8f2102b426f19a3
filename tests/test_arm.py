"""The hot kernels, compiled for ARM. A masked load there is a test and a branch for each lane."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("arm")]


@pytest.fixture(scope="module")
def compiled():
    script = Path(__file__).with_name("for_arm.py")
    return json.loads(subprocess.run([sys.executable, script], capture_output=True, check=True).stdout)


def blocks_of(code):
    """Each basic block's instructions, by its label."""
    return dict(re.findall(r'^"?([\w.$-]+)"?:.*\n((?:  .*\n)+)', code, re.MULTILINE))


def loops_without_masks(blocks, label):
    """Whether the block can come round to itself and meet no masked load or store."""
    seen = set()
    waiting = [label]
    while waiting:
        block = blocks[waiting.pop()]
        following = set() if "llvm.masked" in block else set(re.findall(r'label %"?([\w.$-]+)', block))
        waiting += following - seen
        seen |= following
    return label in seen


@pytest.mark.parametrize("kernel", ["scan", "rescore", "union", "product"])
def test_only_tails_are_masked(compiled, kernel):
    blocks = blocks_of(compiled[kernel][0])
    vector_work = re.compile(r"(fmul|icmp eq) <\d+ x|neon.udot")
    working = [label for label, block in blocks.items() if vector_work.search(block) and "llvm.masked" not in block]
    assert working
    assert all(loops_without_masks(blocks, label) for label in working)


@pytest.mark.parametrize("kernel", ["spectral", "plane", "space"])
def test_the_start_and_the_layout_mask_nothing(compiled, kernel):
    code, assembly = compiled[kernel]
    assert "llvm.masked" not in code
    assert re.search(r"fmul\s+v\d+\.4s", assembly)


def test_codes_are_multiplied_by_the_dot_product_instruction(compiled):
    assert compiled["scan"][1].count("udot") >= 16


def test_no_multiplication_is_fused_with_an_addition(compiled):
    for _, assembly in compiled.values():
        assert not re.search(r"\b(fmla|fmls|fmadd|fmsub)\b", assembly)
