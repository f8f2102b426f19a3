"""The compiler's refusals, the names of kernels, and checked mode."""

import importlib
import math
import types
from typing import NamedTuple

import numpy as np
import pytest

from umapcli import stages
from umapcli.commands import warmup
from umapcli.numerics.jit import F32, F64, I32, KERNELS, F32x2, Kernel, cache, helper, lanes, scheduling
from umapcli.numerics.jit.lanes import load, store

LOOKUP_TABLE = np.arange(3.0)


def zeros(count=16, dtype=np.float32):
    return np.zeros(count, dtype)


# What the compiler refuses


def allocates(out: F32):
    out[0] = np.zeros(len(out)).sum()


def raises(out: F32):
    if out[0] < 0:
        raise ValueError


def may_step_by_zero(out: F32):
    for at in range(0, len(out), int(out[0])):
        out[at] = 1


def calls_the_c_library(out: F32):
    out[0] = math.erf(out[1])


def takes_a_logarithm(out: F32):
    out[0] = math.log(out[1])


def takes_a_power(out: F32):
    out[0] = out[1] ** out[2]


def not_a_helper(value):
    return value


def calls_plain_python(out: F32):
    out[0] = not_a_helper(out[1])


def has_a_variable_width(out: F32):
    store(out, 0, load(out, 0, len(out)))


def mixes_widths(out: F32):
    store(out, 0, load(out, 0, 8) + load(out, 0, 4))


def shifts_floats(out: F32):
    store(out, 0, load(out, 0, 8) << 1)


def sums_an_odd_width(out: F32):
    out[0] = lanes.total(load(out, 0, 6))


def stores_wider_lanes(out: F32):
    store(out, 0, lanes.splat(np.int64(1), 8))


def reads_a_global_array(out: F32):
    out[0] = LOOKUP_TABLE[1]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (allocates, "cannot be compiled|must not allocate"),
        (raises, "needs to raise an exception"),
        (may_step_by_zero, "needs to raise an exception"),
        (calls_the_c_library, "needs erff"),
        (takes_a_logarithm, "needs .*log"),
        (takes_a_power, "needs .*pow"),
        (calls_plain_python, "not_a_helper"),
        (has_a_variable_width, "cannot be compiled"),
        (mixes_widths, "cannot be compiled"),
        (shifts_floats, "cannot be compiled"),
        (sums_an_odd_width, "cannot be compiled"),
        (stores_wider_lanes, "cannot be compiled"),
        (reads_a_global_array, "may reach only numbers.*not ndarray"),
    ],
)
def test_the_compiler_refuses(function, reason, monkeypatch):
    monkeypatch.delenv("UMAPCLI_CHECKED", raising=False)
    with pytest.raises(TypeError, match=reason):
        Kernel(function)(zeros())


class Scaling(NamedTuple):
    factors: F32
    offset: float


@helper
def scaled(value, factor, offset=0.5):
    return value * factor + offset


def rescale(table: F32x2, scaling: Scaling, row: int):
    table[row, 0] = scaled(table[row, 0], scaling.factors[0])
    table[row, 1] = scaled(table[row, 1], offset=scaling.offset, factor=scaling.factors[1])


def test_records_arrays_scalars_keywords_and_defaults_arrive():
    table = np.ones((3, 2), np.float32)
    Kernel(rescale)(table, Scaling(factors=np.array([2, 3], np.float32), offset=0.25), 1)
    assert table.tolist() == [[1, 1], [2.5, 3.25], [1, 1]]


@pytest.mark.parametrize(
    "table",
    [
        np.ones((3, 2)),
        np.ones((3, 2), ">f4"),
        np.ones(6, np.float32),
        np.ones((3, 2), np.float32, order="F"),
        np.ones((3, 4), np.float32)[:, ::2],
        [[1.0, 1.0]],
    ],
    ids=["float64", "big-endian", "one dimension", "Fortran order", "strided", "list"],
)
def test_a_wrong_array_never_reaches_the_code(table):
    with pytest.raises(TypeError, match="expected a contiguous 2-dimensional float32 array"):
        Kernel(rescale)(table, Scaling(factors=zeros(), offset=0), 0)


def test_a_wrong_field_or_number_of_arguments_is_refused():
    table = np.ones((3, 2), np.float32)
    with pytest.raises(TypeError, match="got int32"):
        Kernel(rescale)(table, Scaling(factors=zeros(dtype=np.int32), offset=0), 0)
    with pytest.raises(TypeError, match="expected 3 arguments, got 1"):
        Kernel(rescale)(table)


# What a kernel's name depends on

SOURCE = '''
from typing import NamedTuple
import numpy as np
from umapcli.numerics.jit import F32, F64, helper, kernel

class Weights(NamedTuple):
    first: float
    second: float

CONSTANT = 2
PAIR = (np.float32(3), 4)
size = ["unrelated to the attribute"]

@helper
def combine(left, right, extra=5):
    return left - right + extra

def make(enclosed):
    @kernel
    def fill(out: F32, weights: Weights):
        """Fills."""
        out[0] = combine(left=CONSTANT, right=PAIR[0]) + enclosed + out[:2].size  # a comment
        out[1] = weights.first + settings.inner.DEPTH
    return fill

fill = make(6)
'''


def kernel_from(source, module="first.scan", depth=7):
    settings = types.ModuleType("settings")
    settings.inner = types.ModuleType("settings.inner")
    settings.inner.DEPTH = depth
    scope = {"__name__": module, "settings": settings}
    exec(source, scope)
    return scope["fill"]


