"""Compiling from cold, inside a program that is not ours."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
import gc, os, sys, threading
import numpy as np
from umapcli import runtime
from umapcli.numerics import elementary, grouping
from umapcli.numerics.jit import cache

def use_logarithm():
    assert abs(elementary.log(np.full(1 << 20, np.e)) - 1).max() < 1e-6

def use_grouping():
    labels = np.array([1, 0], np.int32)
    assert grouping.group_by(labels, 2, grouping.row_numbers(2)).members.tolist() == [1, 0]
"""


def run_cold(folder, program, **variables):
    """As a script without a main guard, with an empty cache. No process may outlive it."""
    script = Path(folder, "script.py")
    script.write_text(PRELUDE + textwrap.dedent(program))
    env = os.environ | {"UMAPCLI_CACHE_DIR": str(folder / "cache"), "TMPDIR": str(folder)} | variables
    process = subprocess.Popen([sys.executable, script], env=env, stderr=subprocess.PIPE, start_new_session=True)
    _, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors.decode()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_compiling_neither_heeds_nor_touches_the_callers_settings(tmp_path):
    program = """
        before = dict(os.environ)
        gc.disable()
        said = []
        with runtime.announcing(said.append):
            use_logarithm()
            use_grouping()
        assert len(said) == 1
        assert said[0].startswith("Compiling")
        assert "numba" not in sys.modules
        assert not gc.isenabled()
        assert not gc.get_freeze_count()
        assert dict(os.environ) == before
    """
    run_cold(tmp_path, program, NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="1", NUMBA_OPT="0")


def test_threads_and_a_daemon_forked_in_mid_compile_all_get_their_kernels(tmp_path):
    program = """
        import multiprocessing, time
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(3) as pool:
            futures = [pool.submit(use_logarithm) for _ in range(3)]
            time.sleep(0.3)
            child = multiprocessing.get_context("fork").Process(
                target=lambda: (use_grouping(), use_logarithm()), daemon=True
            )
            child.start()
            child.join()
            for future in futures:
                future.result()
        assert child.exitcode == 0
        use_grouping()
        assert "numba" not in sys.modules
    """
    run_cold(tmp_path, program)


def test_idle_workers_go_and_others_come_when_needed(tmp_path):
    program = """
        from umapcli.numerics.jit import loader, scheduling
        scheduling.IDLE_SECONDS = 0.2
        scheduler = scheduling.scheduler(loader._lock)
        with runtime.within(runtime.Limits(threads=1, memory=8 << 30)):
            use_logarithm()
            assert len(scheduler.workers) == 1
            scheduler.idle_timer.join()
            assert not scheduler.workers
            use_grouping()
        assert "numba" not in sys.modules
    """
    run_cold(tmp_path, program)


@pytest.mark.parametrize("interpreter", ["absent/python", "failing/python", "frozen-program"])
def test_without_workers_or_a_cache_kernels_still_compile(tmp_path, interpreter):
    (tmp_path / "failing").mkdir()
    (tmp_path / "failing" / "python").symlink_to("/bin/false")
    (tmp_path / "file").touch()
    program = f"""
        sys.executable = {str(tmp_path / interpreter)!r}
        said = []
        with runtime.announcing(said.append):
            use_logarithm()
            use_grouping()
        assert len(said) == 2
        assert "Set UMAPCLI_CACHE_DIR" in said[1]
    """
    run_cold(tmp_path, program, UMAPCLI_CACHE_DIR=str(tmp_path / "file"), TMPDIR=str(tmp_path / "file"))
