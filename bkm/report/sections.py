"""The sections of a report. Each yields its blocks, or raises the reason why a fit lacks it.

A section that yields nothing does not apply to the model, and is left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd
from xarray import DataTree

from bkm.data import DataError
from bkm.plots.display import DISPLAY_KEYWORDS, Display
from bkm.plots.effects import draw_overall_effect, draw_single_effects
from bkm.plots.interactions import draw_shares
from bkm.plots.pairwise import plot_pairwise_surfaces
from bkm.plots.residuals import plot_residuals
from bkm.plots.responses import plot_response_curves
from bkm.plots.selection import plot_inclusion, plot_prior_sensitivity
from bkm.posterior.convergence import MAX_MCSE, MAX_RHAT, MIN_ESS, convergence
from bkm.posterior.credible_sets import find_credible_sets
from bkm.posterior.draws import Draws
from bkm.posterior.effects import overall_effect, single_effects
from bkm.posterior.genomics import variance_shares
from bkm.posterior.inclusion import inclusion
from bkm.posterior.interactions import compute_interaction_shares
from bkm.posterior.model_checks import check_model
from bkm.posterior.profiles import Profiles
from bkm.posterior.sharing import remove_row_data
from bkm.report import methods
from bkm.report.blocks import Block, Paragraph, build_table, render_figure
from bkm.report.parameters import summarize_parameters

NAME_COLUMNS = ("variable", "first", "second", "group", "component")
SURFACE_VARIABLE_COUNT = 3
MIN_SURFACE_SHARE = 0.02
"""The share from which the leading pairs' curves are shown."""
FDR = 0.1
ROW_REMEDY = "One outcome is extreme. bkm.check_model names its row and the remedy."


