"""Draws of `nu` and `included` on wide data, in memory that follows their nonzero entries.

ArviZ needs NumPy arrays. These are such arrays, over pages that the operating system supplies
only when they are written.
"""

import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bkm.arrays import Array, find_nonzero

MIN_WIDTH = 2000


def compress_draw(draw: dict[str, Any]) -> dict[str, Any]:
    """The draw, with its wide vectors as sparse rows."""
    compressed = dict(draw)
    for name, vector in draw.items():
        if _is_sparse(name, np.shape(vector)):
            indices = find_nonzero(vector)
            entries = vector[indices], indices, [0, len(indices)]
            compressed[name] = sparse.csr_array(entries, shape=(1, len(vector)))
    return compressed


def stack_draws(draws: Sequence[Any]) -> Any:
    """One variable of these results of `compress_draw`, as (draw, …)."""
    return sparse.vstack(draws) if sparse.issparse(draws[0]) else np.array(draws)


def stack_chains(chains: Sequence[Any]) -> Array:
    """Results of `stack_draws`, as a NumPy array (chain, draw, …)."""
    if not sparse.issparse(chains[0]):
        return np.stack(chains)
    stacked = _allocate_zeros((len(chains), *chains[0].shape), chains[0].dtype)
    for own, chain in zip(stacked, map(sparse.coo_array, chains), strict=True):
        own[chain.coords] = chain.data
    return stacked


def concatenate_draws(name: str, parts: Sequence[Array]) -> Array:
    """Arrays (chain, draw, …) of the variable `name`, joined along the draws."""
    if not _is_sparse(name, parts[0].shape[2:]):
        return np.concatenate(parts, axis=1)
    chain_count, _, width = parts[0].shape
    edges = np.cumsum([part.shape[1] for part in parts])
    joined = _allocate_zeros((chain_count, edges[-1], width), parts[0].dtype)
    for own, part in zip(np.split(joined, edges[:-1], axis=1), parts, strict=True):
        np.copyto(own, part, where=part != 0)
    return joined


def _is_sparse(name: str, shape: tuple[int, ...]) -> bool:
    return name.endswith(("nu", "included")) and len(shape) == 1 and shape[0] >= MIN_WIDTH


def _allocate_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """np.zeros would use huge pages, each of which holds a nonzero entry of some draw."""
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)
