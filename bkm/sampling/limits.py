"""Estimating a run's memory, and refusing one that exceeds what is available."""

import numpy as np

from bkm.model import CollapsedModel
from bkm.reduction.basis import MAX_STORED_BYTES
from bkm.sampling.memory import get_process_memory_limit, get_shared_memory_limit

MAX_LOO_TERMS = 20_000_000
"""Past this many numbers, LOO terms are kept for every second, third, … draw."""
MAX_LOO_ROWS = 400_000
"""Past this many rows that would leave too few draws for importance sampling, so none are kept."""
ROW_VECTOR_COUNT = 60
FACTOR_COPIES, INPUT_COPIES = 6, 6
"""How many arrays as large as a covariance's factor, and as X, exist at a chain's peak."""


def estimate_memory(
    models: list[CollapsedModel], draw_count: int, process_count: int
) -> tuple[float, float]:
    """Bytes for `draw_count` draws in all (doubled while concatenated), and for all processes."""
    draw_bytes = sum(map(_estimate_draw_bytes, models))
    working_bytes = sum(_estimate_working_bytes(model, process_count > 1) for model in models)
    return 2 * draw_count * draw_bytes, process_count * working_bytes


def fits_in_memory(models: list[CollapsedModel], draw_count: int) -> bool:
    """Whether a trace of `draw_count` draws in all can be held."""
    available, _ = min(get_shared_memory_limit(), get_process_memory_limit())
    return estimate_memory(models, draw_count, 0)[0] < available


def require_memory(jobs: list[tuple[list[CollapsedModel], int]], process_count: int) -> None:
    """Refuse a batch of (collapsed models, draws in all) that shares these processes."""
    for count, (available, source) in (
        (process_count, get_shared_memory_limit()),
        (1, get_process_memory_limit()),
    ):
        estimates = np.array([estimate_memory(*job, count) for job in jobs], dtype=float)
        trace_bytes, working_bytes = estimates[:, 0].sum(), estimates[:, 1].max()
        if trace_bytes + working_bytes > available:
            advice = "draws or chains" if trace_bytes > working_bytes else "cores, rows or columns"
            raise MemoryError(
                f"This run needs about {trace_bytes / 1e9:,.2f} GB for its draws and "
                f"{working_bytes / 1e9:,.2f} GB to work in, and {available / 1e9:,.2f} GB is free "
                f"{source}. Use fewer {advice}."
            )


def _estimate_draw_bytes(model: CollapsedModel) -> int:
    parameter_bytes = sum(x.item_size * int(np.prod(x.shape)) for x in model.parameters.values())
    # A kernel term's draw holds its latent vector, f, and the user's log-likelihood terms.
    vector_count = (
        3 if model.family.kind == "none" else model.has_latent * model.family.output_count
    )
    return parameter_bytes + 8 * vector_count * model.row_count + 2 * model.rows.values.shape[1]


def _estimate_working_bytes(model: CollapsedModel, is_worker: bool) -> int:
    row_count, column_count = model.kernel_term.inputs.x.shape
    if model.is_reduced:
        return int(MAX_STORED_BYTES) + 8 * row_count * (
            ROW_VECTOR_COUNT + INPUT_COPIES * column_count
        )
    rank = sum(term.max_column_count for term in model.terms)
    # A worker also holds the pickle that a term's own arrays arrived in.
    stored_count = (1 + is_worker) * sum(term.stored_value_count for term in model.terms)
    return 8 * (stored_count + row_count * (FACTOR_COPIES * rank + INPUT_COPIES * column_count))
