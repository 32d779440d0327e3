"""The random intercepts."""

from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array
from bkm.model import CollapsedModel
from bkm.posterior.contrasts import DRAWS, iterate_members, summarize_draws
from bkm.posterior.draws import open_fit
from bkm.predictor import Query
from bkm.storage import FitError


def get_cluster_effects(
    idata: DataTree, *, draws: int | None = DRAWS, ci_prob: float = 0.95, random_seed: Any = 0
) -> pd.DataFrame:
    """Each cluster's random intercept, on the link scale, from joint posterior draws.

    Returns
    -------
    DataFrame
        `row_count`, mean, sd, lower and upper, indexed by `cluster`. With several columns of
        clusters the index is (`column`, `cluster`), and under `Softmax` it has `class` too.
    """
    fits, rng = open_fit(idata), np.random.default_rng(random_seed)
    model, effects = fits[0].model, []
    if not (columns := model.data.schema.clusters):
        raise FitError("This fit has no cluster effects: its model was built without clusters=.")
    if any(fit.model.data.schema.clusters != columns for fit in fits):
        raise FitError("The pooled fits have different cluster labels. Call this on each fit.")
    with threadpool_limits(1):
        for fit, predictors in iterate_members(fits, draws):
            query, positions = _build_query(fit.model)
            for predictor in predictors:
                terms = predictor.draw_terms(rng, query)
                draw = np.vstack([terms[form_index][rows] for form_index, rows in positions])
                effects.append(model.family.compute_scores(draw))
    keys = [(name, label) for name, labels in columns.items() for label in labels]
    labels = pd.DataFrame(keys, columns=["column", "cluster"])
    labels["row_count"] = np.concatenate([np.bincount(codes) for codes in model.rows.clusters.T])
    table = summarize_draws(labels, np.stack(effects, axis=-1), ci_prob, model)
    table = table if len(columns) > 1 else table.drop(columns="column")
    return table.set_index([name for name in ("column", "cluster", "class") if name in table])


def _build_query(model: CollapsedModel) -> tuple[Query, list[tuple[int, Array]]]:
    """A row of each cluster, and for each column its covariance's index and its rows there."""
    first = [np.unique(codes, return_index=True)[1] for codes in model.rows.clusters.T]
    selected = np.unique(np.concatenate(first))
    indices = np.flatnonzero(model.data.observed)[selected]
    positions = [
        (model.form_terms.index(term), selected.searchsorted(rows))
        for term, rows in zip(model.cluster_terms, first, strict=True)
    ]
    return Query(model, model.data.rows.take(indices), indices), positions
