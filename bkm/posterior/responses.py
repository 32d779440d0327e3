"""f along one variable or over two, with the rest held at their medians."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from xarray import DataTree

from bkm.arrays import Array
from bkm.data import DataError
from bkm.posterior import annotations
from bkm.posterior.contrasts import compute_contrasts
from bkm.posterior.draws import open_fit
from bkm.posterior.keywords import restrict_keywords
from bkm.posterior.profiles import Profiles, build_product_grid, vary_profile


@restrict_keywords(compute_contrasts)
def response_curves(
    idata: DataTree,
    *,
    variables: Any = None,
    points: int = 50,
    others_at: float = 0.5,
    term: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """f at each `value` of each `variable`, the rest at q(others_at), each draw's curve centred.

    A categorical variable, or one that repeats at most ten values, uses its levels. A ratio is
    taken to the curve's geometric mean. For the other keywords see `contrast`.
    """
    profiles = Profiles(open_fit(idata, term))
    grids = {k: profiles.build_grid(k, points) for k in profiles.select_variables(variables)}
    base, ends = (
        profiles.compute_quantiles(others_at),
        np.cumsum([len(grid) for grid in grids.values()]),
    )
    rows = np.vstack([vary_profile(base, k, grid) for k, grid in grids.items()])
    labels = pd.DataFrame(
        [
            (profiles.names[k], value)
            for k in grids
            for value in profiles.format_values(k, grids[k])
        ],
        columns=["variable", "value"],
    )

    def compare(responses: Array) -> Array:
        return np.concatenate([_centre_curve(curve) for curve in np.split(responses, ends[:-1])])

    held = [annotations.describe_held(profiles, curve) for curve in np.split(rows, ends[:-1])]
    labels = annotations.add_text_columns(
        labels, held=np.repeat(held, np.diff(ends, prepend=0)).tolist()
    )
    groups = np.repeat(list(grids), np.diff(ends, prepend=0))
    table = compute_contrasts(profiles.fits, rows, groups, compare, labels, **options)
    return _note_held_levels(table, profiles, base)


@restrict_keywords(compute_contrasts)
def response_surface(
    idata: DataTree,
    variables: Any = None,
    *,
    points: int = 50,
    quantiles: Sequence[float] | None = None,
    others_at: float = 0.5,
    too_far: float = 0.5,
    term: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """f on a grid over two variables, by default the leading two, the rest at q(others_at).

    The columns at_<variable> hold the grid. Each draw is centred over the grid's points near the
    data. Points further than `too_far` standard deviations from every row hold NaN.

    With `quantiles`, the second variable takes only those (or its levels, if it is categorical),
    which gives a few curves in the first. For the other keywords see `contrast`.
    """
    profiles = Profiles(open_fit(idata, term))
    pair = profiles.choose_pair(variables)
    table = _compute_surfaces(profiles, [pair], points, quantiles, others_at, too_far, options)
    first, second = table.attrs["variables"] = [profiles.names[k] for k in pair]
    columns = {"first_value": f"at_{first}", "second_value": f"at_{second}"}
    return table.drop(columns=["first", "second"]).rename(columns=columns)


@restrict_keywords(compute_contrasts)
def compute_pairwise_surfaces(
    idata: DataTree,
    variables: Any = None,
    *,
    top: int = 6,
    points: int = 20,
    quantiles: Sequence[float] | None = None,
    others_at: float = 0.5,
    too_far: float = 0.5,
    term: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`response_surface` for every pair of `variables`, by default of the `top` leading ones.

    All pairs share one pass over the draws, and each is centred separately. The columns `first`
    and `second` name the pair, and `first_value` and `second_value` hold its grid. k variables
    give k (k − 1) / 2 surfaces, or with `quantiles` k (k − 1) sets of curves, one for each order.
    """
    if top != int(top) or top < 2:
        raise ValueError(f"top must be an integer of at least 2, not {top!r}.")
    profiles = Profiles(open_fit(idata, term))
    indices = profiles.select_variables(variables, int(top))
    if len(indices) < 2:
        raise DataError(f"Pairwise surfaces need at least two variables, not {len(indices)}.")
    build_pairs = itertools.combinations if quantiles is None else itertools.permutations
    pairs = [list(pair) for pair in build_pairs(indices, 2)]
    table = _compute_surfaces(profiles, pairs, points, quantiles, others_at, too_far, options)
    table.attrs["variables"] = [profiles.names[k] for k in indices]
    return table


