"""The layout: its curve, its forces, the pictures that they make, and densMAP."""

import numpy as np
import pytest
from helpers import blobs, label_agreement, nearest, normal, overlap
from scipy.optimize import curve_fit
from scipy.spatial import cKDTree
from sklearn.manifold import trustworthiness

from umapcli.numerics.jit import F32, Kernel
from umapcli.numerics.jit.lanes import load, store
from umapcli.options.groups import LayoutOptions
from umapcli.stages.layout import forces
from umapcli.stages.layout.curve import Curve, in_layout_units, unit_curve
from umapcli.stages.layout.schedule import Schedule
from umapcli.stages.layout.tiles import MIN_SQUARE

WIDTH = 16
# The repulsion takes its power straight from a float's bits.
CRUDE_ERROR = 0.1
CURVES = [(0.1, 1), (0, 1), (0.5, 1), (1, 1), (0.3, 2.5), (0.05, 0.5)]


def similarity(radii, a, b):
    return 1 / (1 + a * radii ** (2 * b))


def local_radii(points):
    distances, _ = cKDTree(points).query(points, 16)
    return distances.mean(axis=1)


@pytest.mark.parametrize("min_dist, spread", CURVES)
def test_a_and_b_are_the_least_squares_fit(min_dist, spread):
    radii = np.linspace(0, 3 * spread, 300)[1:]
    expected, _ = curve_fit(similarity, radii, np.minimum(1, np.exp((min_dist - radii) / spread)))
    assert in_layout_units(unit_curve(min_dist, spread), spread) == pytest.approx(tuple(expected), rel=1e-3)


@pytest.mark.slow
@pytest.mark.xdist_group("umap")
@pytest.mark.parametrize("min_dist, spread", CURVES)
def test_a_and_b_match_umap_learns(min_dist, spread):
    from umap.umap_ import find_ab_params

    expected = find_ab_params(spread, min_dist)
    assert in_layout_units(unit_curve(min_dist, spread), spread) == pytest.approx(expected, rel=1e-3)


def _evaluate_forces(squares: F32, curve: Curve, core: float, grip: float, pulls: F32, pushes: F32) -> None:
    for at in range(0, len(squares), WIDTH):
        square = load(squares, at, WIDTH) + MIN_SQUARE
        store(pulls, at, forces.attraction(square, curve, grip))
        store(pushes, at, forces.repulsion(square, forces.push_of(curve, core, np.float32(1))))


@pytest.fixture(scope="module")
def pull_and_push():
    """The layout kernel's own two terms, as forces along the line between two points: positive pushes apart."""
    kernel = Kernel(_evaluate_forces)

    def evaluate(radii, curve, core=0.0, grip=0.0):
        pulls = np.empty(len(radii), np.float32)
        pushes = np.empty(len(radii), np.float32)
        kernel(np.square(radii).astype(np.float32), curve, core, grip, pulls, pushes)
        return pulls * radii, pushes * radii

    return evaluate


@pytest.mark.parametrize("min_dist", [0, 0.1, 0.5, 1])
def test_forces_are_the_gradient_of_the_cross_entropy(pull_and_push, min_dist):
    curve = unit_curve(min_dist, 1)
    radii = np.geomspace(0.01, 100, 10 * WIDTH)

    def downhill(loss):
        step = 1e-4 * radii
        return (loss(similarity(radii - step, *curve)) - loss(similarity(radii + step, *curve))) / (2 * step)

    pull, push = pull_and_push(radii, curve)
    assert pull == pytest.approx(downhill(lambda q: -np.log(q)), rel=0.01)
    assert push == pytest.approx(downhill(lambda q: -np.log1p(-q)), rel=CRUDE_ERROR)
    assert (np.diff(push) < 0).all()
    for p in (0.05, 0.5, 0.95):
        net_force = p * pull + (1 - p) * push
        shortfall = p - similarity(radii, *curve)
        assert (net_force[shortfall > 0.25 * CRUDE_ERROR] < 0).all()
        assert (net_force[shortfall < -0.25 * CRUDE_ERROR] > 0).all()


