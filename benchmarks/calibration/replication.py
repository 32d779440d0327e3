"""One replication: draw from the reference model, fit, and rank the truth among the draws."""

import zlib
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

import bkm
from benchmarks.calibration.designs import DesignReference
from benchmarks.calibration.faults import FAULTS
from benchmarks.calibration.unknown_cells import IncompleteReference
from benchmarks.reference.model import SWITCHES
from bkm.arrays import Array

type Record = dict[str, Any]

ROW_COUNT, DRAW_COUNT, THIN, TUNE = 12, 7, 6, 60

STICKS = {"truncation": 4, "alpha_prior": (4.0, 2.0)}
PRIORS = {
    "gaussian_process": bkm.GaussianProcess(),
    "low_rank": bkm.GaussianProcess(max_rank=ROW_COUNT),
    "clusters": bkm.GaussianProcess(),  # with clusters and a covariate
    "g_prior": bkm.GPrior(),
    "gaussian_measure": bkm.GaussianMeasure(),
    "dirichlet": bkm.DirichletProcess(**STICKS),
    "data_atoms": bkm.DirichletProcess(data_atoms=True, **STICKS),
    "levy": bkm.Levy(kernels=3, max_kernels=12),
    "diffusion": bkm.Diffusion(neighbours=4, width_neighbour=3, time=5),
    "default": bkm.GaussianProcess(),  # with a warp, main effects and a curved covariate
    "graph": bkm.GaussianProcess(),  # with the graph term of unlabelled rows
    "group_one": bkm.GaussianProcess(),  # with a group of three variables, under each rule
    "group_any": bkm.GaussianProcess(),
    "group_all": bkm.GaussianProcess(),
    "crossed_clusters": bkm.GaussianProcess(),
    "modifiers": bkm.GaussianProcess(),  # with main effects and a binary modifier
    "censored": bkm.GaussianProcess(),  # with main effects, and five cells below a limit
    "missing": bkm.GaussianProcess(),  # with missing cells in X and in a binary covariate
}
UNITS = {"scale": 1.0, "coefficient_sd": 0.7}
FAMILIES = {
    "normal": bkm.Normal(centre=0.0, **UNITS),
    "probit": bkm.Probit(centre=0.0, **UNITS),
    "student_t": bkm.StudentT(centre=0.0, **UNITS),
    "poisson": bkm.Poisson(centre=1.0, overdispersed=False, **UNITS),
    "negative_binomial": bkm.NegativeBinomial(centre=1.0, **UNITS),
    "softmax": bkm.Softmax(centre=0.0, **UNITS),
    "normal_mixture": bkm.NormalMixture(centre=0.0, heavy_tails=True, uneven=True, **UNITS),
    "overdispersed_poisson": bkm.Poisson(centre=1.0, **UNITS),
    "ordered_probit": bkm.OrderedProbit(classes=4, reference=1, centre=0.0, **UNITS),
    "survival": bkm.ProportionalHazards((0.3, 0.8, 1.6), increment_sd=1.0, centre=0.0, **UNITS),
}
OPTIONAL_PARAMETERS = {
    **dict.fromkeys(["sigma", "dispersion", "overdispersion"], "noise"),
    **dict.fromkeys(["alpha", "atom_count", "diffusion_time", "cluster_sd"], "model_specific"),
    "curve_nu": "model_specific",
    **dict.fromkeys(["cutpoint_gap", "baseline_increment"], "noise"),
    **dict.fromkeys(["cluster_sd_second", "imputed"], "model_specific"),
    **{name: name for name in ["warp_odds", "main_effect_odds", "main_effect_bandwidth"]},
    **{name: name for name in ["amplitude_graph", "amplitude_dense", "tail_spread", "noise_skew"]},
}
"""Parameters that only some models have, and the quantity that each is ranked as."""
QUANTITIES = ["amplitude", "intercept", "total_nu", "size", "f"]
QUANTITIES += [*dict.fromkeys(OPTIONAL_PARAMETERS.values()), "unevenness"]


