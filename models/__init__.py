"""Worked models, one runnable file each, and the data sets they share with the benchmarks."""
