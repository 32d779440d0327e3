"""Whether a fitted model suits its data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import log_ndtr, ndtri
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm import storage
from bkm.arrays import Array
from bkm.defaults import is_default_model
from bkm.inputs.warp import MIN_DISTINCT_QUANTILES, PROBABILITIES
from bkm.model import CollapsedModel
from bkm.parameters import Role
from bkm.posterior.draws import Draws, open_fit
from bkm.posterior.residuals import MIN_DRAW_COUNT, Residuals, compute_residuals

SIGNIFICANCE = 0.002
"""Of each test of the residuals. A fit has at most five, so false alarms stay within about 1%."""
MAX_ANDERSON_DARLING = 5.3
"""The statistic's upper SIGNIFICANCE quantile, for a fully specified distribution."""
MAX_SCORE, SKEWNESS_VARIANCE = 2.5, 3.53
"""Scores are clipped so that a few outliers do not pass for skew. n × their skewness's variance."""
MAX_UNEXPLAINED_SHARE, MAX_UNEXPLAINED_TO_NOISE = 0.25, 0.5
"""A kernel imitates noise if its LOO variance exceeds these shares of η's and of the noise's."""
MAX_SD_RATIO = 3.0
MAX_DROPPED_SHARE = 0.05
MIN_ROW_COUNT = 10
COLUMN_CHUNK_SIZE = 1000

NOISE_REMEDIES = {
    "real": 'Use family="normal_mixture", the default; if that fails too, transform y.',
    "count": 'Use family="poisson", which learns overdispersion; if that fails too, use '
    "bkm.kernel_term with a likelihood of your own.",
    "time": "Check the times. If hazards are not proportional, use bkm.kernel_term with a "
    "likelihood of your own.",
    "class": "Check the labels, and use the default kernel and prior.",
}


@dataclass(frozen=True)
class Check:
    """One row of `check_model`. `remedy` is shown only if the check failed."""

    name: str
    statistic: float
    passed: bool | np.bool_
    remedy: str


def check_model(idata: DataTree, *, term: str | None = None) -> pd.DataFrame:
    """Check a fit's leave-one-out residuals, its columns and its solver's cap on the rank.

    Residuals are normal scores under the family's own predictive distribution, so a family that
    models skew, outliers or overdispersion passes. A correct model fails any check in at most
    about 1% of fits. A kernel term, named by `term` if there are several, has only `extreme_x`
    and `rank_cap`. A pooled fit reports the worst of its members.

    Returns
    -------
    DataFrame
        `statistic`, `passed` and `remedy`, indexed by those checks that apply to the family:
        calibration, skew, uneven_variance, overdispersion, extreme_y, extreme_x and rank_cap.
    """
    checks = [check for fit in open_fit(idata, term) for check in _run_checks(fit)]
    worst = {x.name: x for x in checks}
    worst |= {x.name: x for x in sorted(checks, key=lambda x: (not x.passed, abs(x.statistic)))}
    return pd.DataFrame(
        [
            (float(x.statistic), bool(x.passed), "" if x.passed else x.remedy)
            for x in worst.values()
        ],
        pd.Index(list(worst), name="check"),
        ["statistic", "passed", "remedy"],
    )


def describe_failed_checks(idata: DataTree) -> list[str]:
    """The sentences of `bkm.sample`'s warning. A default model is checked for its rank alone."""
    sentences = []
    for prefix in storage.find_prefixes(idata["constant_data"].dataset):
        fit = Draws(idata, prefix)
        is_default = is_default_model(fit.specification, fit.model.data)
        failures: dict[str, list[str]] = {}
        for check in [_check_rank_cap(fit)] if is_default else _run_checks(fit):
            if not check.passed:
                failures.setdefault(check.remedy, []).append(check.name)
        subject = f"The kernel term {prefix[:-1]!r}" if prefix else "The model"
        for remedy, names in failures.items():
            sentences.append(f"{subject} fails bkm.check_model on {', '.join(names)}. {remedy}")
    return sentences


