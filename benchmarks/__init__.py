"""bkm beside its peers. Run `python -m benchmarks.<name> --help` from the repository's root."""

import os

# Set before NumPy loads, and inherited by every worker: each method gets one thread.
for library in ("OPENBLAS", "MKL", "OMP", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
