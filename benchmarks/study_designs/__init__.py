"""Benchmarks of detection limits, missing cells, surveys, modifiers and the outcome families."""
