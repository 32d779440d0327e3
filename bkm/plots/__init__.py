"""A figure for each table. Plots follow the active matplotlib style and return their Axes."""
