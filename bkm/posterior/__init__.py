"""Functions of a fit: predictions, inclusion, effects and diagnostics. None needs PyMC."""
