"""Effects of moving variables between quantiles. q(p) is the profile of column-wise quantiles.

The `options` of every function here are the keywords described under `contrast`. Each table
has a column `held` if it holds a categorical or two-valued variable, and `attrs["note"]` is the
caption of its plot.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

from bkm.arrays import Array
from bkm.data import DataError
from bkm.data.errors import format_list
from bkm.posterior import annotations
from bkm.posterior.contrasts import compute_contrasts, index_table
from bkm.posterior.draws import open_fit
from bkm.posterior.keywords import restrict_keywords
from bkm.posterior.profiles import Profiles, is_discrete_count, vary_profile

QUANTILES = tuple(percent / 100 for percent in range(25, 80, 5))


@restrict_keywords(compute_contrasts)
def contrast(
    idata: DataTree, a: Any, b: Any = None, *, term: str | None = None, **options: Any
) -> pd.DataFrame:
    """f(a) − f(b) for any two profiles.

    Parameters
    ----------
    a, b
        Each a dict, Series, vector or table of rows, in original units. Variables that are left
        out stay at their medians, and so does all of `b` by default. A single row is compared
        with every row of the other; otherwise rows are paired by position.
    term
        The kernel term, if there are several.
    **options
        `method`: "debiased" (the default) adds an unshrunk linear term in the variables that each
        contrast moves, so that intervals cover weak effects. "model_averaged" is the posterior of
        the fitted model, which shrinks them toward 0. A kernel term has only the latter.
        `scale`: "link" (the default) compares f. "difference" and "ratio" compare E[y], averaged
        over the fitted rows' covariates, offsets and clusters. "ratio" is for classes and counts.
        `time`: after `survival`, "link" gives log hazard ratios and "ratio" hazard ratios. With
        `time`, "difference" and "ratio" compare the probabilities of survival until then.
        `by`: a modifier. The table gets a column of that name and a block of rows for each level,
        or for each quartile. `difference`, `difference_sd`, `difference_lower` and
        `difference_upper` compare a row with the first level's, as a ratio under scale="ratio".
        `differences`: with `by`, put those comparisons in mean, sd, lower and upper instead.
        `at`: a dict of values for modifiers. The rest stay at their median or commonest level.
        `draws`: how many posterior draws to use, at most; 400 by default, and None for all.
        `ci_prob`: the probability of the equal-tailed intervals, 0.95 by default.
        `random_seed`: for the draws of f, 0 by default.

    Returns
    -------
    DataFrame
        a_<variable> and b_<variable> where they differ, then mean, sd, lower and upper. With more
        than two classes, each contrast has a row for each `class`. A covariate that repeats a
        variable of X moves with it, so the effect counts both f and that linear term.
    """
    profiles = Profiles(open_fit(idata, term))
    first, second = _read_profiles(profiles, a), _read_profiles(profiles, {} if b is None else b)
    if len({len(first), len(second)} - {1}) > 1:
        raise DataError(f"a has {len(first)} rows and b has {len(second)}, so they do not pair.")
    first, second = np.broadcast_arrays(first, second)
    values = {
        f"{side}_{profiles.names[k]}": profiles.format_values(k, rows[:, k])
        for k in np.flatnonzero((first != second).any(axis=0)).tolist()
        for side, rows in (("a", first), ("b", second))
    }
    rows = np.vstack([first, second])
    held = [
        annotations.describe_held(profiles, np.array(x)) for x in zip(first, second, strict=True)
    ]
    labels = annotations.add_text_columns(pd.DataFrame(values, range(len(first))), held=held)
    groups = _pair_halves(len(first))
    table = compute_contrasts(profiles.fits, rows, groups, _subtract_halves, labels, **options)
    return annotations.add_note(table, held=annotations.describe_held(profiles, rows))


@restrict_keywords(compute_contrasts)
def overall_effect(
    idata: DataTree,
    *,
    quantiles: Sequence[float] = QUANTILES,
    reference: float = 0.5,
    variables: Any = None,
    term: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """f(q(p)) − f(q(reference)), indexed by p: the effect of moving all variables together.

    With `variables`, only those move and the rest stay at q(reference). Unordered categorical
    variables stay at their commonest level. A variable whose quantiles all coincide moves between
    its commonest value and the median of the rest. The columns at_<variable> hold q(p), and `steps`
    names the discrete variables that differ from the reference. For the other keywords see
    `contrast`.
    """
    profiles, p = Profiles(open_fit(idata, term)), np.ravel(quantiles)
    chosen = profiles.select_variables(variables)
    moved, base, is_tied = profiles.separate_quantiles(p, reference)
    if variables is not None:
        is_held = ~np.isin(np.arange(len(base)), chosen) & ~profiles.is_modifier
        moved[:, is_held] = base[is_held] = profiles.compute_quantiles(reference)[is_held]
        is_tied &= ~is_held
    rows = np.vstack([moved, base])
    is_stepwise = (
        is_tied
        | profiles.has_levels
        | is_discrete_count(profiles.distinct_counts, len(profiles.values))
    )
    held = annotations.describe_held(profiles, rows)
    values = {f"at_{profiles.names[k]}": profiles.format_values(k, moved[:, k]) for k in chosen}
    labels = annotations.add_text_columns(
        pd.DataFrame({"p": p, **values}),
        steps=[annotations.describe_steps(profiles, base, row, is_stepwise) for row in moved],
        held=[held] * len(p),
    )
    table = compute_contrasts(
        profiles.fits, rows, np.zeros(len(rows)), lambda h: h[:-1] - h[-1], labels, **options
    )
    table.attrs["reference"] = reference
    names = [profiles.names[k] for k in np.flatnonzero((moved != base).any(axis=0))]
    steps = annotations.describe_steps(profiles, rows.min(axis=0), rows.max(axis=0), is_stepwise)
    annotations.add_note(
        table,
        f"Moved: {format_list(names, '{}', annotations.MAX_LISTED) or 'nothing'}.",
        f"In steps, {steps}." if steps else "",
        annotations.describe_ties(profiles, is_tied),
        f"The rest stay at quantile {reference:g}."
        if variables is not None and is_held.any()
        else "",
        held=held,
    )
    return index_table(table, "p")


@restrict_keywords(compute_contrasts)
def single_effects(
    idata: DataTree,
    *,
    change: tuple[float, float] = (0.25, 0.75),
    others_at: Sequence[float] = (0.25, 0.5, 0.75),
    variables: Any = None,
    term: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The effect of moving one variable between the quantiles `change`, the rest at q(others_at).

    The columns `start` and `end` hold the values compared. If the two quantiles coincide, these
    are the commonest value and the median of the rest. An unordered categorical variable moves from
    its commonest level to each of the others. For the other keywords see `contrast`.
    """
    profiles, quantiles = Profiles(open_fit(idata, term)), np.ravel(others_at)
    backgrounds = profiles.compute_quantiles(quantiles)
    labels, starts, ends, is_tied = _build_changes(profiles, variables, change, backgrounds)
    labels.insert(1, "others_at", np.resize(quantiles, len(labels)))
    held = [
        annotations.describe_held(profiles, np.array(x)) for x in zip(starts, ends, strict=True)
    ]
    labels = annotations.add_text_columns(labels, held=held)
    rows, groups = np.vstack([ends, starts]), _pair_halves(len(starts))
    table = compute_contrasts(profiles.fits, rows, groups, _subtract_halves, labels, **options)
    return _annotate_changes(table, profiles, is_tied, backgrounds, profiles.has_levels)