@cache
def build_reference_model(prior: str, family: str) -> DesignReference:
    rng = np.random.default_rng(0)
    X, options = rng.uniform(size=(ROW_COUNT, 2)), {}
    if prior == "clusters":
        options = {
            "covariates": rng.normal(1, 2, (ROW_COUNT, 1)),
            "clusters": np.arange(ROW_COUNT) % 4,
        }
    if prior == "default":
        X[:, 0] = rng.lognormal(0, 3, ROW_COUNT)  # so few rows need this much skew to be warped
        options = {"covariates": rng.normal(1, 2, (ROW_COUNT, 1)), **dict.fromkeys(SWITCHES, True)}
    if prior == "graph":
        options = {"unlabelled": rng.uniform(size=(30, 2))}
    scales = bkm.Fixed() if prior == "diffusion" else bkm.SpikeSlab(slab_scale=0.3)
    if prior == "default":
        scales = replace(scales, slab_tail=2.0)
    if prior.startswith("group_"):
        X = rng.uniform(size=(ROW_COUNT, 4))
        scales = replace(scales, groups=[0, 0, 0, 1], within_group=prior.removeprefix("group_"))
    if prior == "crossed_clusters":
        options = {
            "clusters": np.arange(ROW_COUNT) % 4,
            "crossed_clusters": np.arange(ROW_COUNT) % 3,
        }
    if prior == "modifiers":
        X, scales = np.column_stack([X, np.arange(ROW_COUNT) % 2]), replace(scales, always=["x3"])
        options = {"covariates": X[:, 2:], "modifier_count": 1, "main_effects": True}
    options["entry"] = 0.5 * rng.random(ROW_COUNT) * (np.arange(ROW_COUNT) % 2)
    if prior in ("censored", "missing"):
        X = np.exp(rng.normal(size=(ROW_COUNT, 2)) + rng.normal(size=(ROW_COUNT, 1)))
        X, covariate = X[X[:, 1].argsort()], np.arange(ROW_COUNT)[:, None] % 2.0
        options |= {"covariates": covariate, "main_effects": prior == "censored"}
        if prior == "censored":
            options["limit"] = X[4:6, 1].mean()
        else:
            X[[0, 5, 9], 0] = X[[3, 9], 1] = covariate[[6, 10]] = np.nan
        return IncompleteReference(X, FAMILIES[family], PRIORS[prior], scales, bkm.RBF(), **options)
    return DesignReference(X, FAMILIES[family], PRIORS[prior], scales, bkm.RBF(), **options)


def simulate_data(rng: np.random.Generator, model: DesignReference) -> tuple[Record, Array]:
    """The truth and its data. Rejecting data sets by y alone leaves every posterior as it is."""
    while True:
        truth = model.draw_joint(rng, 1)
        y = model.draw_outcomes(rng, truth)[0]
        if model.is_usable(y):
            return truth | {"f": model.compute_scores(truth["f"])}, y


def compute_quantities(draws: Record) -> dict[str, Array]:
    """The scalars to rank, from arrays whose first axis runs over draws."""
    quantities = {"amplitude": draws["amplitude"]}
    for name in filter(draws.__contains__, ["intercept", "f"]):
        quantities[name] = draws[name].reshape(len(draws[name]), -1)[:, 0]
    quantities |= {
        label: draws[name].reshape(len(draws[name]), -1)[:, 0]
        for name, label in OPTIONAL_PARAMETERS.items()
        if name in draws
    }
    if "noise_feature" in draws:
        slopes = draws["noise_slope"] * (draws["noise_feature"] > 0)
        quantities["unevenness"] = np.abs(slopes).sum(axis=1)
    if "diffusion_time" not in draws or "amplitude_graph" in draws:
        quantities |= {"total_nu": draws["nu"].sum(axis=1), "size": (draws["nu"] > 0).sum(axis=1)}
    return quantities


def run_replication(
    prior: str, family: str, index: int, fault: str | None = None, thin: int = THIN
) -> Record:
    """One replication. Each quantity gets the ranks of the truth and then of the kept draws."""
    rng = np.random.default_rng([zlib.crc32(f"{prior} {family}".encode()), index])
    model = build_reference_model(prior, family)
    truth, y = simulate_data(rng, model)
    # A sweep over atoms does several times the work.
    thin, tune = (max(thin // 2, 1), TUNE // 2) if model.prior.has_atoms else (thin, TUNE)
    quiet = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    with FAULTS[fault]() if fault else nullcontext():
        fit = bkm.sample(
            model.build_pymc_model(y), DRAW_COUNT * thin, tune=tune, random_seed=rng, **quiet
        )
    fit["posterior"] = fit["posterior"].isel(draw=slice(thin - 1, None, thin))
    draws = {name: x.values[0] for name, x in fit["posterior"].data_vars.items()}
    draws["f"] = bkm.predict_draws(fit, random_seed=rng)["f"].values[0]
    true_values, ranks = compute_quantities(truth), {}
    for name, values in compute_quantities(draws).items():
        tie_breakers = rng.random(DRAW_COUNT + 1)
        order = np.lexsort([tie_breakers, np.r_[true_values[name], values]])
        ranks[name] = order.argsort().tolist()
    has_selection = "size" in ranks
    return {
        "prior": prior,
        "family": family,
        "index": index,
        "ranks": ranks,
        "pip": (draws["nu"] > 0).mean(axis=0).tolist() if has_selection else [],
        "included": (truth["nu"][0] > 0).tolist() if has_selection else [],
    }
