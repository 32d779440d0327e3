"""Contrasts between profiles, from joint posterior draws. Every effect is one of these."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bkm.arrays import Array
from bkm.data import DataError
from bkm.data.errors import format_list
from bkm.data.survey import SamplingUnits
from bkm.model import CollapsedModel
from bkm.posterior.annotations import MAX_LISTED, format_value
from bkm.posterior.design_based import compute_t_inflation
from bkm.posterior.draws import Draws, check_probability, get_draws_per_fit
from bkm.posterior.modifiers import ModifierLevels
from bkm.posterior.profile_responses import ResponseSampler
from bkm.predictor import Predictor
from bkm.storage import FitError

DRAWS = 400
SCALES = ("link", "difference", "ratio")
METHODS = ("debiased", "model_averaged")
DIFFERENCE_COLUMNS = ["difference", "difference_sd", "difference_lower", "difference_upper"]
AVERAGED_ROWS = 2000
"""Past this many rows, a mean is averaged over a random sample of them."""


def compute_contrasts(
    fits: list[Draws],
    profiles: Array,
    groups: Array,
    compare: Callable[[Array], Array],
    labels: pd.DataFrame,
    *,
    method: str = "debiased",
    scale: str = "link",
    time: float | None = None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    differences: bool = False,
    draws: int | None = DRAWS,
    ci_prob: float = 0.95,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """The posterior of k linear contrasts between m profiles (m, p), beside their `labels`.

    `compare` maps responses (m, …) to contrasts (k, …). On the link scale a response is f(x). For
    a difference it is μ(x), the mean of E[y] over the fitted rows, when each is given x and keeps
    its own covariates, offset and cluster. For a ratio it is log μ(x), and contrasts are
    exponentiated. f(x) includes the linear term of any covariate that repeats a variable of X.

    `compare` subtracts only profiles with equal `groups` (m,). The variables that differ within a
    group are the ones that method="debiased" gives an unshrunk linear term.
    """
    model, rng = fits[0].model, np.random.default_rng(random_seed)
    _check_scale(model, scale, time)
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    levels = ModifierLevels(fits, profiles, by, at)
    notes, level_count = [levels.note], len(levels.labels)
    if differences and level_count < 2:
        raise ValueError("differences=True compares the levels of a modifier, so it needs by=.")
    if method == "debiased" and model.family.kind == "none":
        # A term's fit holds f as the shrunk model drew it, but not the user's likelihood.
        method = "model_averaged"
        notes.append("Model-averaged: a kernel term's effects cannot be debiased.")
    groups = np.concatenate([groups + k * (groups.max() + 1) for k in range(level_count)])
    responses: list[Array] = []
    with threadpool_limits(1):
        for fit, predictors in iterate_members(fits, draws):
            n = 0 if scale == "link" else fit.model.row_count
            averaged = rng.choice(n, min(n, AVERAGED_ROWS), replace=False)
            family, is_debiased = fit.model.family.select_time(time), method == "debiased"
            sampler = ResponseSampler(fit, family, levels.rows, groups, averaged, is_debiased)
            responses += sampler.iterate_draws(rng, predictors)
    stacked, is_ratio = np.stack(responses, axis=-1), scale == "ratio"
    if is_ratio and stacked.min() <= 0:
        raise ValueError('A ratio needs a mean that is always positive. Use scale="difference".')
    effects = [compare(x) for x in np.split(np.log(stacked) if is_ratio else stacked, level_count)]
    summarise_level = partial(
        _summarise_effects, labels, ci_prob=ci_prob, model=model, is_ratio=is_ratio
    )
    table = _tabulate_levels(levels, effects, summarise_level, differences)
    table.attrs |= {"quantity": _describe_quantity(model, scale, time), "null": float(is_ratio)}
    if levels.by is not None:
        table.attrs["by"] = levels.by
    if differences:
        notes.append(f"Relative to the effect at: {levels.by} = {format_value(levels.labels[0])}.")
    shared = [name for name in sampler.query.shared_names if name not in fits[0].modifier_names]
    if names := format_list(shared, "{}", MAX_LISTED):
        notes.append(f"Includes the linear terms of the covariates {names}.")
    table.attrs |= {"method": method, "note": " ".join(filter(None, notes))}
    return table


def iterate_members(
    fits: list[Draws], draws: int | None
) -> Iterator[tuple[Draws, Iterator[Predictor]]]:
    """Each member of a fit, with predictors for its share of about `draws` draws."""
    share = get_draws_per_fit(fits, draws)
    return ((fit, fit.iterate_predictors(share)) for fit in fits)


def summarize_draws(
    labels: pd.DataFrame, values: Array, ci_prob: float, model: CollapsedModel
) -> pd.DataFrame:
    """The mean, sd and equal-tailed interval of draws (k, classes, draws), beside k labels."""
    check_probability(ci_prob)
    count, classes, _ = values.shape
    table = labels.iloc[np.arange(count).repeat(classes)].reset_index(drop=True)
    if classes > 1:
        table["class"] = (model.data.schema.classes or []) * count
    values = values.reshape(count * classes, -1)
    lower, upper = np.quantile(values, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
    return table.assign(mean=values.mean(axis=1), sd=values.std(axis=1), lower=lower, upper=upper)


def index_table(table: pd.DataFrame, key: str) -> pd.DataFrame:
    """The table indexed by `key`, and by class if there are more than two."""
    return table.set_index([name for name in (key, "class") if name in table])


def _summarise_effects(
    labels: pd.DataFrame, effects: Array, ci_prob: float, model: CollapsedModel, is_ratio: bool
) -> pd.DataFrame:
    """`summarise`, of exp(effects) if `is_ratio`. A survey's intervals widen to Student's t."""
    table = summarize_draws(labels, np.exp(effects) if is_ratio else effects, ci_prob, model)
    if model.data.has_design:
        units = SamplingUnits(model.data.rows.extras, model.data.observed)
        inflation = compute_t_inflation(units.degrees_of_freedom, ci_prob)
        median = np.median(effects, axis=-1).ravel()
        for name in "lower", "upper":
            limit = np.log(table[name]) if is_ratio else table[name]
            limit = median + inflation * (limit - median)
            table[name] = np.exp(limit) if is_ratio else limit
    return table


def _tabulate_levels(
    levels: ModifierLevels,
    effects: list[Array],
    summarise_level: Callable[[Array], pd.DataFrame],
    differences: bool,
) -> pd.DataFrame:
    """A block of rows for each level of `by`, with its difference from the first level."""
    if levels.by is None:
        return summarise_level(effects[0])
    blocks = []
    for label, own in list(zip(levels.labels, effects, strict=True))[differences:]:
        block = difference = summarise_level(own - effects[0])
        if not differences:
            block = summarise_level(own)
            block[DIFFERENCE_COLUMNS] = difference[["mean", "sd", "lower", "upper"]].to_numpy()
        if levels.by in (*block, "series"):
            raise DataError(
                f"The table has a column {levels.by!r} of its own. Rename that modifier."
            )
        block.insert(list(block).index("mean"), levels.by, label)
        blocks.append(block)
    return pd.concat(blocks, ignore_index=True)


def _check_scale(model: CollapsedModel, scale: str, time: float | None) -> None:
    if scale not in SCALES:
        raise ValueError(f"scale must be one of {SCALES}, not {scale!r}.")
    if scale != "link" and model.family.kind == "none":
        raise FitError('A kernel term does not know its likelihood, so it has only scale="link".')
    if scale == "ratio" and model.family.kind == "real":
        raise ValueError(
            'scale="ratio" needs a mean that is always positive, as for classes and counts. For a '
            'real outcome use scale="difference". If y is a logarithm, numpy.exp of that '
            "table's lower and upper bounds the ratio of geometric means."
        )
    if model.family.kind == "time" and scale != "ratio" and (time is None) != (scale == "link"):
        raise ValueError(
            'scale="link" gives log hazard ratios and takes no time=. scale="difference" compares '
            "the probabilities of survival until time=, and needs it."
        )
    if not model.data.schema.has_variables:
        raise FitError("Effects need the variables of X, and the model was built with X=None.")
    if not model.specification.kernel.has_scales:
        raise FitError(
            "A precomputed kernel has no value at made-up rows of X. Add a kernel with a "
            "formula, or use effect_sizes."
        )


def _describe_quantity(model: CollapsedModel, scale: str, time: float | None) -> str:
    """What the contrasts measure, in words for an axis."""
    schema, kind = model.data.schema, model.family.kind
    mean, link = f"mean {schema.outcome}", f"log mean {schema.outcome}"
    if kind == "time":
        mean, link = "hazards" if time is None else f"survival to time {time:g}", "log hazard"
    elif model.family.lists_classes:
        mean = "class probability"
        link = "class score" if model.family.output_count > 1 else "latent score"
    elif schema.classes:
        mean = f"P({schema.outcome} = {schema.classes[1]})"
        link = f"probit {mean}"
    elif kind != "count":
        link = schema.outcome if kind == "real" else "f"
    if scale == "ratio":
        return f"Ratio of {mean}"
    return f"Difference in {link if scale == 'link' else mean}"
