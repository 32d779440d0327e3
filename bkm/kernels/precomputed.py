"""A kernel given as a matrix, such as kinship."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data import DataError, Rows
from bkm.data.errors import format_list
from bkm.kernels.base import Kernel
from bkm.kernels.matching import group_positions, match_labels, match_values, normalize_label
from bkm.kernels.matrix import compute_root, read_symmetric_matrix


@dataclass(frozen=True, eq=False, repr=False)
class Precomputed(Kernel):
    """K given as a symmetric matrix of similarities, or as one triangle of it.

    A square DataFrame is looked up by the index labels of X and of new rows, so it may cover
    more individuals than X does. A plain array has one row for each row of X, in order; rows
    to predict are then those of X whose outcome is NaN. Small negative eigenvalues, as rounding
    and missing genotypes cause, are set to 0.
    """

    matrix: Any
    labels: Any = None

    # A sum may hold two of these, and the inherited comparison would call them equal.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        matrix, labels = self.matrix, self.labels
        if isinstance(matrix, pd.DataFrame):
            labels, order = matrix.index, match_labels(matrix.columns, matrix.index)
            if np.array_equal(np.sort(order), np.arange(matrix.shape[1])):
                matrix = matrix.iloc[:, order]
            # Nullable columns hold pd.NA, which NumPy cannot cast.
            is_float = all(dtype == np.float64 for dtype in matrix.dtypes)
            matrix = matrix if is_float else matrix.to_numpy(na_value=np.nan, copy=True)
        matrix = read_symmetric_matrix(matrix)
        if labels is not None and len(labels) != len(matrix):
            raise DataError(f"Precomputed: {len(labels)} labels for {len(matrix)} rows.")
        if labels is not None and not isinstance(labels, pd.Index):
            labels = pd.Index(labels)
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "labels", labels)

    def __repr__(self) -> str:
        return f"Precomputed({len(self.matrix)} × {len(self.matrix)})"

    def compute_root(self) -> Array:
        """A new array R (N, rank) with K = R R', one row for each row of the matrix."""
        return compute_root(self.matrix)

    def locate(self, rows: Rows, training: Rows) -> Array:
        """The matrix's row (m,) for each of `rows`. `training` is every row of X."""
        if self.labels is not None and training.labelled_index:
            if not rows.labelled_index:
                raise DataError("A labelled precomputed kernel needs new rows as a pandas table.")
            positions = self._locate_by_label(rows, training)
        elif len(self.matrix) == len(training):
            positions = self._locate_by_value(rows, training)
        elif self.labels is None:
            raise DataError(
                f"Precomputed: the matrix has {len(self.matrix)} rows and X has {len(training)}."
            )
        else:
            raise DataError("Precomputed: a labelled matrix needs X as a pandas table.")
        if (positions < 0).any():
            raise DataError(
                f"The precomputed kernel has no row for {list(rows.index[positions < 0][:5])}. "
                "Give it as a DataFrame that covers them, or put them in X with a NaN outcome."
            )
        return positions

    def _locate_by_label(self, rows: Rows, training: Rows) -> Array:
        positions = match_labels(self.labels, rows.index)
        if self.labels.has_duplicates:
            if _get_keys(self.labels) != _get_keys(training.index):
                raise DataError(
                    "Precomputed: the matrix has repeated row labels, so its index must equal "
                    "that of X. Otherwise give it one row for each label."
                )
            return np.where(positions < 0, self._locate_by_value(rows, training), positions)
        if rows is not training and (positions >= 0).all():
            self._refuse_reset_index(rows, positions, training)
        return positions

    def _locate_by_value(self, rows: Rows, training: Rows) -> Array:
        """Each row's position in X, or −1. Index labels tell rows with equal values apart."""
        keys, training_keys = _get_keys(rows.index), _get_keys(training.index)
        is_reordered = keys != training_keys and set(keys) == set(training_keys)
        if np.array_equal(rows.values, training.values) and not (
            rows.labelled_index and is_reordered
        ):
            return np.arange(len(rows))
        positions = []
        for key, candidates in zip(keys, match_values(rows, training), strict=True):
            if len(candidates) > 1:
                candidates = [
                    i for i in candidates if rows.labelled_index and training_keys[i] == key
                ]
            is_determined = candidates and all(
                np.allclose(self.matrix[i], self.matrix[candidates[0]], rtol=1e-9, atol=0)
                for i in candidates[1:]
            )
            positions.append(candidates[0] if is_determined else -1)
        return np.array(positions, dtype=int)

    def _refuse_reset_index(self, rows: Rows, positions: Array, training: Rows) -> None:
        """Refuse labels that may be row numbers, where X's values show them to be wrong.

        Under any other labels, new values for a known individual are a valid request.
        """
        training_positions = match_labels(self.labels, training.index)
        by_position = group_positions(training_positions.tolist())
        is_renumbered = _get_keys(rows.index) == list(range(len(rows)))
        is_default = (match_labels(self.labels, pd.RangeIndex(len(self.labels))) >= 0).all()
        has_replicates = len(by_position) < len(training)
        if not (is_renumbered or (is_default and not has_replicates)):
            return
        # The tolerance admits values that passed through float32 or a text file.
        tolerance = 1e-5 * np.abs(training.values).max(axis=0)
        is_known = np.isin(positions, training_positions)
        is_contradicted = np.zeros(len(rows), dtype=bool)
        for row in np.flatnonzero(is_known):
            difference = np.abs(training.values[by_position[positions[row]]] - rows.values[row])
            is_contradicted[row] = not (difference <= tolerance).all(axis=1).any()
        if is_renumbered and not is_known.any() and all(match_values(rows, training)):
            # Every row is in X under another label. That is no coincidence if X has no ties.
            is_contradicted[:] = all(len(tied) == 1 for tied in match_values(training, training))
        if is_contradicted.any():
            raise DataError(
                f"The new rows labelled "
                f"{format_list(rows.index[is_contradicted].tolist(), most=5)} "
                "have values that contradict those labels in X, as after reset_index(). The "
                "precomputed kernel finds individuals by label, so keep the original index. To "
                "predict an individual at other values, label X and the matrix with names."
            )


def _get_keys(index: pd.Index) -> list[Any]:
    return [normalize_label(label) for label in index.tolist()]