def result_of(kernel):
    out = zeros(2)
    kernel(out, (10, 20))
    return out.tolist()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("CONSTANT = 2", "CONSTANT = 3"),
        ("CONSTANT = 2", "CONSTANT = 2.0"),
        ("np.float32(3)", "np.float64(3)"),
        ("left - right", "left + right"),
        ("extra=5", "extra=6"),
        ("out[:2]", "out[:1]"),
        ("(left, right, extra=5):\n    return left - right", "(right, left, extra=5):\n    return right - left"),
        ("make(6)", "make(7)"),
        ("out: F32", "out: F64"),
        ("first: float", "first: int"),
        ("first: float\n    second: float", "second: float\n    first: float"),
    ],
)
def test_a_change_to_what_it_compiles_from_renames_a_kernel(old, new):
    assert old in SOURCE
    assert kernel_from(SOURCE.replace(old, new)).name != kernel_from(SOURCE).name


@pytest.mark.parametrize(("old", "new"), [("a comment", "a remark"), ("Fills.", "Sets."), ("\ndef", "\n\n\ndef")])
def test_a_comment_does_not_rename_a_kernel(old, new):
    assert old in SOURCE
    assert kernel_from(SOURCE.replace(old, new)).name == kernel_from(SOURCE).name


def test_kernels_of_one_name_in_two_modules_run_their_own_code():
    assert result_of(kernel_from(SOURCE, "first.scan")) == [12, 17]
    assert result_of(kernel_from(SOURCE.replace("left - right", "left + right"), "second.scan")) == [18, 17]


def test_a_constant_read_through_modules_counts():
    assert result_of(kernel_from(SOURCE, depth=7)) == [12, 17]
    assert result_of(kernel_from(SOURCE, depth=8)) == [12, 18]


def test_only_a_change_of_substance_compiles_again(tmp_path, monkeypatch):
    monkeypatch.setenv("UMAPCLI_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    source = SOURCE.replace("make(6)", "make(106)")
    for edited, n_entries in [(source, 1), (source.replace("a comment", ""), 1), (source.replace("= 2", "= 9"), 2)]:
        kernel_from(edited).load()
        assert len(list(tmp_path.glob("kernels-*/fill_*"))) == n_entries
    assert cache.folder_holding(kernel_from(source).name) == tmp_path


def test_warmup_finds_kernels_in_subpackages(tmp_path, monkeypatch):
    package = tmp_path / "outer" / "inner"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    (package / "__init__.py").touch()
    (package / "deep.py").write_text("from umapcli.numerics.jit import kernel\n@kernel\ndef nested(n: int): pass")
    monkeypatch.setattr(stages, "__path__", [*stages.__path__, str(tmp_path)])
    importlib.invalidate_caches()
    found = [kernel for kernel in warmup.all_kernels() if kernel.module == "umapcli.stages.outer.inner.deep"]
    assert len(found) == 1
    KERNELS.remove(found[0])


def test_every_place_that_is_compiled_ahead_has_kernels():
    modules = {kernel.module for kernel in warmup.all_kernels()}
    for prefix in scheduling.GUESSING_ORDER:
        assert any(module.startswith(prefix) for module in modules), prefix


# Checked mode


@helper
def read_in_a_helper(values, at):
    return lanes.element(values, at)


def access(values: I32, way: int, at: int, out: F64):
    if way == 0:
        out[0] = values[at]
    elif way == 1:
        values[at] = 1
    elif way == 2:
        out[0] = read_in_a_helper(values, at)
    elif way == 3:
        lanes.put(values, at, 1)
    elif way == 4:
        lanes.fetch_add(values, at, 1)
    elif way == 5:
        lanes.swap_if(values, at, 0, 1)
    elif way == 6:
        out[0] = lanes.total(load(values, at - 7, 8))
    elif way == 7:
        store(values, at - 7, lanes.splat(np.int32(1), 8))
    elif way == 8:
        out[0] = lanes.total(lanes.load_some(values, at - 2, 3, 8))
    elif way == 9:
        lanes.store_some(values, at - 2, 3, lanes.splat(np.int32(1), 8))
    elif way == 10:
        lanes.put(lanes.scratch(16, np.int32), at, 1)
    else:
        lanes.prefetch(values, at)
        lanes.store_some(values, at, 0, lanes.load_some(values, at, -1, 8))


N_WAYS_OF_ACCESS = 11


@pytest.fixture
def checked(monkeypatch):
    monkeypatch.setenv("UMAPCLI_CHECKED", "1")
    return Kernel(access)


@pytest.mark.parametrize("way", range(N_WAYS_OF_ACCESS))
def test_checked_mode_catches_an_overrun_by_one(checked, way):
    padded = zeros(64, np.int32)
    values = padded[24:40]
    checked(values, way, 15, zeros(1, np.float64))
    for outside in (16, -17):
        with pytest.raises(IndexError, match=r"kernel test_jit\.access went outside"):
            checked(values, way, outside, zeros(1, np.float64))
    assert padded.sum() == values.sum()


def test_checked_mode_lets_prefetches_and_masked_lanes_point_anywhere(checked):
    values = zeros(16, np.int32)
    checked(values, N_WAYS_OF_ACCESS, 1 << 30, zeros(1, np.float64))
    assert not values.any()


def test_checked_kernels_are_cached_apart(checked, monkeypatch):
    checked.load()
    monkeypatch.delenv("UMAPCLI_CHECKED")
    padded = zeros(32, np.int32)
    Kernel(access)(padded[:16], 3, 16, zeros(1, np.float64))
    assert padded[16] == 1
