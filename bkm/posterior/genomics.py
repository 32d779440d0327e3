"""Summaries of f at the fitted rows: shares of variance, and linear effect sizes."""

from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array
from bkm.posterior.contrasts import DRAWS, index_table, iterate_members, summarize_draws
from bkm.posterior.draws import open_fit
from bkm.posterior.profiles import Profiles
from bkm.predictor import Predictor
from bkm.storage import FitError


def variance_shares(
    idata: DataTree,
    *,
    term: str | None = None,
    draws: int | None = DRAWS,
    ci_prob: float = 0.95,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Each component's share of the variance on the link scale, worked out draw by draw.

    The components are each part of the kernel and the covariates (their variance over the fitted
    rows), the clusters (cluster_sd²) and the noise. Shares are of their sum, so covariances between
    components are left out. `variance` is the posterior mean of the component's own variance.
    A kernel term is accepted only if its kernel is a sum, and its shares are of the term alone.
    """
    fits, rng = open_fit(idata, term), np.random.default_rng(random_seed)
    if fits[0].model.family.kind == "none" and len(fits[0].model.amplitude_names) == 1:
        name = fits[0].prefix.removesuffix("_")
        raise FitError(
            f"variance_shares needs several components, and the kernel_term {name!r} has one: the "
            "noise and the other terms belong to your own model. Use bkm.regression or "
            "bkm.classification, or compare your model's variances with this term's, "
            f'bkm.predict_draws(idata, term={name!r})["f"].var("row").'
        )
    with threadpool_limits(1):
        variances = pd.DataFrame(
            _draw_variances(rng, predictor)
            for _, predictors in iterate_members(fits, draws)
            for predictor in predictors
        )
    shares = variances.div(variances.sum(axis=1), axis=0).fillna(0).to_numpy()
    labels = pd.DataFrame({"component": variances.columns})
    table = summarize_draws(labels, shares.T[:, None], ci_prob, fits[0].model)
    return index_table(table, "component").assign(variance=variances.mean())


def effect_sizes(
    idata: DataTree,
    *,
    variables: Any = None,
    term: str | None = None,
    draws: int | None = DRAWS,
    ci_prob: float = 0.95,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """pinv(X)·f for each draw: f's projection on the columns of X, per unit of each.

    X is centred and standardised for the projection, so that with more columns than rows the
    answer still does not depend on their units. A categorical variable has a row for each level.
    `lfsr`, the local false sign rate, is the share of draws without the sign of the mean.
    `standardised` is the mean per standard deviation of the column.
    """
    fits, rng = open_fit(idata, term), np.random.default_rng(random_seed)
    profiles, model, effects = Profiles(fits), fits[0].model, []
    encoder, chosen = profiles.encoder, profiles.select_variables(variables)
    kept = np.isin(encoder.owner, encoder.owner if variables is None else chosen)
    with threadpool_limits(1):
        for fit, predictors in iterate_members(fits, draws):
            own, rows = fit.model.data.schema.variables, None
            per_unit = ~own.constant[own.owner] / own.scale
            for predictor in predictors:
                if (current := fit.model.get_rows(predictor.values)) is not rows:
                    rows, x = current, own.standardise(current.values)
                    projection = (per_unit[:, None] * np.linalg.pinv(x - x.mean(axis=0), 1e-8))[
                        kept
                    ]
                effects.append(projection @ model.family.compute_scores(_draw_f(rng, predictor)))
    values = np.stack(effects, axis=-1)
    labels = pd.DataFrame({"variable": encoder.columns})[kept]
    table = summarize_draws(labels, values, ci_prob, model)
    table["lfsr"] = (values * values.mean(axis=-1, keepdims=True) <= 0).mean(axis=-1).ravel()
    table["standardised"] = table["mean"] * encoder.scale[kept].repeat(values.shape[1])
    return index_table(table, "variable")


def _draw_f(rng: np.random.Generator, predictor: Predictor) -> Array:
    """A draw (n, m) of f at the fitted rows."""
    pairs = zip(
        predictor.model.form_terms, predictor.factorization.draw_fitted_terms(rng), strict=True
    )
    return np.sum([draw for term, draw in pairs if term.is_part_of_f], axis=0)


def _draw_variances(rng: np.random.Generator, predictor: Predictor) -> dict[str, float]:
    model, values = predictor.model, predictor.values
    draws = predictor.factorization.draw_fitted_terms(rng)
    draws[0] = model.compute_linear_part(values)
    variances: dict[str, float] = {}
    for index in np.argsort([not term.is_part_of_f for term in model.terms], kind="stable"):
        own = draws[model.form_indices[index] : model.form_indices[index + 1]]
        variances |= model.terms[index].compute_variances(values, own)
    if model.family.kind != "none":
        variances["noise"] = model.family.compute_noise_variance(model.y, values)
    return variances
