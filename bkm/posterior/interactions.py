"""The share of f's variance that is due to each pair's interaction."""

from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array
from bkm.data import DataError
from bkm.posterior.anova import draw_point_pairs, estimate_interaction_variances
from bkm.posterior.contrasts import DRAWS, summarize_draws
from bkm.posterior.draws import check_probability, get_draws_per_fit, open_fit
from bkm.posterior.profiles import MAX_VARIABLES_SHOWN, Profiles
from bkm.predictor import Predictor
from bkm.solvers import LowRankSolver
from bkm.storage import FitError

MIN_POINTS, MAX_POINTS = 2, 512
MAX_VALUES_PER_INTEGRAL = 600_000
"""The default `points` keeps evaluations × (columns + features) within this."""
REFINED_VARIABLE_COUNT = 4
"""If a draw's pairs get few points, the pairs of this many variables are integrated again."""
WEIGHTED_QUANTILE_COUNT = 1024
ROUNDING_ERROR = 1e-20


def compute_interaction_shares(
    idata: DataTree,
    *,
    variables: Any = None,
    points: int | None = None,
    term: str | None = None,
    draws: int | None = DRAWS,
    ci_prob: float = 0.95,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Each pair's share of f's variance that is not additive in the two variables, draw by draw.

        share(j, k) = min over g, h of E[(f(x) − g(x without j) − h(x without k))²] / Var f(x)

    The variables vary independently, each over its observed values, weighted in a survey. The
    numerator is the variance of all terms of f's functional ANOVA that involve both j and k, so a
    three-way interaction counts toward each of its pairs. The share is 0 in a draw in which f does
    not depend on both variables.

    f is on the link scale, without the covariates or a precomputed kernel. With more than two
    classes, variances are summed over the classes' scores.

    Parameters
    ----------
    variables
        Those whose pairs are listed. By default all up to 50, and beyond that the leading 20.
    points
        The number of integration points in each draw, a power of 2. By default up to 512. If a
        draw includes many variables, the leading pairs get most of them. Integration errors
        average out of `mean`, but they widen the interval.
    term, draws, ci_prob, random_seed
        As in `contrast`.

    Returns
    -------
    DataFrame
        first, second, mean, sd, lower and upper, with a row for each pair, by decreasing mean.
    """
    check_probability(ci_prob)
    is_valid = isinstance(points, Integral) and int(points) > 1 and int(points).bit_count() == 1
    if points is not None and not is_valid:
        raise ValueError(f"points must be a power of 2, such as 1024, not {points!r}.")
    fits, rng = open_fit(idata, term), np.random.default_rng(random_seed)
    if not fits[0].model.kernel_term.parts:
        raise FitError(
            "Interaction shares need a kernel that is a formula in the variables of X, and this "
            "fit has none. A precomputed kernel has no value at other rows than its own."
        )
    profiles = Profiles(fits)
    chosen = np.array(profiles.select_variables(variables))
    if len(chosen) < 2:
        raise DataError(f"Interaction shares need at least two variables, not {len(chosen)}.")
    sorted_values, shares = _tabulate_marginals(profiles), []
    first, second = np.triu_indices(len(chosen), 1)
    share_sums = np.zeros((len(chosen), len(chosen)))
    draws_per_fit = get_draws_per_fit(fits, draws)
    with threadpool_limits(1):
        for fit in fits:
            quantiles = fit.model.data.schema.variables.standardise(sorted_values).T.copy()
            included = fit["included"]
            for index in product(*fit.get_thinned_indices(draws_per_fit)):
                function = FunctionDraw(rng, Predictor(fit.model, fit.get_values(*index)))
                integrator = Integrator(rng, function, quantiles, points)
                matrix = integrator.compute_shares(chosen, included[index], share_sums)
                share_sums += matrix
                shares.append(matrix[first, second])
    names = np.array(profiles.names, dtype=object)[chosen]
    labels = pd.DataFrame({"first": names[first], "second": names[second]})
    table = summarize_draws(labels, np.transpose(shares)[:, None], ci_prob, fits[0].model)
    return table.sort_values("mean", ascending=False, kind="stable", ignore_index=True)


def _tabulate_marginals(profiles: Profiles) -> Array:
    """Each variable's equally likely values in increasing order, (values, p)."""
    values, weights = profiles.sample
    if weights is None:
        return np.sort(values, axis=0)
    p = (np.arange(WEIGHTED_QUANTILE_COUNT) + 0.5) / WEIGHTED_QUANTILE_COUNT
    return np.quantile(values, p, axis=0, weights=weights, method="inverted_cdf")


class FunctionDraw:
    """One posterior draw of f, as a function of the standardised `columns` that it depends on.

    It is f's expansion in its features. What they omit is negligible at the fitted rows, and away
    from them it is prior variance that no observation informs.
    """

    def __init__(self, rng: np.random.Generator, predictor: Predictor) -> None:
        model, solver = predictor.model, LowRankSolver(tolerance=predictor.solver.tolerance)
        factorization = model.condition_on_draw(predictor.values, solver).factorization
        coefficients = factorization.draw_coefficients(rng)
        self.parts = [
            (form, own)
            for term, form, own in zip(
                model.form_terms, factorization.forms, coefficients, strict=True
            )
            if term.is_part_of_f and term.is_defined_at_any_row and len(own)
        ]
        self.owner = model.kernel_term.inputs.owner
        is_active = np.zeros(len(self.owner), bool)
        for form, _ in self.parts:
            is_active[form.active_columns] = True
        self.columns = np.flatnonzero(is_active)
        self.point_size = len(self.columns) + sum(len(own) for _, own in self.parts)

    def evaluate(self, points: Array) -> Array:
        """f (M, m) at points (active columns, M)."""
        x = np.empty((len(self.owner), points.shape[1]))  # the inactive columns are never read
        x[self.columns] = points
        return np.sum([form.extend(x.T).features @ own for form, own in self.parts], axis=0)


class Integrator:
    """Variances of one draw of f, where each column varies over its sorted `quantiles` (d, n)."""

    def __init__(
        self,
        rng: np.random.Generator,
        function: FunctionDraw,
        quantiles: Array,
        point_count: int | None,
    ) -> None:
        self.rng, self.function, self.quantiles = rng, function, quantiles
        self.point_count, self.owner = point_count, function.owner[function.columns]
        self.active_variables, self.owner_indices = np.unique(self.owner, return_inverse=True)

    def compute_shares(self, chosen: Array, is_included: Array, earlier_shares: Array) -> Array:
        """The symmetric shares (k, k) of `chosen`. `earlier_shares` (k, k) help to rank pairs."""
        is_candidate = np.isin(chosen, self.active_variables)
        if len(self.active_variables) > MAX_VARIABLES_SHOWN:
            # A background scale activates all p variables, but gives a pair a share of order 1/p².
            is_candidate &= is_included[chosen].astype(bool)
        indices, shares = np.flatnonzero(is_candidate), np.zeros_like(earlier_shares)
        if len(indices) < 2:
            return shares
        outputs = self.function.evaluate(np.hstack(list(self._draw_points(2))))
        if not (total := outputs.var(axis=0).sum()):
            return shares
        shares[np.ix_(indices, indices)] = self._compute_variances(chosen[indices]) / total
        if len(indices) > REFINED_VARIABLE_COUNT and not self.point_count:
            priorities = (earlier_shares + shares).max(axis=1)[indices]
            leading = indices[np.argsort(-priorities)[:REFINED_VARIABLE_COUNT]]
            shares[np.ix_(leading, leading)] = self._compute_variances(chosen[leading]) / total
        return np.where(shares > ROUNDING_ERROR, shares, 0).clip(max=1)

    def _compute_variances(self, variables: Array) -> Array:
        count, function = len(variables), self.function
        points = self._draw_points(1 + count * (count + 1) // 2)
        masks = variables[:, None] == self.owner
        return squareform(
            estimate_interaction_variances(function.evaluate, points, masks, function.point_size)
        )

    def _draw_points(self, evaluations_per_point: int) -> Array:
        """Two independent sets of points, (2, active columns, points)."""
        limit = MAX_VALUES_PER_INTEGRAL // (evaluations_per_point * self.function.point_size)
        count = self.point_count or 2 ** int(np.log2(np.clip(limit, MIN_POINTS, MAX_POINTS)))
        uniforms = draw_point_pairs(self.rng, len(self.active_variables), int(count))
        ranks = (uniforms * self.quantiles.shape[1]).astype(int)
        return self.quantiles[self.function.columns[:, None], ranks[:, self.owner_indices]]