def _run_checks(fit: Draws) -> list[Check]:
    model, checks = fit.model, []
    if model.row_count >= MIN_ROW_COUNT and (residuals := compute_residuals(fit)):
        if model.family.kind == "class":
            checks.append(_check_class_calibration(model, residuals))
        else:
            checks += _check_scores(fit, residuals)
    if model.kernel_term.parts:
        checks.append(_check_extreme_x(model))
    return [*checks, _check_rank_cap(fit)]


def _check_scores(fit: Draws, residuals: Residuals) -> list[Check]:
    model = fit.model
    n, remedy = residuals.sample_size, NOISE_REMEDIES[model.family.kind]
    scores, ordered = residuals.scores[:n], np.sort(residuals.scores[:n])
    log_terms = log_ndtr(ordered) + log_ndtr(-ordered[::-1])
    anderson_darling = -n - (2 * np.arange(n) + 1) @ log_terms / n
    skewness = stats.skew(scores.clip(-MAX_SCORE, MAX_SCORE))
    max_skewness = -ndtri(SIGNIFICANCE / 2) * np.sqrt(SKEWNESS_VARIANCE / n)
    checks = [
        Check("calibration", anderson_darling, anderson_darling <= MAX_ANDERSON_DARLING, remedy),
        Check("skew", skewness, abs(skewness) <= max_skewness, remedy),
        _check_uneven_variance(model, residuals.indices[:n], scores),
    ]
    if model.family.kind == "count":
        checks.append(_check_overdispersion(fit, residuals))
    tails = residuals.tail_probabilities
    label = model.rows.index[residuals.indices[tails.argmin()]]
    is_passed = 2 * model.row_count * tails.min() >= SIGNIFICANCE
    advice = f"Check y at row {label}. {remedy}"
    return [*checks, Check("extreme_y", -ndtri(tails.min()), is_passed, advice)]


def _check_overdispersion(fit: Draws, residuals: Residuals) -> Check:
    """The mean squared score, times the factor by which a kernel that imitates noise widens it.

    Without a dispersion parameter or cluster effects, a rough kernel absorbs the excess variance.
    The scores are then N(0, 1) although the selected variables are spurious.
    """
    model, n = fit.model, residuals.sample_size
    dispersion, unexplained = np.mean(residuals.scores[:n] ** 2), residuals.unexplained_variance
    learns_dispersion = any(x.role is Role.LIKELIHOOD for x in model.parameters.values())
    if not learns_dispersion and not model.data.schema.clusters:
        ratio = unexplained / model.family.compute_noise_variance(model.y, fit.get_values(0, -1))
        share = unexplained / (unexplained + residuals.explained_variance)
        if ratio > MAX_UNEXPLAINED_TO_NOISE and share > MAX_UNEXPLAINED_SHARE:
            dispersion *= 1 + ratio
    is_passed = n * dispersion <= stats.chi2.isf(SIGNIFICANCE, n)
    return Check("overdispersion", dispersion, is_passed, NOISE_REMEDIES["count"])


def _check_class_calibration(model: CollapsedModel, residuals: Residuals) -> Check:
    """The z-score of the log loss against what the predicted probabilities imply, one-sided."""
    n = residuals.sample_size
    probabilities, y = residuals.probabilities[:n], model.y[residuals.indices[:n]].astype(int)
    losses = -np.log(probabilities.clip(1e-12))
    losses -= (probabilities * losses).sum(axis=1, keepdims=True)
    # Leaving a row out lowers its class's share, which adds about one nat for each free intercept
    # even where the variance is 0.
    variance = (probabilities * losses**2).sum() + (probabilities.shape[1] - 1) ** 2
    z = losses[np.arange(n), y].sum() / np.sqrt(variance)
    return Check("calibration", z, z <= -ndtri(SIGNIFICANCE), NOISE_REMEDIES["class"])


