"""Nonparametric Bayesian kernel models on PyMC and ArviZ."""

from bkm.adaptation import SamplerSettings
from bkm.data import DataError, SurveyDesign
from bkm.families import (
    NegativeBinomial,
    Normal,
    NormalMixture,
    OrderedProbit,
    Poisson,
    Probit,
    ProportionalHazards,
    Softmax,
    StudentT,
)
from bkm.kernels import RBF, Linear, Matern, Polynomial, Precomputed
from bkm.plots.atoms import plot_atoms
from bkm.plots.effects import (
    plot_contrast,
    plot_effect_sizes,
    plot_interaction_effects,
    plot_overall_effect,
    plot_single_effects,
    plot_variance_shares,
)
from bkm.plots.fitted import plot_curve, plot_decision_surface
from bkm.plots.interactions import plot_interaction_shares
from bkm.plots.pairwise import plot_pairwise_surfaces
from bkm.plots.residuals import plot_residuals
from bkm.plots.responses import plot_response_curves, plot_response_surface
from bkm.plots.selection import plot_credible_sets, plot_inclusion, plot_prior_sensitivity
from bkm.posterior.atoms import atoms
from bkm.posterior.clusters import get_cluster_effects
from bkm.posterior.components import predict_components
from bkm.posterior.convergence import convergence
from bkm.posterior.credible_sets import find_credible_sets
from bkm.posterior.effects import contrast, interaction_effects, overall_effect, single_effects
from bkm.posterior.function_draws import add_function_draws
from bkm.posterior.genomics import effect_sizes, variance_shares
from bkm.posterior.inclusion import inclusion
from bkm.posterior.interactions import compute_interaction_shares
from bkm.posterior.loo_prediction import predict_loo
from bkm.posterior.model_checks import check_model
from bkm.posterior.overview import overview
from bkm.posterior.pointwise import log_likelihood
from bkm.posterior.pooling import pool
from bkm.posterior.prediction import predict, predict_draws
from bkm.posterior.responses import compute_pairwise_surfaces, response_curves, response_surface
from bkm.posterior.sensitivity import prior_sensitivity
from bkm.posterior.sharing import remove_row_data
from bkm.priors import Diffusion, DirichletProcess, GaussianMeasure, GaussianProcess, GPrior, Levy
from bkm.pymc_model import classification, kernel_term, regression
from bkm.pymc_model.builders import survival
from bkm.report import write_report
from bkm.sampling import map_estimate, sample, sample_many
from bkm.sampling.finalization import ConvergenceWarning, ModelWarning
from bkm.scales import Fixed, PerVariable, Shared, SpikeSlab
from bkm.storage import FitError, load

__all__ = [
    "RBF",
    "ConvergenceWarning",
    "DataError",
    "Diffusion",
    "DirichletProcess",
    "FitError",
    "Fixed",
    "GPrior",
    "GaussianMeasure",
    "GaussianProcess",
    "KernelClassifier",
    "KernelRegressor",
    "Levy",
    "Linear",
    "Matern",
    "ModelWarning",
    "NegativeBinomial",
    "Normal",
    "NormalMixture",
    "OrderedProbit",
    "PerVariable",
    "Poisson",
    "Polynomial",
    "Precomputed",
    "Probit",
    "ProportionalHazards",
    "SamplerSettings",
    "Shared",
    "Softmax",
    "SpikeSlab",
    "StudentT",
    "SurveyDesign",
    "add_function_draws",
    "atoms",
    "check_model",
    "classification",
    "compute_interaction_shares",
    "compute_pairwise_surfaces",
    "contrast",
    "convergence",
    "effect_sizes",
    "find_credible_sets",
    "get_cluster_effects",
    "inclusion",
    "interaction_effects",
    "kernel_term",
    "load",
    "log_likelihood",
    "map_estimate",
    "overall_effect",
    "overview",
    "plot_atoms",
    "plot_contrast",
    "plot_credible_sets",
    "plot_curve",
    "plot_decision_surface",
    "plot_effect_sizes",
    "plot_inclusion",
    "plot_interaction_effects",
    "plot_interaction_shares",
    "plot_overall_effect",
    "plot_pairwise_surfaces",
    "plot_prior_sensitivity",
    "plot_residuals",
    "plot_response_curves",
    "plot_response_surface",
    "plot_single_effects",
    "plot_variance_shares",
    "pool",
    "predict",
    "predict_components",
    "predict_draws",
    "predict_loo",
    "prior_sensitivity",
    "regression",
    "remove_row_data",
    "response_curves",
    "response_surface",
    "sample",
    "sample_many",
    "single_effects",
    "survival",
    "variance_shares",
    "write_report",
]


def __getattr__(name: str) -> type:
    # scikit-learn takes a second to import, so the estimators load on first use.
    if name in ("KernelClassifier", "KernelRegressor"):
        from bkm import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'bkm' has no attribute {name!r}")
