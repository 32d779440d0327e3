"""Numba compilation of numerical kernels."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(**numba_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(**numba_options)`, with a disk cache if Numba can write one."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **numba_options)(function)
        except RuntimeError:  # Numba has no writable cache directory: compile in each process.
            return numba.njit(**numba_options)(function)

    return decorate
