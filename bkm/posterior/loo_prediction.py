"""Leave-one-out (LOO) predictions at the fitted rows, without refitting."""

import warnings

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array, Values
from bkm.leave_one_out import LeaveOneOut
from bkm.posterior import mixture
from bkm.posterior.draws import check_probability
from bkm.posterior.pointwise import build_leave_one_out, open_loo_fit

MIN_DRAWS_TO_SMOOTH = 25
"""Pareto smoothing fits the largest fifth of the weights, and needs five of them."""
MAX_PARETO_K = 0.7


def predict_loo(
    idata: DataTree, ci_prob: float = 0.95, *, time: float | None = None, draws: int | None = 1000
) -> pd.DataFrame:
    """Like `predict` at the fitted rows, with each row predicted from the other rows alone.

    Given a draw θ of the hyperparameters, η_i given the other rows is normal. Row i's mixture
    weights the draws by 1 / p(y_i | the other rows, θ), with Pareto smoothing (PSIS), which
    removes the row's influence on θ. A warning lists the rows whose Pareto k exceeds 0.7.
    The other rows of a row's cluster stay in the fit.

    Parameters
    ----------
    idata
        One fit of `regression`, `classification` or `survival`.
    ci_prob
        The probability of the equal-tailed intervals.
    time
        As in `predict`.
    draws
        How many posterior draws to use, at most. None uses all.

    Returns
    -------
    DataFrame
        The columns of `predict`, on the index of the rows that have an outcome.
    """
    check_probability(ci_prob)
    fit = open_loo_fit(idata, "predict_loo")
    model, (chain_indices, draw_indices) = fit.model, fit.get_thinned_indices(draws)
    family = model.family.select_time(time)
    draw_values = [fit.get_values(chain, draw) for chain in chain_indices for draw in draw_indices]
    family_values = [mixture.select_family_values(model.family, values) for values in draw_values]
    chunk_size = mixture.get_chunk_size(len(draw_values), model.family.output_count)
    leave_one_out, summaries, pareto_k = build_leave_one_out(fit), [], []
    with threadpool_limits(1):
        for chunk in mixture.split_rows(model.row_count, chunk_size):
            means, variances, terms, totals = _compute_chunk(leave_one_out, draw_values, chunk)
            totals = totals.reshape(len(chain_indices), -1)
            for batch in mixture.split_rows(len(means)):
                weights, batch_pareto_k = _compute_weights(terms[batch], totals)
                pareto_k.append(batch_pareto_k)
                summaries.append(
                    mixture.summarise_mixtures(
                        family.select_rows(model.rows.take(chunk).take(batch)),
                        means[batch],
                        variances[batch],
                        family_values,
                        ci_prob,
                        weights,
                    )
                )
            del means, variances, terms  # before the next chunk is allocated
    if unreliable := model.rows.index[np.concatenate(pareto_k) > MAX_PARETO_K].tolist():
        warnings.warn(
            f"Pareto k exceeds {MAX_PARETO_K} in {len(unreliable)} of {model.row_count} rows, "
            "such as "
            f"{unreliable[:5]}, so their LOO predictions are unreliable. Use more draws, or refit "
            "with those outcomes set to NaN.",
            stacklevel=2,
        )
    return mixture.build_prediction_table(model, summaries, model.rows.index)


def _compute_chunk(
    leave_one_out: LeaveOneOut, draw_values: list[Values], chunk: slice
) -> tuple[Array, Array, Array, Array]:
    """The LOO distributions at the rows in `chunk`, under each draw.

    Returns means (rows, draws, width), variances (rows, draws, 1), log-likelihood terms
    (rows, draws), and the terms' sums over all n rows (draws,).
    """
    model = leave_one_out.model
    shape = len(model.y[chunk]), len(draw_values)
    means, variances = np.empty((*shape, model.family.output_count)), np.empty((*shape, 1))
    terms, totals = np.empty(shape), np.empty(len(draw_values))
    for index, values in enumerate(draw_values):
        mean, variance, log_likelihood = leave_one_out.compute_distribution(values)
        means[:, index], variances[:, index] = mean[chunk], variance[chunk]
        terms[:, index], totals[index] = log_likelihood[chunk], log_likelihood.sum()
    return means, variances, terms, totals


def _compute_weights(terms: Array, totals: Array) -> tuple[Array, Array]:
    """Normalised importance weights (rows, draws), and Pareto k (rows,), NaN if unsmoothed.

    The relative efficiency is that of `totals` (chain, draw), so it describes the thinned draws.
    """
    if totals.size < MIN_DRAWS_TO_SMOOTH:
        return softmax(-terms, axis=1), np.full(len(terms), np.nan)
    relative_efficiency = np.fmin(array_stats.ess(totals, method="mean") / totals.size, 1.0)
    log_weights, pareto_k = array_stats.psislw(terms, r_eff=relative_efficiency)
    return np.exp(log_weights), pareto_k
