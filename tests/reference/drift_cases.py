"""The table of drift tests. A new transition needs one row in CASES."""

from dataclasses import replace

import bkm
from benchmarks.calibration.faults import drop_hastings_ratio, drop_jacobian
from tests.reference.cases import (
    LEVY,
    MIXTURE,
    NEGATIVE_BINOMIAL,
    NORMAL,
    OVERDISPERSED,
    POISSON,
    PROBIT,
    STICKS,
    make_linear_terms,
    make_unlabelled_rows,
)
from tests.reference.drift import DriftCase
from tests.reference.faults import (
    accept_every_atom,
    always_accept,
    double_tail_odds,
    draw_components_from_prior,
    drop_birth_ratio,
    drop_candidate_shrinkage,
    drop_correction,
    drop_count_weights,
    drop_intercept_prior,
    drop_likelihood,
    drop_scoring_proposal_ratio,
    drop_site_weight,
    drop_skew_jacobian,
    drop_transport_ratio,
    inflate_band_proposal,
    inflate_precisions,
    propose_zero_too_often,
    run_gibbs_on_exact_target,
    tilt_off_data_proposal,
    tilt_prior,
)
from tests.reference.tunings import (
    distort_noise,
    distort_outcome,
    fit_emulator,
    fit_emulator_and_distort_noise,
    lengthen_paths,
    shift_proposal,
    skew_proposal,
)

GROUPED = bkm.SpikeSlab(list("aab"), slab_scale=0.3, inclusion_prior=(2, 2), background=True)
ALWAYS = bkm.SpikeSlab(always=["x1"], slab_scale=0.3)
LARGE_AMPLITUDE = bkm.GaussianProcess(amplitude=5.0)
CURVES = {"covariates": make_linear_terms(6)["covariates"], "curved_covariates": True}
GRAPH = {"unlabelled": make_unlabelled_rows(3)}
FIXED_PROCESS = bkm.GaussianProcess(), bkm.Fixed(0.3)
MODELS = {
    "process": (NORMAL, bkm.GaussianProcess(), GROUPED),
    "selection": (NORMAL, bkm.GaussianProcess(), bkm.SpikeSlab(slab_scale=0.3)),
    "vague": (NORMAL, bkm.GaussianProcess(), bkm.PerVariable(0.5, 3.0)),
    "g_prior": (replace(NORMAL, noise_sd=0.5), bkm.GPrior(df=2.0, banded=False), ALWAYS),
    "light_tail": (NORMAL, bkm.GaussianProcess(), bkm.SpikeSlab(slab_scale=0.3, slab_tail=2.0)),
    "selection_g_prior": (NORMAL, bkm.GPrior(df=2.0), bkm.SpikeSlab(slab_scale=0.3)),
    "banded": (replace(NORMAL, noise_sd=0.5), bkm.GPrior(df=2.0), ALWAYS),
    "dirichlet": (NORMAL, bkm.DirichletProcess(**STICKS), ALWAYS),
    "data_atoms": (NORMAL, bkm.DirichletProcess(data_atoms=True, **STICKS), ALWAYS),
    "levy": (NORMAL, LEVY, ALWAYS),
    "sparse_levy": (NORMAL, replace(LEVY, kernels=1.0), ALWAYS),
    "additive_levy": (NORMAL, LEVY, ALWAYS, {"main_effects": True}),
    "probit_levy": (PROBIT, LEVY, bkm.SpikeSlab(slab_scale=0.3)),
    "student_t": (bkm.StudentT(centre=0.0, scale=1.0), bkm.GaussianProcess(), GROUPED),
    "poisson": (POISSON, bkm.GaussianProcess(), ALWAYS),
    "probit": (PROBIT, bkm.GaussianProcess(), GROUPED),
    "orthant": (PROBIT, LARGE_AMPLITUDE, GROUPED, {"main_effects": True}),
    "orthant_banded": (PROBIT, bkm.GPrior(df=2.0, amplitude=5.0), ALWAYS),
    "scaled_sites": (PROBIT, LARGE_AMPLITUDE, ALWAYS),
    "scaled_per_variable": (PROBIT, LARGE_AMPLITUDE, bkm.PerVariable(slab_scale=0.3)),
    "scaled_g_prior": (PROBIT, bkm.GPrior(df=2.0, amplitude=5.0, banded=False), ALWAYS),
    "negative_binomial": (NEGATIVE_BINOMIAL, bkm.GaussianProcess(), ALWAYS),
    "overdispersed": (OVERDISPERSED, *FIXED_PROCESS),
    "mixture": (MIXTURE, *FIXED_PROCESS),
    # The intercept's prior matters only if it is narrow beside the noise.
    "narrow_intercept": (replace(MIXTURE, coefficient_sd=0.05, noise_sd=5.0), *FIXED_PROCESS),
    "uneven": (replace(MIXTURE, heavy_tails=False), *FIXED_PROCESS),
    "curves": (NORMAL, *FIXED_PROCESS, CURVES),
    "graph": (NORMAL, *FIXED_PROCESS, GRAPH),
    "additive": (MIXTURE, bkm.GaussianProcess(), GROUPED, CURVES | {"main_effects": True}),
    "additive_probit": (PROBIT, LARGE_AMPLITUDE, ALWAYS, CURVES | GRAPH | {"main_effects": True}),
}
"""The family, prior and scales, then optionally a kernel and a dict of further arguments."""

