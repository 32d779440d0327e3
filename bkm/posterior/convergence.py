"""Whether a fit's chains can be trusted."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from arviz_stats.base import array_stats
from xarray import DataTree

from bkm import storage
from bkm.arrays import Array
from bkm.posterior.draws import Draws, get_members
from bkm.predictor import Query

MAX_RHAT, MIN_ESS, MAX_MCSE = 1.01, 400, 0.025
MAX_DIVERGENT_SHARE = MAX_FAILURE_SHARE = 0.01
MONITORED = "monitored"
"""The group in which a fit without row data keeps the series that are judged."""


@dataclass(frozen=True)
class Convergence:
    """The worst R-hat, bulk ESS and inclusion error, and each failed check in words."""

    rhat: float
    ess: float
    mcse: float
    problems: tuple[str, ...]

    @property
    def converged(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        if self.problems:
            return f"The fit has not converged: {'; '.join(self.problems)}."
        return (
            f"Converged: R-hat ≤ {self.rhat:.3f}, ESS ≥ {self.ess:.0f}, "
            f"inclusion error ≤ {self.mcse:.3f}."
        )


def convergence(idata: DataTree) -> Convergence:
    """Check R-hat ≤ 1.01, bulk ESS ≥ 400, and inclusion probabilities' errors ≤ 0.025.

    R-hat and ESS are judged on every parameter that a component declares as monitored (of a
    vector, the entries that are usually not 0), the intercept of a binary or count model, the model
    size, and the user's own scalars. Where atoms are exchangeable, f at five rows replaces them. A
    pooled fit is judged within each member.
    """
    rhats, sizes, errors, problems = {"": 1.0}, {"": np.inf}, {"": 0.0}, []
    fits = get_members(idata)
    for number, fit in enumerate(fits, start=1):
        member = f" in fit {number}" if fits[1:] else ""
        terms = [
            Draws(fit, prefix) for prefix in storage.find_prefixes(fit["constant_data"].dataset)
        ]
        if terms[0].length < 8:
            return Convergence(np.nan, np.nan, np.nan, ("there are too few draws to judge",))
        monitored = _get_user_series(fit, terms)
        for draws in terms:
            monitored |= {draws.prefix + name: x for name, x in get_monitored_series(draws).items()}
            error = compute_inclusion_error(draws["included"])
            errors[draws.variable_names[error.argmax()] + member] = error.max()
            problems += _find_sampler_problems(draws)
        for name, series in monitored.items():
            if np.ptp(series) > 0:
                # One chain is judged by its halves.
                chains = series if len(series) > 1 else series[0, series.size % 2 :].reshape(2, -1)
                with np.errstate(all="ignore"):
                    rhats[name + member] = float(np.nan_to_num(array_stats.rhat(chains), nan=1.0))
                    sizes[name + member] = float(array_stats.ess(series))

    high = max(rhats, key=rhats.__getitem__)
    low = min(sizes, key=sizes.__getitem__)
    rough = max(errors, key=errors.__getitem__)
    checks = [
        (rhats[high] > MAX_RHAT, f"R-hat is {rhats[high]:.3f} for {high}"),
        (sizes[low] < MIN_ESS, f"the effective sample size is {sizes[low]:.0f} for {low}"),
        (
            errors[rough] > MAX_MCSE,
            f"{rough}'s inclusion probability has error {errors[rough]:.3f}",
        ),
    ]
    failed = [text for fails, text in checks if fails]
    return Convergence(rhats[high], sizes[low], float(errors[rough]), (*failed, *problems))


def compute_inclusion_error(included: Array) -> Array:
    """The Monte Carlo error (k,) of the means of indicators (chain, draw, k)."""
    error, share = np.zeros(included.shape[2]), included.mean(axis=(0, 1))
    varies = np.flatnonzero((share > 0) & (share < 1))
    if included.shape[1] < 4:
        return error + np.nan
    if len(varies):
        error[varies] = array_stats.mcse(included[..., varies].astype(float), 0, 1, method="mean")
    return error


def get_monitored_series(draws: Draws) -> dict[str, Array]:
    """The quantities (chain, draw) of one model or term that R-hat and ESS are judged on."""
    if not draws.has_row_data:
        series = draws.idata[MONITORED][draws.prefix + "series"]
        names = series[draws.prefix + "quantity"].values.tolist()
        return dict(zip(names, series.transpose(..., "chain", "draw").values, strict=True))
    model = draws.model
    monitored = {"model size": draws["included"].sum(axis=2)}
    names = [name for name, parameter in model.parameters.items() if parameter.is_monitored]
    if model.has_latent and model.family.output_count == 1:
        names += model.linear.coefficient_names[:1]  # with rare outcomes it is the slowest to mix
    for name in names:
        variable = draws.posterior[draws.prefix + name].transpose("chain", "draw", ...)
        if variable.ndim == 2:
            monitored[name] = variable.values
            continue
        series = variable.values.reshape(draws.chains, draws.length, -1)
        labels = list(product(*(variable[dim].values for dim in variable.dims[2:])))
        for k in np.flatnonzero((series != 0).mean(axis=(0, 1)) > 0.5):
            monitored[f"{name}[{', '.join(map(str, labels[k]))}]"] = series[..., k]
    if model.has_atoms:
        rows = np.unique(np.linspace(0, model.row_count - 1, 5).astype(int))
        query, rng = Query(model, model.rows.take(rows)), np.random.default_rng(0)
        f = np.array(
            [predictor.draw(rng, query)[0][:, 0] for predictor in draws.iterate_predictors(None)]
        )
        for i, series in zip(rows, f.T, strict=True):
            monitored[f"f at row {i}"] = series.reshape(draws.chains, -1)
    return monitored


def _get_user_series(fit: DataTree, terms: list[Draws]) -> dict[str, Array]:
    """The scalars and short vectors of a user's model around kernel terms."""
    if not all(draws.prefix for draws in terms):
        return {}
    bkm_names = ("nu", "included", "latent")
    skipped = {d.prefix + name for d in terms for name in (*d.parameter_names, *bkm_names)}
    skipped |= {draws.prefix[:-1] for draws in terms}
    found: dict[str, Array] = {}
    for name, variable in fit["posterior"].data_vars.items():
        flat = variable.values.reshape(*variable.shape[:2], -1)
        if name not in skipped and flat.shape[2] <= 30 and flat.dtype.kind in "biuf":
            flat = flat.astype(float)
            found |= {
                f"{name}[{k}]" if variable.ndim > 2 else name: flat[..., k]
                for k in range(flat.shape[2])
            }
    return found


def _find_sampler_problems(draws: Draws) -> list[str]:
    if "sample_stats" not in draws.idata.children:
        return []
    recorded = {
        str(name).removeprefix(draws.prefix): variable.values
        for name, variable in draws.idata["sample_stats"].data_vars.items()
    }
    problems = draws.specification.prior.get_truncation_warnings(recorded)
    if (share := np.mean(recorded.get("diverging", 0))) > MAX_DIVERGENT_SHARE:
        problems.append(f"{share:.1%} of the draws had a divergence")
    share = np.sum(recorded.get("failures", 0)) / max(np.sum(recorded.get("evaluations", 0)), 1)
    if share > MAX_FAILURE_SHARE:
        problems.append(f"{share:.1%} of the proposals failed numerically and were rejected")
    return problems
