"""One fit's standard tables, figures, checks and methods, as a single HTML file."""

from bkm.report.document import write_report

__all__ = ["write_report"]
