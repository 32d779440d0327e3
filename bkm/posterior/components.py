"""Joint draws of each additive component of the linear predictor."""

from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array
from bkm.posterior.draws import get_draws_per_fit, open_fit
from bkm.posterior.prediction import MAX_DRAWN_VALUES, read_rows
from bkm.posterior.row_imputation import QueryBuilder
from bkm.predictor import Predictor, Query


def predict_components(
    idata: DataTree,
    X_new: Any = None,
    covariates: Any = None,
    *,
    clusters: Any = None,
    offset: Any = None,
    modifiers: Any = None,
    detection_limits: Any = None,
    term: str | None = None,
    draws: int | None = None,
    random_seed: Any = 0,
) -> xr.Dataset:
    """Joint posterior draws of each component of η, over (chain, draw, row). They sum to η.

    The components are `intercept` and those of `variance_shares` but the noise: `kernel`, or each
    part of a sum such as `rbf` and `precomputed`, and any of `graph`, `covariates`,
    `covariate_curves`, `clusters` and `offset` that the model has. Under a kinship matrix, the
    precomputed part holds the breeding values. Main effects count toward the first part.

    All are on the link scale, with a `class` dimension for more than two classes. The arguments
    are those of `predict_draws`.
    """
    fits, rng = open_fit(idata, term), np.random.default_rng(random_seed)
    model, members = fits[0].model, []
    for fit in fits:
        rows = read_rows(fit, X_new, covariates, clusters, offset, modifiers, detection_limits)
        limit = max(MAX_DRAWN_VALUES // (len(rows) * len(model.form_terms) + 1), 1)
        draw_count = get_draws_per_fit(fits, limit if draws is None else draws)
        builder, (chains, draw_indices) = (
            QueryBuilder(fit.model, rows),
            fit.get_thinned_indices(draw_count),
        )
        with threadpool_limits(1):
            drawn = [
                _draw_components(rng, x, builder.build_query(x.values))
                for x in fit.iterate_predictors(draw_count)
            ]
        variables = {
            name: (
                ("chain", "draw", "row", "class"),
                np.reshape([x[name] for x in drawn], (len(chains), len(draw_indices), *one.shape)),
            )
            for name, one in drawn[0].items()
        }
        labels = {
            "draw": fit.posterior["draw"].values[draw_indices],
            "row": rows.index.to_flat_index().rename(None),
        }
        members.append(xr.Dataset(variables, labels))
    result = xr.concat(members, "chain", join="override")
    result = result.assign_coords(chain=np.arange(result.sizes["chain"]))
    if model.family.output_count == 1:
        return result.squeeze("class")
    return result.assign_coords({"class": model.data.schema.classes})


def _draw_components(
    rng: np.random.Generator, predictor: Predictor, query: Query
) -> dict[str, Array]:
    """One joint draw (rows, classes) of each component."""
    model, draws = predictor.model, predictor.draw_terms(rng, query)
    schema, centre, components = model.data.schema, model.family.centre or 0.0, {}
    coefficients = model.linear.unstandardize_coefficients(predictor.coefficients)
    if "intercept" in coefficients:
        components["intercept"] = np.broadcast_to(coefficients["intercept"], draws[0].shape)
    if schema.covariates.names:
        components["covariates"] = draws[0] + centre - components.get("intercept", 0)
    for term, start in zip(model.terms[1:], model.form_indices[1:], strict=False):
        for index, label in enumerate(term.labels):
            # A covariance without an amplitude of its own is not identified apart from the first.
            name = label if index < len(term.amplitude_names) else term.labels[0]
            components[name] = components.get(name, 0) + draws[start + index]
    if schema.has_offset:
        components["offset"] = np.broadcast_to(query.mean_offset - centre, draws[0].shape)
    return {name: model.family.compute_scores(draw) for name, draw in components.items()}
