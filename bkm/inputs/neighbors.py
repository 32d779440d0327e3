"""Rows in compact blocks, each with the nearby rows that it is conditioned on."""

from functools import cached_property

import numpy as np
from scipy.constants import golden_ratio
from scipy.spatial import KDTree

from bkm.arrays import Array

BLOCK_SIZE, CELL_SIZE, CELL_NEIGHBOR_COUNT = 32, 64, 448
"""Rows in a block of the likelihood; and in a cell of prediction, and its neighbourhood."""


class Neighborhoods:
    """Of points (n, d), by Euclidean distance.

    Each row of `groups` holds `neighbor_count` rows of earlier blocks, then a block's own
    BLOCK_SIZE rows. −1 pads both parts. Blocks come in a scattered order, so that the first ones
    cover the space, and the incomplete one is last.
    """

    def __init__(self, points: Array, neighbor_count: int) -> None:
        self.points, self.neighbor_count = points, neighbor_count
        self.order = _sort_spatially(points, np.arange(len(points)))
        blocks = np.r_[self.order, np.full(-len(points) % BLOCK_SIZE, -1)].reshape(-1, BLOCK_SIZE)
        positions = np.arange(len(blocks)) * golden_ratio % 1 + (blocks[:, -1] < 0)
        blocks = blocks[positions.argsort()]
        self.groups = np.hstack([self._find_earlier_rows(blocks), blocks])
        self._cell_rows: dict[int, Array] = {}

    def find_cells(self, new_points: Array) -> Array:
        """The cell (m,) of each new point's nearest row."""
        return self._cell_numbers[self._tree.query(new_points)[1]]

    def get_cell_rows(self, cell: int) -> Array:
        """The cell's own rows, then those that are nearest to any of them."""
        if cell not in self._cell_rows:
            own, count = self.cells[cell], min(CELL_NEIGHBOR_COUNT, len(self.points))
            distances, rows = (x.ravel() for x in self._tree.query(self.points[own], count))
            distances, rows = np.r_[np.full(len(own), -1), distances], np.r_[own, rows]
            self._cell_rows[cell] = _select_nearest(distances, rows, count)
        return self._cell_rows[cell]

    @cached_property
    def cells(self) -> list[Array]:
        """Each cell's own rows."""
        return np.split(self.order, range(CELL_SIZE, len(self.order), CELL_SIZE))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    @cached_property
    def _cell_numbers(self) -> Array:
        return self.order.argsort() // CELL_SIZE

    def _find_earlier_rows(self, blocks: Array) -> Array:
        """One tree serves the blocks until the earlier rows have grown by an eighth."""
        count, start = self.neighbor_count, 1
        neighbors, rows = np.full((len(blocks), count), -1), blocks.ravel()
        while start < len(blocks):
            end = min(start + 1 + start // 8, len(blocks))
            tree = KDTree(self.points[rows[: (end - 1) * BLOCK_SIZE]])
            for number in range(start, end):
                own = blocks[number][blocks[number] >= 0]
                distances, positions = tree.query(self.points[own], min(2 * count, tree.n))
                is_earlier = positions < number * BLOCK_SIZE
                nearest = _select_nearest(distances[is_earlier], positions[is_earlier], count)
                neighbors[number, : len(nearest)] = rows[nearest]
            start = end
        return neighbors


def _sort_spatially(points: Array, rows: Array) -> Array:
    """The order of a k-d tree's leaves, whose splits keep cells and blocks whole."""
    if len(rows) <= BLOCK_SIZE:
        return rows
    rows = rows[points[rows, points[rows].var(axis=0).argmax()].argsort(kind="stable")]
    unit = CELL_SIZE if len(rows) > CELL_SIZE else BLOCK_SIZE
    middle = max(round(len(rows) / 2 / unit), 1) * unit
    return np.r_[_sort_spatially(points, rows[:middle]), _sort_spatially(points, rows[middle:])]


def _select_nearest(distances: Array, rows: Array, count: int) -> Array:
    """Up to `count` distinct rows, by their least distance."""
    rows = rows[distances.argsort(kind="stable")]
    return rows[np.sort(np.unique(rows, return_index=True)[1])[:count]]
