"""The columns that a kernel sees."""

from bkm.inputs.columns import Inputs, RowSubset
from bkm.inputs.scaled import ScaledInputs

__all__ = ["Inputs", "RowSubset", "ScaledInputs"]