@restrict_keywords(compute_contrasts)
def interaction_effects(
    idata: DataTree,
    *,
    change: tuple[float, float] = (0.25, 0.75),
    others_at: tuple[float, float] = (0.25, 0.75),
    variables: Any = None,
    term: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Each single effect with the rest at q(others_at[1]), minus that at q(others_at[0]).

    Where those two quantiles of another variable coincide, it moves between its commonest value
    and the median of the rest. `steps` names such variables, and two-valued or ordered ones that
    move. With scale="ratio" it is the ratio of the two ratios. For the other keywords see
    `contrast`.
    """
    if np.shape(others_at) != (2,):
        raise ValueError(f"others_at must be two quantiles, not {others_at!r}.")
    profiles = Profiles(open_fit(idata, term))
    second, first, is_tied_background = profiles.separate_quantiles(others_at[1], others_at[0])
    backgrounds, is_stepwise = np.vstack([first, second]), is_tied_background | profiles.has_levels
    labels, starts, ends, is_tied = _build_changes(profiles, variables, change, backgrounds)

    def compare(responses: Array) -> Array:
        single = _subtract_halves(responses)
        return single[1::2] - single[::2]

    corners = np.stack([starts[::2], starts[1::2], ends[::2], ends[1::2]], axis=1)
    labels = annotations.add_text_columns(
        labels[::2],
        steps=[annotations.describe_steps(profiles, x[0], x[1], is_stepwise) for x in corners],
        held=[annotations.describe_held(profiles, x) for x in corners],
    )
    rows, groups = np.vstack([ends, starts]), _pair_halves(len(starts))
    table = compute_contrasts(profiles.fits, rows, groups, compare, labels, **options)
    return _annotate_changes(
        table, profiles, is_tied | is_tied_background, backgrounds, is_stepwise
    )


def _pair_halves(pair_count: int) -> Array:
    """The groups of the profiles that `_subtract_halves` compares."""
    return np.tile(np.arange(pair_count), 2)


def _subtract_halves(responses: Array) -> Array:
    return np.subtract(*np.split(responses, 2))


def _build_changes(
    profiles: Profiles, variables: Any, change: tuple[float, float], backgrounds: Array
) -> tuple[pd.DataFrame, Array, Array, Array]:
    """Labels, start and end profiles with `backgrounds` changing fastest, and the tied mask."""
    if np.shape(change) != (2,):
        raise ValueError(f"change must be two quantiles, not {change!r}.")
    (high,), low, is_tied = profiles.separate_quantiles(change[1], change[0])
    chosen, labels, pairs = profiles.select_variables(variables), [], []
    for k in chosen:
        levels = list(profiles.build_grid(k, 2)) if profiles.is_nominal[k] else []
        for end in [level for level in levels if level != low[k]] or [high[k]]:
            for background in backgrounds:
                labels.append((profiles.names[k], *profiles.format_values(k, [low[k], end])))
                pairs.append(vary_profile(background, k, np.array([low[k], end])))
    starts, ends = np.swapaxes(pairs, 0, 1)
    is_tied &= np.isin(np.arange(len(low)), chosen)
    return pd.DataFrame(labels, columns=["variable", "start", "end"]), starts, ends, is_tied


def _annotate_changes(
    table: pd.DataFrame, profiles: Profiles, is_tied: Array, backgrounds: Array, is_stepwise: Array
) -> pd.DataFrame:
    """Add the note, and `attrs["stepwise"]`: the variables whose plot labels show their values."""
    shown = set(table["variable"])
    stepwise = (profiles.names[k] for k in np.flatnonzero(is_tied | profiles.has_levels))
    table.attrs["stepwise"] = [name for name in stepwise if name in shown]
    low, high = backgrounds.min(axis=0), backgrounds.max(axis=0)
    steps = annotations.describe_steps(profiles, low, high, is_stepwise)
    held = annotations.describe_held(profiles, backgrounds)
    return annotations.add_note(
        table,
        annotations.describe_ties(profiles, is_tied),
        f"As the others rise, {steps}." if steps else "",
        f"Held unless moved: {held}." if held else "",
    )


def _read_profiles(profiles: Profiles, rows: Any) -> Array:
    """A user's profiles (m, p), completed with medians."""
    if isinstance(rows, pd.Series) and not isinstance(rows.index, pd.RangeIndex):
        rows = rows.to_dict()
    if isinstance(rows, Mapping):
        rows = pd.DataFrame([rows] if all(map(np.isscalar, rows.values())) else dict(rows))
    if isinstance(rows, pd.DataFrame):
        rows = rows.rename(columns=str)
        # A misspelt name must not pass for a median.
        if unknown := [name for name in rows.columns if name not in profiles.names]:
            raise DataError(f"X has no variables {unknown}. Its first are {profiles.names[:8]}.")
        medians = profiles.encoder.build_frame(
            np.tile(profiles.compute_quantiles(0.5), (len(rows), 1))
        )
        rows = pd.concat([rows, medians.set_axis(rows.index).drop(columns=rows.columns)], axis=1)
    return profiles.encoder.read(rows)
