"""How far inclusion probabilities depend on the prior, without refitting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import softmax
from xarray import DataTree

from bkm.arrays import Array
from bkm.hyperpriors import collect_hyperpriors
from bkm.posterior.draws import Draws, open_fit
from bkm.posterior.profiles import Profiles
from bkm.scales import SpikeSlab
from bkm.scales.slab import SlabPrior
from bkm.storage import FitError

LEAST_ESS, MOST_MCSE = 100, 0.05


def prior_sensitivity(
    idata: DataTree,
    *,
    factors: Sequence[float] = (0.25, 4.0),
    variables: Any = None,
    term: str | None = None,
) -> pd.DataFrame:
    """Each variable's inclusion probability under other priors, by reweighting the draws.

    Only the prior on ν changes, so a draw's weight is the ratio of its two prior densities.

    Returns
    -------
    DataFrame
        A row for each `variable` and `prior`. The prior is "fitted"; "slab_scale", multiplied by
        `factor`; or "model_size", with the prior odds of inclusion multiplied by `factor`. `value`
        is the resulting slab scale or expected number of selected groups. Then come `pip`, its
        `change` and its Monte Carlo error `mcse`; `ess`, the weights' effective sample size
        1 / Σ w²; and `reliable`, which asks for ess ≥ 100 and mcse ≤ 0.05. Reweighting cannot find
        models that the chains never visited, so refit where it is not reliable.
    """
    fits = open_fit(idata, term)
    spec, fitted = fits[0].model.specification.scales, fits[0].model.kernel_term.scales
    if not (isinstance(spec, SpikeSlab) and isinstance(fitted, SlabPrior)):
        raise FitError(f"{type(spec).__name__} scales select nothing; this needs SpikeSlab.")
    if {"inclusion_rate", "slab_rate"} & set(
        collect_hyperpriors(spec, fits[0].specification.prior)
    ):
        raise FitError(
            "prior_sensitivity varies the default priors of inclusion_rate and slab_rate, which "
            "this fit replaced. Use az.psense_summary, after pm.stats.compute_log_prior."
        )
    multiples = np.ravel(factors)
    if not (np.isfinite(multiples) & (multiples > 0)).all():
        raise ValueError(f"factors must be positive numbers, not {factors!r}.")
    a, b = fitted.distribution.inclusion_prior.a, fitted.distribution.inclusion_prior.b
    settings = [("fitted", 1.0, np.nan, spec)]
    for factor in multiples:
        scale = factor * spec.slab_scale
        settings.append(("slab_scale", factor, scale, replace(spec, slab_scale=scale)))
    for factor in multiples:
        size = fitted.distribution.group_count * a / (a + b / factor)
        settings.append(
            ("model_size", factor, size, replace(spec, inclusion_prior=(a, b / factor)))
        )

    profiles, tables = Profiles(fits), []
    chosen = profiles.select_variables(variables)
    names = [profiles.names[k] for k in chosen]
    for prior, factor, value, other in settings:
        # Each member is a posterior of its own, so its weights are normalised alone.
        pips, errors, sizes = zip(
            *(_reweight_inclusion(fit, other, chosen) for fit in fits), strict=True
        )
        table = pd.DataFrame({"variable": names, "prior": prior, "factor": factor, "value": value})
        table["pip"] = np.mean(pips, axis=0)
        tables.append(table)
        table["change"] = table["pip"] - tables[0]["pip"]
        table["mcse"] = np.linalg.norm(errors, axis=0) / len(fits)
        table["ess"] = len(fits) / np.mean(np.reciprocal(sizes))
        table["reliable"] = (table["ess"] >= LEAST_ESS) & (table["mcse"] <= MOST_MCSE)
    return pd.concat(tables, ignore_index=True)


def _reweight_inclusion(
    fit: Draws, spec: SpikeSlab, chosen: list[int]
) -> tuple[Array, Array, float]:
    """Inclusion probabilities under `spec`, their delta-method errors, and the weights' ESS."""
    model, nu = fit.model, fit["nu"]
    priors = spec.bind(model.data.schema.variables, model.row_count), model.kernel_term.scales
    other, fitted = (cast(SlabPrior, x).distribution.compute_marginal_log_density for x in priors)
    ratios = [other(chain) - fitted(chain) for chain in fit[cast(SlabPrior, priors[0]).vector_name]]
    weights, included = softmax(ratios), nu[..., chosen] > 0
    pip = np.tensordot(weights, included, 2).clip(0, 1)
    influence = weights.size * weights[..., None] * (included - pip)
    error = np.zeros(len(chosen))
    if (varies := (included != included[0, 0]).any(axis=(0, 1))).any():
        error[varies] = array_stats.mcse(influence[..., varies], 0, 1, method="mean")
    return pip, error, 1 / (weights**2).sum()
