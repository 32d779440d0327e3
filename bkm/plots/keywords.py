"""Validation of the keywords that a plot forwards to its table."""

from collections.abc import Callable
from typing import Any

from bkm.plots.display import DISPLAY_KEYWORDS
from bkm.posterior.keywords import restrict_keywords


def forward_keywords[**P, R](
    *targets: Callable[..., Any],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Restrict `**options` to `DISPLAY_KEYWORDS` and the optional parameters of `targets`."""
    return restrict_keywords(*targets, extra_names=DISPLAY_KEYWORDS)