def _check_uneven_variance(model: CollapsedModel, indices: Array, scores: Array) -> Check:
    """The largest correlation of |score| with a column or its distance from the median, by ranks.

    The LOO prediction is not a candidate: without a signal it is a function of the residual itself.
    """
    schema, rows = model.data.schema, model.rows.take(indices)
    encoded = (
        schema.variables.standardise(rows.values),
        schema.covariates.standardise(rows.covariates),
    )
    columns, names = np.hstack(encoded), [*schema.variables.columns, *schema.covariates.columns]
    sizes = _normalize_columns(_compute_normal_scores(np.abs(scores)))
    correlations = np.zeros(len(names))
    for start in range(0, len(names), COLUMN_CHUNK_SIZE):
        chunk = slice(start, start + COLUMN_CHUNK_SIZE)
        features = _compute_normal_scores(columns[:, chunk])
        pair = [sizes @ _normalize_columns(x) for x in (features, np.abs(features))]
        correlations[chunk] = np.abs(pair).max(axis=0)
    largest, degrees = correlations.max(), len(scores) - 2
    t = stats.t.isf(SIGNIFICANCE / (4 * len(names)), degrees)  # two features, two tails
    advice = f"The noise varies with {names[correlations.argmax()]!r}. "
    is_passed = largest <= t / np.sqrt(degrees + t**2)
    return Check("uneven_variance", largest, is_passed, advice + NOISE_REMEDIES[model.family.kind])


def _check_extreme_x(model: CollapsedModel) -> Check:
    """The largest ratio of an unwarped continuous column's sd to the sd that its bulk implies."""
    term = model.kernel_term
    quantiles = np.quantile(term.inputs.x, PROBABILITIES, axis=0, method="nearest")
    is_judged = (np.diff(quantiles, axis=0) > 0).sum(axis=0) >= MIN_DISTINCT_QUANTILES - 1
    if term.inputs.warp:
        is_judged &= ~term.inputs.warp.is_warped
    bulk_sds = np.ptp(quantiles, axis=0) / np.ptp(ndtri(PROBABILITIES))
    ratios = term.inputs.x.std(axis=0) / np.where(is_judged, bulk_sds, np.inf)
    name = term.variables.columns[ratios.argmax()]
    remedy = f"Extreme cells dominate the column {name!r}. Correct them, or use warp=True."
    return Check("extreme_x", ratios.max(), ratios.max() <= MAX_SD_RATIO, remedy)


def _check_rank_cap(fit: Draws) -> Check:
    """The variance that a cap drops, as a share of that plus the noise variance."""
    model, shares = fit.model, [0.0]
    recorded = fit.idata["sample_stats"].data_vars if "sample_stats" in fit.idata.children else {}
    if np.any(recorded.get(fit.prefix + "rank_capped", True)):
        with threadpool_limits(1):
            shares = []
            for values in fit.iterate_values(MIN_DRAW_COUNT):
                factorization = model.evaluate(values).factorization
                dropped = factorization.dropped_variance
                noise_variance = model.row_count / factorization.accuracy.information
                shares.append(dropped / (dropped + noise_variance))
    rank = fit.specification.prior.get_max_rank(model.row_count)
    remedy = (
        f"The kernel's rank is capped at {rank}, which can hide variables and detail. "
        "Use prior=bkm.GaussianProcess(max_rank=...) with a larger rank."
    )
    share = float(np.mean(shares))
    return Check("rank_cap", share, share <= MAX_DROPPED_SHARE, remedy)


def _compute_normal_scores(x: Array) -> Array:
    return ndtri((stats.rankdata(x, axis=0) - 0.5) / len(x))


def _normalize_columns(x: Array) -> Array:
    """Centred columns of norm 1, or 0 if they are constant."""
    x = x - x.mean(axis=0)
    norms = np.linalg.norm(x, axis=0)
    return x / np.where(norms > 1e-8, norms, np.inf)
