"""Threads, storage and the small shared routines."""

import multiprocessing
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from helpers import normal
from scipy.sparse.csgraph import connected_components

from umapcli import runtime
from umapcli.numerics import adjacency, parallel, rowwise, storage
from umapcli.numerics.conditioning import Conditioning, column_moments
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import group_by, group_means, row_numbers


@pytest.fixture
def four_threads():
    with runtime.within(runtime.Limits(threads=4, memory=1 << 30)):
        yield


def meet(n_threads):
    """Ends only if that many tasks run at once."""
    barrier = threading.Barrier(n_threads, timeout=60)
    return sorted(parallel.each(lambda _: barrier.wait(), range(n_threads)))


def test_tasks_run_at_once_under_the_callers_limits(four_threads):
    assert meet(4) == [0, 1, 2, 3]
    assert parallel.each(lambda item: (item, runtime.limits().memory), range(50)) == [(n, 1 << 30) for n in range(50)]
    assert parallel.each(lambda _: parallel.thread_count(), range(8)) == [1] * 8


@pytest.mark.parametrize("count", [0, 1, 9, 1000])
def test_spans_cover_every_item_once(four_threads, count):
    covered = []
    parallel.each_span(lambda first, last: covered.extend(range(first, last)), count, grain=2)
    assert sorted(covered) == list(range(count))


def test_a_failure_reaches_the_caller_and_spares_the_pool(four_threads):
    with pytest.raises(ZeroDivisionError):
        parallel.each(lambda item: 1 / (item - 5), range(100))
    assert meet(4) == [0, 1, 2, 3]


def test_a_thread_that_cannot_start_costs_only_speed(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with runtime.within(runtime.Limits(threads=500, memory=1 << 30)):
        assert parallel.each(abs, range(-600, 0)) == list(range(600, 0, -1))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(four_threads):
    meet(4)
    child = multiprocessing.get_context("fork").Process(target=meet, args=(4,))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_release_keeps_a_callers_edits_to_a_copy_on_write_mapping(tmp_path):
    np.save(tmp_path / "zeros.npy", np.zeros((2000, 8)))
    edited = np.load(tmp_path / "zeros.npy", mmap_mode="c")
    edited += 1
    storage.release(edited)
    storage.release(np.asarray(edited)[500:])
    assert (edited == 1).all()


@pytest.mark.parametrize("max_resident_bytes", [1000, 1 << 30], ids=["scratch file", "memory"])
def test_allocated_arrays_are_aligned_and_survive_a_release(monkeypatch, max_resident_bytes):
    monkeypatch.setattr(storage, "MAX_RESIDENT_BYTES", max_resident_bytes)
    array = storage.allocate((3001, 7), np.float32)
    assert array.ctypes.data % storage.CACHE_LINE == 0
    array += 2
    storage.release(array[1001:])
    assert (array == 2).all()


def offset_columns():
    matrix = normal(40, 9).astype(np.float64) * 1e-8
    matrix[:, [0, 4]] = 0
    matrix[:, 6] += 1e3
    return matrix


@pytest.mark.parametrize("matrix", [offset_columns(), np.zeros((5, 3))], ids=["offset", "empty"])
def test_conditioning_is_the_same_dense_or_sparse(matrix):
    dense = Conditioning.fit(matrix)
    sparse = Conditioning.fit(scipy.sparse.csr_array(matrix), may_fill=True)
    assert sparse.scale == dense.scale
    np.testing.assert_array_equal(sparse.shift, dense.shift)
    assert np.flatnonzero(dense.shift).tolist() == ([6] if matrix.any() else [])


def test_conditioning_a_wide_sparse_matrix_costs_by_its_values():
    n_columns = 1 << 24
    columns = np.arange(100) * (n_columns // 100)
    matrix = scipy.sparse.csr_array((np.ones(100), columns, np.arange(101)), shape=(100, n_columns))
    tracemalloc.start()
    Conditioning.fit(matrix)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < n_columns


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_sums_of_rows_and_moments_of_columns_match_numpy(store):
    values = np.maximum(normal(300, 11), 0)
    wide = values.astype(np.float64)
    sums = rowwise.row_sums(store(values))
    np.testing.assert_allclose(sums.values, wide.sum(axis=1))
    np.testing.assert_allclose(sums.squares, np.square(wide).sum(axis=1))
    moments = column_moments(store(values))
    np.testing.assert_allclose(moments.means, wide.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(moments.variances, wide.var(axis=0, ddof=1), rtol=1e-6)


def test_groups_keep_their_order_and_leave_out_negative_labels():
    labels = np.random.default_rng(0).integers(-1, 5, 200, np.int32)
    rows = normal(200, 3)
    groups = group_by(labels, 5, row_numbers(200))
    np.testing.assert_array_equal(groups.members, np.argsort(labels, kind="stable")[(labels < 0).sum() :])
    expected = [rows[labels == label].mean(axis=0, dtype=np.float64) for label in range(5)]
    np.testing.assert_allclose(group_means(rows, groups), expected)


def test_adjacency_has_scipys_components_and_the_same_edges():
    directed = scipy.sparse.random_array((400, 400), density=0.002, dtype=np.float32, rng=0)
    upper = scipy.sparse.triu(directed, k=1, format="csr")
    graph = scipy.sparse.csr_array(upper + upper.T)
    assert adjacency.is_symmetric(Csr.of(graph))
    assert not adjacency.is_symmetric(Csr.of(upper))
    built = adjacency.build(
        Csr.of(graph), adjacency.components_of(Csr.of(graph), row_numbers(400)), originals=row_numbers(400)
    )
    n_components, labels = connected_components(graph)
    components = np.split(built.rows, built.component_starts[1:-1])
    assert [len(set(labels[rows])) for rows in components] == [1] * n_components
    np.testing.assert_array_equal(built.edges.to_scipy().toarray(), graph.toarray()[np.ix_(built.rows, built.rows)])
