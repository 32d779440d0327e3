"""The array types that every layer passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Values = dict[str, Any]
"""Parameter values by name: floats or arrays, on the standardised scale."""


def find_nonzero(vector: Array) -> Array:
    """The indices of its nonzero entries. On wide data a mask is ten times faster to scan."""
    return np.not_equal(vector, 0).nonzero()[0]


def is_same(first: Array, second: Array) -> bool:
    """Whether they are equal, without a pass if they are one object."""
    return first is second or np.array_equal(first, second)
