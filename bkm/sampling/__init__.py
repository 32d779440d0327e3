"""Parallel, resumable sampling with convergence checks."""

from bkm.sampling.mode import map_estimate
from bkm.sampling.sample import sample, sample_many

__all__ = ["map_estimate", "sample", "sample_many"]