accept_delayed = always_accept("delayed_acceptance")
CASES = [
    DriftCase("process", "pcn", 250, 4, drop_hastings_ratio, shift_proposal),
    DriftCase("process", "emulator", 400, 4, drop_hastings_ratio, fit_emulator),
    DriftCase("selection", "emulator", 400, 4, drop_hastings_ratio, fit_emulator),
    DriftCase("probit", "emulator", 400, 4, drop_hastings_ratio, fit_emulator),
    DriftCase(
        "process", "delayed:emulator", 400, 4, accept_delayed, fit_emulator_and_distort_noise
    ),
    DriftCase("probit", "delayed:emulator", 400, 4, drop_hastings_ratio, fit_emulator),
    DriftCase("process", "random_walk", 200, 8, drop_jacobian),
    DriftCase("vague", "independent_scale", 300, 6, drop_hastings_ratio),
    DriftCase("process", "add_delete", 250, 4, drop_hastings_ratio),
    DriftCase("selection", "add_delete", 400, 4, drop_hastings_ratio, lengthen_paths),
    DriftCase("selection", "total_scale", 900, 3, drop_hastings_ratio),
    DriftCase("selection", "pcn", 400, 4, drop_skew_jacobian, skew_proposal),
    DriftCase("selection", "informed", 600, 3, drop_hastings_ratio),
    DriftCase("orthant", "informed", 300, 3, drop_hastings_ratio),
    DriftCase("orthant", "sweep", 200, 2, drop_jacobian),
    DriftCase("orthant_banded", "precisions", 500, 3, inflate_band_proposal),
    DriftCase("selection_g_prior", "informed", 300, 3, drop_hastings_ratio),
    DriftCase("light_tail", "total_scale", 1500, 4, drop_hastings_ratio),
    DriftCase("selection", "swap", 1500, 1, drop_hastings_ratio),
    DriftCase("process", "variance_split", 400, 1, drop_hastings_ratio),
    DriftCase("process", "nuts", 100, 1, drop_jacobian),
    DriftCase("process", "delayed:pcn+add_delete", 200, 2, accept_delayed, distort_noise),
    DriftCase("process", "sweep", 250, 2, accept_delayed, distort_noise),
    DriftCase("vague", "sweep", 250, 2, accept_delayed, distort_noise),
    DriftCase("g_prior", "precisions", 200, 1, inflate_precisions),
    DriftCase("g_prior", "pcn", 250, 4, drop_transport_ratio),
    DriftCase("g_prior", "independence", 250, 4, drop_hastings_ratio, shift_proposal),
    DriftCase("g_prior", "delayed:precisions", 300, 3, drop_transport_ratio, distort_outcome),
    DriftCase(
        "g_prior", "delayed:pcn+add_delete+precisions", 300, 3, accept_delayed, distort_noise
    ),
    DriftCase("banded", "precisions", 300, 2, inflate_precisions),
    DriftCase("banded", "pcn", 300, 4, drop_transport_ratio),
    DriftCase("dirichlet", "nuts", 100, 1, drop_jacobian),
    DriftCase("data_atoms", "nuts", 160, 1, drop_jacobian),
    DriftCase("data_atoms", "precisions", 150, 2, inflate_precisions),
    DriftCase("levy", "random_walk", 600, 4, drop_jacobian),
    DriftCase("levy", "nuts", 100, 1, drop_jacobian),
    DriftCase("sparse_levy", "birth_death", 400, 3, drop_count_weights),
    DriftCase("levy", "birth_death", 400, 4, drop_hastings_ratio),
    DriftCase("levy", "atom_shift", 400, 6, drop_hastings_ratio),
    DriftCase("dirichlet", "atom_shift", 400, 6, accept_every_atom),
    DriftCase("data_atoms", "atom_shift", 200, 3, drop_candidate_shrinkage),
    DriftCase("additive_levy", "birth_death", 400, 4, drop_jacobian),
    DriftCase("probit_levy", "sweep", 250, 2, drop_count_weights),
    DriftCase("levy", "rescale_widths", 300, 4, drop_hastings_ratio),
    DriftCase("student_t", "sweep", 400, 2, drop_hastings_ratio),
    DriftCase("poisson", "latent", 250, 3, drop_likelihood),
    DriftCase("poisson", "noncentered", 250, 3, always_accept("noncentered")),
    DriftCase("probit", "noncentered", 250, 3, drop_jacobian),
    DriftCase("poisson", "pcn", 200, 3, drop_correction),
    DriftCase("probit", "delayed:pcn+add_delete", 250, 2, accept_delayed),
    DriftCase("scaled_sites", "pcn", 250, 4, drop_site_weight),
    DriftCase("scaled_sites", "latent", 250, 3, drop_likelihood),
    DriftCase("scaled_sites", "noncentered", 250, 3, drop_hastings_ratio),
    DriftCase("scaled_per_variable", "noncentered", 250, 4, drop_hastings_ratio, shift_proposal),
    DriftCase("scaled_g_prior", "sweep", 500, 2, run_gibbs_on_exact_target),
    DriftCase("negative_binomial", "family", 200, 2, tilt_prior),
    DriftCase("probit", "sweep", 250, 2, drop_jacobian),
    DriftCase("poisson", "sweep", 250, 2, drop_jacobian),
    DriftCase("data_atoms", "off_data", 200, 2, tilt_off_data_proposal),
    # One row for each step of the noise sampler.
    DriftCase("uneven", "family", 1500, 2, drop_birth_ratio),
    DriftCase("uneven", "family", 1500, 2, drop_scoring_proposal_ratio),
    DriftCase("mixture", "family", 1000, 3, double_tail_odds),
    DriftCase("mixture", "family", 1000, 3, drop_scoring_proposal_ratio),
    DriftCase("mixture", "family", 1000, 3, draw_components_from_prior),
    DriftCase("narrow_intercept", "family", 800, 3, drop_intercept_prior),
    DriftCase("overdispersed", "family", 400, 2, propose_zero_too_often),
    DriftCase("overdispersed", "family", 400, 2, tilt_prior),
    DriftCase("curves", "add_delete", 300, 4, drop_hastings_ratio),
    DriftCase("graph", "add_delete", 300, 4, drop_hastings_ratio),
    DriftCase("additive", "main_effect_trade", 400, 4, drop_jacobian),
    DriftCase("additive", "sweep", 200, 2, drop_jacobian),
    DriftCase("additive_probit", "sweep", 150, 1, drop_jacobian),
]
DISTINCT_CASES = list(dict.fromkeys(replace(case, fault=None) for case in CASES))
"""CASES without their faults, so that rows that differ only in those run once."""
