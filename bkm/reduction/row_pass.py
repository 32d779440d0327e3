"""The pass over all rows that reduces them, as tasks that any worker with the model can run."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.linalg.pivoted_cholesky import split_rows
from bkm.model import CollapsedModel
from bkm.reduction.basis import BasisMap, RowBasis

type TaskMapper = Callable[[Callable[..., Any], list[tuple[Any, ...]]], list[Any]]
"""(task, calls) ↦ task(model, *call) for each call, wherever a copy of the model is."""

TASK_ROW_COUNT = 32_768


def compute_outcome_gram(basis: RowBasis, map_tasks: TaskMapper | None = None) -> Array:
    """The Gram matrix of [A, y]. The sum's order is fixed, so it is the same on any workers."""
    model = basis.model
    if basis.is_stored:
        return basis.compute_gram(model.y[:, None] - model.mean_offset)
    starts = range(0, model.row_count, TASK_ROW_COUNT)
    calls = [(basis.map, slice(start, start + TASK_ROW_COUNT)) for start in starts]
    grams = (
        map_tasks(_compute_block_gram, calls)
        if map_tasks
        else (_compute_block_gram(model, *call) for call in calls)
    )
    return basis.map.convert_white_gram(reduce(np.add, grams))


def _compute_block_gram(model: CollapsedModel, basis_map: BasisMap, rows: slice) -> Array:
    inputs, y = (
        model.prepare_inputs(model.rows.take(rows)),
        model.y[rows, None] - model.mean_offset[rows],
    )
    blocks = (
        np.vstack([np.ones(len(y[own])), basis_map.compute_white_rows(inputs, own).T, y[own].T])
        for own in split_rows(len(y))
    )
    return reduce(np.add, (block @ block.T for block in blocks))
