"""bkm's model in plain dense NumPy, written from its documented formulas.

It shares no code with the engine but the fit of a warp's constants: bkm's specification objects
serve only as records of hyperparameters. A set of draws is a dict of arrays whose first axis, N,
runs over the draws.
"""

from benchmarks.reference.model import ReferenceModel, select_draws

__all__ = ["ReferenceModel", "select_draws"]