@dataclass(frozen=True)
class Context:
    """A fit, and the keywords of `write_report` that its tables take."""

    idata: DataTree
    fits: list[Draws]
    display: Display
    options: dict[str, Any]

    @cached_property
    def shareable_fit(self) -> DataTree:
        """The source of whatever could otherwise name a row or a rare level."""
        return remove_row_data(self.idata)

    def select_options(self, *names: str) -> dict[str, Any]:
        return {name: self.options[name] for name in ("term", *names)}

    @property
    def draw_options(self) -> dict[str, Any]:
        return self.select_options("draws", "ci_prob", "random_seed")

    @property
    def effect_options(self) -> dict[str, Any]:
        return self.draw_options | self.select_options("method", "scale", "time")

    def bind_plot(self, plot: Callable[..., Any], **options: Any) -> Callable[[], Any]:
        keywords = {name: getattr(self.display, name) for name in DISPLAY_KEYWORDS}
        return partial(plot, self.idata, **keywords, **options)

    def rename_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with display names in the columns that name variables."""
        names = table.columns.intersection(NAME_COLUMNS)
        return table.assign(**{name: table[name].map(self.display.get_label) for name in names})


def build_methods(context: Context) -> Iterator[Block]:
    fit = context.fits[0]
    yield Paragraph(
        f"{methods.describe_methods(context.fits, context.display)} Estimates are posterior means "
        f"with {100 * context.options['ci_prob']:g}% equal-tailed credible intervals. The report "
        f"was computed with {methods.describe_software()}."
    )
    yield build_table(methods.tabulate_specification(fit), "Specification", is_collapsed=True)
    if fit.has_row_data:
        yield build_table(methods.tabulate_priors(fit), "Priors", is_collapsed=True)


def build_convergence(context: Context) -> Iterator[Block]:
    result = convergence(context.shareable_fit)
    yield Paragraph(str(result), "passed" if result.converged else "failed")
    rows = [
        ("Largest R-hat", f"{result.rhat:.3f}", f"≤ {MAX_RHAT}"),
        ("Smallest bulk effective sample size", f"{result.ess:,.0f}", f"≥ {MIN_ESS}"),
        ("Largest error of an inclusion probability", f"{result.mcse:.3f}", f"≤ {MAX_MCSE}"),
    ]
    if not pd.isna(result.rhat):
        yield build_table(pd.DataFrame(rows, columns=["diagnostic", "value", "limit"]), "Chains")


def build_model_checks(context: Context) -> Iterator[Block]:
    table = check_model(context.idata, **context.select_options())
    failed = table.index[~table["passed"]]
    if "extreme_y" in failed:
        table.loc["extreme_y", "remedy"] = ROW_REMEDY  # the original holds the row's label
    if len(failed):
        yield Paragraph(f"The model fails these checks: {', '.join(failed)}.", "failed")
    else:
        yield Paragraph("The model passes every check that applies to it.", "passed")
    yield build_table(table.reset_index(), "Checks")
    caption = "Leave-one-out residuals, which are standard normal under a correct model."
    yield render_figure(context.bind_plot(plot_residuals), caption)


def build_selection(context: Context) -> Iterator[Block]:
    table = inclusion(context.idata, **context.select_options())
    options = context.select_options("variables")
    caption = "Posterior inclusion probabilities, ± two Monte Carlo errors."
    yield render_figure(context.bind_plot(plot_inclusion, **options), caption)
    if (probability := table.attrs.get("background_pip")) is not None:
        yield Paragraph(f"A signal spread over all variables has probability {probability:.2f}.")
    table = table.sort_values("pip", ascending=False, kind="stable").reset_index()
    yield build_table(context.rename_columns(table), "Inclusion probabilities", is_collapsed=True)
    sets = find_credible_sets(context.idata, FDR, **context.select_options())
    caption = f"Sets that each probably hold a signal, at a false discovery rate of {FDR}"
    if sets.empty:
        yield Paragraph(f"No set of variables is credible at a false discovery rate of {FDR}.")
    else:
        members = [", ".join(map(context.display.get_label, x)) for x in sets["variables"]]
        yield build_table(sets.assign(variables=members), caption)
    caption = "Inclusion probabilities under other priors, by reweighting the draws."
    yield render_figure(context.bind_plot(plot_prior_sensitivity, **options), caption)


def build_overall_effect(context: Context) -> Iterator[Block]:
    _refuse_row_labels_as_levels(context)
    table = overall_effect(context.idata, **context.effect_options)
    yield Paragraph(_describe_method(table))
    caption = "All variables at one quantile, against all at their medians."
    yield render_figure(partial(draw_overall_effect, table, context.display), caption)
    yield _build_effect_table(context, table.reset_index().filter(regex="^(?!at_)"))


def build_single_effects(context: Context) -> Iterator[Block]:
    _refuse_row_labels_as_levels(context)
    options = context.effect_options | context.select_options("variables")
    table = single_effects(context.idata, **options)
    caption = "One variable from its 25th to its 75th percentile, the others at three quantiles."
    yield render_figure(partial(draw_single_effects, table, context.display), caption)
    yield _build_effect_table(context, table)


def build_effect_modification(context: Context) -> Iterator[Block]:
    options = context.effect_options | context.select_options("variables")
    for name in context.fits[0].modifier_names:
        _refuse_row_labels_as_levels(context)
        table = single_effects(context.idata, by=name, others_at=[0.5], **options)
        caption = (
            f"Single-variable effects by {context.display.get_label(name)}, with the others at "
            "their medians. The table compares each level with the first."
        )
        yield render_figure(partial(draw_single_effects, table, context.display), caption)
        yield _build_effect_table(context, table.drop(columns="others_at"))


def build_response_curves(context: Context) -> Iterator[Block]:
    _refuse_row_labels_as_levels(context)
    options = context.effect_options | context.select_options("variables")
    caption = "The response to each variable, with the others at their medians."
    yield render_figure(context.bind_plot(plot_response_curves, **options), caption)


def build_interactions(context: Context) -> Iterator[Block]:
    options = context.draw_options | context.select_options("variables")
    table = compute_interaction_shares(context.idata, **options)
    caption = "The share of f's variance that is not additive in each pair, on the link scale."
    yield render_figure(partial(draw_shares, table, context.display), caption)
    yield build_table(context.rename_columns(table), "Interaction shares", is_collapsed=True)
    if table["mean"].max() < MIN_SURFACE_SHARE:
        yield Paragraph(f"No pair's mean share reaches {MIN_SURFACE_SHARE}.")
        return
    _refuse_row_labels_as_levels(context)
    members = dict.fromkeys(table[["first", "second"]].to_numpy().ravel())
    options = context.effect_options | {"variables": list(members)[:SURFACE_VARIABLE_COUNT]}
    caption = "For the leading pairs, the response to one variable at three quantiles of the other."
    plot = context.bind_plot(plot_pairwise_surfaces, quantiles=[0.25, 0.5, 0.75], **options)
    yield render_figure(plot, caption)


def build_variance_shares(context: Context) -> Iterator[Block]:
    table = variance_shares(context.idata, **context.draw_options).reset_index()
    yield build_table(context.rename_columns(table), "Shares of the variance on the link scale")


def build_parameters(context: Context) -> Iterator[Block]:
    table = summarize_parameters(context.shareable_fit, context.display, context.options["ci_prob"])
    yield build_table(table, "Coefficients and scalar parameters, on the fitted scale")


SECTIONS: dict[str, Callable[[Context], Iterator[Block]]] = {
    "Methods": build_methods,
    "Convergence": build_convergence,
    "Model checks": build_model_checks,
    "Variable selection": build_selection,
    "Overall effect": build_overall_effect,
    "Single-variable effects": build_single_effects,
    "Effect modification": build_effect_modification,
    "Response curves": build_response_curves,
    "Interactions": build_interactions,
    "Shares of variance": build_variance_shares,
    "Parameters": build_parameters,
}


def _describe_method(table: pd.DataFrame) -> str:
    if table.attrs["method"] == "debiased":
        return (
            "Effects and curves are debiased: each draw has an unshrunk linear term in the "
            "variables that are moved, so an excluded variable can show an effect."
        )
    return "Effects and curves are model-averaged, so selection shrinks weak ones toward the null."


def _build_effect_table(context: Context, table: pd.DataFrame) -> Block:
    table = context.display.convert_effects(table).drop(columns="series", errors="ignore")
    caption, display = table.attrs["quantity"], context.display
    if "difference" in table and display.outcome in display.log_base:
        for column in "difference", "difference_lower", "difference_upper":
            table[column] = 100 * (display.to_original_units(display.outcome, table[column]) - 1)
        table = table.drop(columns="difference_sd")
    if "start" in table and display.log_base.keys() - {display.outcome}:
        caption += "; start and end are on the fitted scale"
    return build_table(context.rename_columns(table), caption, is_collapsed=True)


def _refuse_row_labels_as_levels(context: Context) -> None:
    """Effects name the levels that they compare or hold, which must not identify rows."""
    if not (levels := Profiles(context.fits[:1]).encoder.levels):
        return
    index = context.fits[0].model.data.rows.index
    labels = {x for k in range(index.nlevels) for x in index.unique(k) if isinstance(x, str)}
    if names := [name for name, own in levels.items() if labels.issuperset(own)]:
        raise DataError(
            f"The levels of {names} are the rows' labels, which a report must not hold. If they "
            "identify nobody, refit after X.reset_index(drop=True)."
        )