@pytest.mark.parametrize("min_dist", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("core", [0, 0.01])
def test_forces_between_coincident_points_are_finite(pull_and_push, min_dist, core):
    assert np.isfinite(pull_and_push(np.zeros(WIDTH), unit_curve(min_dist, 1), core)).all()


@pytest.mark.parametrize("min_dist", [0, 0.1, 1])
@pytest.mark.parametrize("strength, learning_rate", [(1, 1), (3, 1), (100, 1), (100, 100)])
def test_no_push_is_much_longer_than_the_default_ones(pull_and_push, min_dist, strength, learning_rate):
    curve = unit_curve(min_dist, 1)
    radii = np.geomspace(0.01, 100, 20 * WIDTH)
    schedule = Schedule.of(LayoutOptions(repulsion_strength=strength, learning_rate=learning_rate), n_rows=50_000)
    steps = schedule.steps(np.linspace(0, 1, 21), curve)
    for size, core in zip(steps.push, steps.core, strict=True):
        _, push = pull_and_push(radii, curve, core)
        assert size * push.max() < 1.3 * curve.b


def test_an_edge_with_a_grip_does_not_let_go(pull_and_push):
    radii = np.geomspace(3, 1000, WIDTH)
    curve = unit_curve(0.1, 1)
    pull, _ = pull_and_push(radii, curve, grip=0.25)
    assert -pull == pytest.approx(np.full(WIDTH, curve.b), rel=0.12)


def test_digits_make_a_good_picture(cli, digits):
    pixels, labels = digits
    layout = cli.embed(pixels)
    assert trustworthiness(pixels, layout, n_neighbors=15) > 0.986
    assert overlap(nearest(layout), nearest(pixels)) > 0.54
    assert label_agreement(layout, labels) > 0.97
    losses = [entry["loss"] for entry in cli.record()["diagnostics"]["loss"]]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-k 4",
        "--min-dist 0",
        "--min-dist 1 -k 5",
        "--learning-rate 100 -k 5",
        "--negative-sample-rate 30 -k 5",
        "--n-components 3",
        "--densmap",
    ],
)
def test_the_strongest_repulsion_leaves_groups_whole(cli, options):
    data, labels = blobs(900, centres=6, apart=30)
    layout = cli.embed(data, "--repulsion-strength", 100, *options.split())
    assert label_agreement(layout, labels, k=10) > 0.95


def test_stronger_repulsion_spreads_the_points_further(cli):
    data, _ = blobs(900, centres=6, apart=30)
    layouts = [cli.embed(data, "--repulsion-strength", strength) for strength in (0.3, 1, 3, 10, 30, 100)]
    radii = np.array([np.median(local_radii(layout)) for layout in layouts])
    assert (radii[1:] > 1.3 * radii[:-1]).all()


@pytest.fixture(scope="module")
def uneven_groups():
    labels = np.arange(2000) % 4
    widths = np.array([0.3, 0.7, 1.5, 3])
    return normal(2000, 5) * widths[labels, None] + 15 * np.eye(5)[labels], labels


def test_densmap_preserves_local_radii(cli, knn, uneven_groups):
    data, labels = uneven_groups

    def correlation(layout):
        return np.corrcoef(np.log(local_radii(data)), np.log(local_radii(layout)))[0, 1]

    layout = cli.embed(data, *knn, "--densmap")
    assert correlation(layout) > 0.85
    assert label_agreement(layout, labels) > 0.99
    assert correlation(cli.embed(data, *knn)) < 0.5
    assert correlation(cli.embed(data, *knn, "--densmap", "--dens-lambda", 0.05)) < correlation(layout)


@pytest.mark.parametrize("option", ["--dens-frac 0.6", "--dens-var-shift 2"])
def test_densmaps_options_arrive(cli, option):
    data = normal(200, 5)
    assert not np.array_equal(cli.embed(data, "--densmap", *option.split()), cli.embed(data, "--densmap"))


def test_densmap_flings_no_row_away_from_its_neighbours(cli):
    data, _ = blobs(6000)
    data = data * np.random.default_rng(0).lognormal(0, 0.1, (6000, 1))
    layout = cli.embed(data, "--densmap")
    gaps = np.linalg.norm(layout[nearest(data, 5)] - layout[:, None], axis=2).min(axis=1)
    assert np.quantile(gaps, 0.999) < 3
