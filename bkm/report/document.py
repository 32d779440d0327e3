"""Assemble a report's sections, and write the file."""

import os
import shutil
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xarray import DataTree

from bkm.data import DataError
from bkm.plots.display import Display, pop_display
from bkm.plots.keywords import forward_keywords
from bkm.posterior.contrasts import DRAWS, METHODS, SCALES
from bkm.posterior.draws import Draws, check_probability, get_draws_per_fit, open_fit
from bkm.posterior.profiles import Profiles
from bkm.report.blocks import Block, Paragraph
from bkm.report.sections import SECTIONS, Context
from bkm.storage import FitError


@forward_keywords()
def write_report(
    idata: DataTree,
    path: str | os.PathLike,
    *,
    title: str = "Bayesian kernel model",
    variables: Any = None,
    method: str = "debiased",
    scale: str = "link",
    time: float | None = None,
    term: str | None = None,
    draws: int | None = DRAWS,
    ci_prob: float = 0.95,
    random_seed: Any = 0,
    **options: Any,
) -> Path:
    """Write a fit's methods, checks, tables and figures as one self-contained HTML file.

    The file has no scripts, loads nothing, and names no row or cluster. A section that the fit
    cannot give, such as the effects after `remove_row_data`, states the reason instead.

    Parameters
    ----------
    path
        The file to write. An existing one is replaced only when the new report is complete.
    title
        The heading, as plain text.
    variables
        Those to show. By default all up to 50, and beyond that the leading 20. The overall effect
        always moves all of them.
    method, scale, time, term, draws, ci_prob, random_seed
        As in `contrast`.
    **options
        `labels`, `units` and `log_base`, as for any plot. They apply to the tables of effects too.

    Returns
    -------
    Path
        The absolute path of the file.
    """
    from jinja2 import Environment, StrictUndefined  # only a report needs it

    destination = _resolve_destination(path)
    fits, display = open_fit(idata, term), pop_display(idata, options, term)
    # Errors in the arguments or in the fit must be raised here, as a section would record them.
    check_probability(ci_prob)
    get_draws_per_fit(fits, draws)
    for name, value, choices in ("method", method, METHODS), ("scale", scale, SCALES):
        if value not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    if fits[0].has_row_data:
        _check_fit(fits, display, variables)

    settings = dict(variables=variables, method=method, scale=scale, term=term, draws=draws)
    settings |= dict(time=time, ci_prob=ci_prob, random_seed=random_seed)
    context = Context(idata, fits, display, settings)
    # The temporary directory is created first, so that an unwritable path fails at once.
    with TemporaryDirectory(prefix=".bkm-", dir=destination.parent) as directory:
        sections = {name: list(_iterate_blocks(build, context)) for name, build in SECTIONS.items()}
        sections = {name: blocks for name, blocks in sections.items() if blocks}
        environment = Environment(
            autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
        temporary_path = Path(directory, "report.html")
        temporary_path.write_text(template.render(title=title, sections=sections), "utf-8")
        if destination.exists():
            shutil.copymode(destination, temporary_path)
        temporary_path.replace(destination)
    return destination


def _resolve_destination(path: str | os.PathLike) -> Path:
    destination = Path(path).expanduser().resolve()
    if destination.exists() and not destination.is_file():
        raise ValueError(f"path={os.fspath(path)!r} is not a regular file. Name one to write.")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"The directory of path={os.fspath(path)!r} does not exist.")
    return destination


def _check_fit(fits: list[Draws], display: Display, variables: Any) -> None:
    """Refuse a damaged fit, unknown `variables`, and a `log_base` that its column contradicts."""
    for fit in fits:
        fit.get_values(0, 0)
    profiles = Profiles(fits)
    if variables is not None:
        profiles.select_variables(variables)
    for name in display.log_base.keys() & set(profiles.names):
        display.to_original_units(name, profiles.values[:, profiles.names.index(name)])


def _iterate_blocks(
    build_section: Callable[[Context], Iterator[Block]], context: Context
) -> Iterator[Block]:
    """A section's blocks as far as the fit has them, and then the reason for stopping."""
    try:
        yield from build_section(context)
    except (FitError, DataError) as error:
        yield Paragraph(f"Not shown: {error}", "unavailable")