def _compute_surfaces(
    profiles: Profiles,
    pairs: list[list[int]],
    points: int,
    quantiles: Sequence[float] | None,
    others_at: float,
    too_far: float,
    options: dict[str, Any],
) -> pd.DataFrame:
    """The centred surfaces of `pairs` of variable indices, from one call of `compute_contrasts`."""
    base, labels, masks, blocks = profiles.compute_quantiles(others_at), [], [], []
    levels = None if quantiles is None else profiles.compute_quantiles(np.ravel(quantiles))
    for pair in pairs:
        first, second = pair
        x, y = profiles.build_grid(first, points), profiles.build_grid(second, points)
        slice_labels = {}
        if levels is not None and quantiles is not None and not profiles.is_categorical(second):
            y, slice_labels = levels[:, second], {"quantile": np.tile(quantiles, len(x))}
        grid = build_product_grid(x, y)
        masks.append(_find_near_points(profiles, pair, grid, too_far))
        blocks.append(vary_profile(base, pair, grid[masks[-1]]))
        columns = {
            "first": profiles.names[first],
            "second": profiles.names[second],
            "first_value": profiles.format_values(first, grid[:, 0]),
            "second_value": profiles.format_values(second, grid[:, 1]),
            **slice_labels,
            "held": annotations.describe_held(profiles, blocks[-1]),
        }
        labels.append(pd.DataFrame(columns))
    label_table, is_near = pd.concat(labels, ignore_index=True), np.concatenate(masks)
    held = label_table.pop("held").tolist()
    boundaries = np.cumsum([len(block) for block in blocks])[:-1]

    def compare(responses: Array) -> Array:
        surfaces = np.full((len(is_near), *responses.shape[1:]), np.nan)
        surfaces[is_near] = np.concatenate([*map(_centre_curve, np.split(responses, boundaries))])
        return surfaces

    label_table = annotations.add_text_columns(label_table, held=held)
    rows, groups = np.vstack(blocks), np.repeat(range(len(blocks)), list(map(len, blocks)))
    table = compute_contrasts(profiles.fits, rows, groups, compare, label_table, **options)
    if len(pairs) == 1:
        return annotations.add_note(table, held=held[0])
    return _note_held_levels(table, profiles, base)


def _find_near_points(profiles: Profiles, pair: list[int], grid: Array, too_far: float) -> Array:
    """Which points of `grid` (m, 2) are within `too_far` standard deviations of a row, (m,)."""
    observed = profiles.values[:, pair]
    # Two levels of a categorical variable are always far apart.
    unit = np.where(list(map(profiles.is_categorical, pair)), 1e-3, observed.std(axis=0))
    unit[unit == 0] = 1
    is_near = KDTree(observed / unit).query(grid / unit)[0] <= too_far
    if not is_near.any():
        names = [profiles.names[k] for k in pair]
        raise ValueError(
            f"No point of the grid is within too_far={too_far!r} of the data, for {names}."
        )
    return is_near


def _note_held_levels(table: pd.DataFrame, profiles: Profiles, base: Array) -> pd.DataFrame:
    held = annotations.describe_held(profiles, base[None])
    return annotations.add_note(table, f"Held unless moved: {held}." if held else "")


def _centre_curve(responses: Array) -> Array:
    responses = responses - responses[0]  # so that a flat curve is exactly zero
    return responses - responses.mean(axis=0)
