"""Simulation-based calibration of every prior and family, through the public API."""
