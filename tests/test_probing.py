"""How the probes of the cell search are shared out among the rows."""

import numpy as np
import pytest
from helpers import nearest, normal
from scipy.spatial.distance import cdist

from umapcli.stages.neighbors.cells import Routes
from umapcli.stages.neighbors.probing import probes_of

WIDTH = 16


def routes_to(centres, rows):
    squares = cdist(rows, centres, "sqeuclidean").astype(np.float32)
    cells = np.argsort(squares, axis=1)[:, :WIDTH].astype(np.int32)
    return Routes(cells, np.take_along_axis(squares, cells, axis=1))


def shared_out(routes, mean):
    return probes_of(routes, np.arange(len(routes.cells), dtype=np.int32), mean, WIDTH)


def share_met(probes, neighbors):
    """Of the pairs of neighbours, those in which either visits the other's cell."""
    homes = probes[:, 0]
    outward = (probes[:, None] == homes[neighbors][..., None]).any(axis=2)
    inward = (probes[neighbors] == homes[:, None, None]).any(axis=2)
    return (outward | inward).mean()


@pytest.mark.parametrize("n_columns", [3, 8, 40])
@pytest.mark.parametrize("mean", [4, 7.5, 12])
def test_rows_make_the_given_number_of_probes_on_average(n_columns, mean):
    routes = routes_to(normal(100, n_columns, seed=1), normal(5000, n_columns))
    probes = shared_out(routes, mean)
    counts = (probes >= 0).sum(axis=1)
    assert counts.mean() == pytest.approx(mean, abs=0.3)
    assert np.array_equal(probes, np.where(np.arange(WIDTH) < counts[:, None], routes.cells, -1))


def test_more_neighbours_meet_than_with_one_number_for_all_rows():
    rows = normal(6000, 8)
    routes = routes_to(normal(100, 8, seed=1), rows)
    neighbors = nearest(rows, 10)
    assert share_met(shared_out(routes, 4), neighbors) > share_met(routes.cells[:, :4], neighbors) + 0.005


def test_a_row_at_the_very_centre_still_looks_further():
    centres = normal(100, 40, seed=1)
    probes = shared_out(routes_to(centres, np.vstack([centres[:1], normal(2000, 40)])), 12)
    assert (probes[0] >= 0).sum() == 6


def test_cells_that_are_all_as_near_do_not_all_get_a_visit():
    routes = routes_to(np.zeros((100, 5)), np.zeros((500, 5)))
    assert (shared_out(routes, 4) >= 0).sum(axis=1).max() <= 5
