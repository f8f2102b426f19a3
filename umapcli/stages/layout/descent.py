"""Taking steps, for one level of a layout or for new rows among fixed ones. Distances are in units of `spread`."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.lockstep import run_rounds
from umapcli.stages.layout import stepping
from umapcli.stages.layout.curve import Curve
from umapcli.stages.layout.forces import VOLLEY
from umapcli.stages.layout.sampling import MAX_SALT, Negatives, Ties
from umapcli.stages.layout.stepping import PULLS, ROUNDS_PER_STEP, Field, Steps
from umapcli.stages.layout.tiles import GATHERED_COLUMNS, TILE, count_tiles, for_dimensions

# A step is cut into at least this many tasks if it has the tiles, and each thread gets at least this many tiles.
MIN_TASKS = 256
MAX_TILES_PER_TASK = 32
TILES_PER_THREAD = 4
# A signal waits for the end of a native call, so that makes only about this many moves. A move is one push along one
# axis, and a pull costs about three.
MOVES_PER_CALL = 1 << 29
PULL_COST = 3
NO_ROWS = np.empty((0, 0), np.float32)


def with_spare_rows(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """In whole tiles, and with room for `gather` after them."""
    padded = storage.allocate((count_tiles(len(rows)) * TILE + GATHERED_COLUMNS, rows.shape[1]), np.float32)
    storage.copy_rows(rows, padded)
    return padded


class Descent:
    """Positions on their way through some steps."""

    def __init__(
        self,
        start: NDArray[np.float32],
        ties: Ties,
        negatives: Negatives,
        curve: Curve,
        steps: Steps,
        rng: np.random.Generator,
        *,
        anchors: NDArray[np.float32] = NO_ROWS,
        sketch: NDArray[np.float32] = NO_ROWS,
        fixed: NDArray[np.float32] = NO_ROWS,
    ) -> None:
        """`anchors` and `sketch` must have spare rows. Edges and negatives count the `fixed` vertices first."""
        n_tiles = count_tiles(len(start))
        self.n_steps = len(steps.pull)
        self.n_taken = 0
        self._steps = steps
        self._n_vertices = len(start)
        self.field = Field(
            positions=storage.allocate(
                (2 * (len(fixed) + n_tiles * TILE) + GATHERED_COLUMNS, start.shape[1]), np.float32
            ),
            n_fixed=len(fixed),
            anchors=anchors,
            ties=ties,
            negatives=negatives,
            sketch=sketch,
            density=NO_ROWS,
            curve=curve,
            salt=int(rng.integers(MAX_SALT)),
            tiles_per_task=min(max(n_tiles // MIN_TASKS, 1), MAX_TILES_PER_TASK),
        )
        for step in range(2):
            storage.copy_rows(start, self._positions_before(step))
            if len(fixed):
                storage.copy_rows(fixed, self.field.positions[stepping.first_row_of(self.field, step) :])

    @property
    def positions(self) -> NDArray[np.float32]:
        return self._positions_before(self.n_taken)

    def _positions_before(self, step: int) -> NDArray[np.float32]:
        first = stepping.first_row_of(self.field, step) + self.field.n_fixed
        return self.field.positions[first : first + self._n_vertices]

    def step_until(self, stop: int) -> None:
        field = self.field
        n_dimensions = field.positions.shape[1]
        n_tiles = count_tiles(self._n_vertices)
        kernel = for_dimensions(stepping.take_steps, n_dimensions)
        n_samples = VOLLEY * int(self._steps.n_volleys.max()) + PULL_COST * PULLS
        steps_per_call = 1 + MOVES_PER_CALL // (n_tiles * TILE * n_dimensions * n_samples)
        while self.n_taken < stop:
            reached = min(self.n_taken + steps_per_call, stop)
            rounds = range(ROUNDS_PER_STEP * self.n_taken, ROUNDS_PER_STEP * reached)
            run_rounds(kernel, (field, self._steps), rounds, n_threads=n_tiles // TILES_PER_THREAD)
            self.n_taken = reached
