"""The joint distribution of the parameters and the outcome."""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg, special, stats

import bkm
from benchmarks.reference.additive import (
    compute_curve_features,
    compute_dense_linear_covariance,
    compute_warped_scores,
)
from benchmarks.reference.algebra import compute_gram_matrix, standardize_columns
from benchmarks.reference.covariances import compute_function_covariance, compute_heat_covariance
from benchmarks.reference.hyperpriors import draw_log_logistic, draw_prior_parameters, draw_scales
from benchmarks.reference.noise import compute_noise_moments, draw_noise_parameters

SWITCHES = "warp", "main_effects", "dense_linear", "curved_covariates"
GRAPH = bkm.Diffusion()


def select_draws(draws, index):
    return {name: array[index] for name, array in draws.items()}


@dataclass
class ReferenceModel:
    """The arguments of `bkm.regression` but y.

    The family must have a centre and a scale, and a `NormalMixture` both of its switches set.
    `unlabelled` rows add the graph term to the default prior.
    """

    X: np.ndarray
    family: object
    prior: object = field(default_factory=bkm.GaussianProcess)
    scales: object = field(default_factory=bkm.SpikeSlab)
    kernel: object = field(default_factory=bkm.RBF)
    covariates: np.ndarray | None = None
    clusters: np.ndarray | None = None
    unlabelled: np.ndarray | None = None
    warp: bool = False
    main_effects: bool = False
    dense_linear: bool = False
    curved_covariates: bool = False

    def __post_init__(self):
        self.all_rows = self.X if self.unlabelled is None else np.vstack([self.X, self.unlabelled])
        self.x, (self.n, self.p) = standardize_columns(self.X, self.all_rows), self.X.shape
        self.output_count = self.family.classes - 1 if isinstance(self.family, bkm.Softmax) else 1
        covariates = [] if self.covariates is None else [standardize_columns(self.covariates)]
        self.coefficient_sd = self.family.coefficient_sd * self.family.scale
        self.design_matrix = np.column_stack([np.ones(self.n), *covariates])
        self.columns = np.hstack([self.X, *([self.covariates] if covariates else [])])
        self.graph = None if self.unlabelled is None else GRAPH

    def build_pymc_model(self, y):
        """The same model in bkm."""
        has_labels = isinstance(self.family, bkm.Probit | bkm.Softmax)
        names = "family", "prior", "scales", "kernel", "covariates", "clusters", "unlabelled"
        options = {name: getattr(self, name) for name in (*names, *SWITCHES)}
        if self.graph:
            del options["prior"]
        return (bkm.classification if has_labels else bkm.regression)(self.X, y, **options)

    def draw_hyperparameters(self, rng, count):
        family, scale = self.family, self.family.scale
        draws = draw_scales(rng, self.scales, self.p, count)
        draws |= draw_prior_parameters(rng, self.prior, self.n, self.p, count)
        median = (self.prior.amplitude or 1.0) * scale
        draws["amplitude"] = draw_log_logistic(rng, median, 0.5, count)
        if isinstance(family, bkm.Normal):
            draws["sigma"] = np.abs(rng.normal(0, family.noise_sd * scale, count))
        if isinstance(family, bkm.StudentT):
            draws["noise_precision"] = rng.chisquare(family.df, (count, self.n)) / family.df
        if isinstance(family, bkm.NegativeBinomial):
            draws["dispersion"] = draw_log_logistic(rng, family.dispersion, 1, count)
        if self.clusters is not None:
            draws["cluster_sd"] = np.abs(rng.normal(0, family.cluster_sd * scale, count))
        return draws | self._draw_optional_parameters(rng, count)

    def _draw_optional_parameters(self, rng, count):
        family, draws = self.family, {}
        if isinstance(family, bkm.NormalMixture):
            draws |= draw_noise_parameters(rng, family, *self.columns.shape, count)
        if isinstance(family, bkm.Poisson) and family.overdispersed:
            is_overdispersed = rng.integers(2, size=count)
            draws["overdispersion"] = is_overdispersed * draw_log_logistic(rng, 0.2, 1, count)
        if self.warp:
            assert (compute_warped_scores(self.x, self.n) != self.x).any(), "X has no skewed column"
            draws["warp_odds"] = draw_log_logistic(rng, 2, 1.2, count)
        if self.main_effects:
            draws["main_effect_odds"] = draw_log_logistic(rng, 1, 1, count)
            draws["main_effect_bandwidth"] = draw_log_logistic(rng, 1.2, 0.35, count)
        if self.dense_linear:
            is_used = rng.integers(2, size=count)
            draws["amplitude_dense"] = is_used * draw_log_logistic(
                rng, family.scale / 2, 0.5, count
            )
        if self.curved_covariates:
            q = self.covariates.shape[1]
            scales = bkm.SpikeSlab(slab_scale=0.05, inclusion_prior=(1, q + 1))
            draws["curve_nu"] = draw_scales(rng, scales, q, count)["nu"]
        if self.graph:
            median = family.scale * (50 if family.kind == "class" else 1)
            is_used = rng.integers(2, size=count)
            draws["amplitude_graph"] = is_used * draw_log_logistic(rng, median, 0.5, count)
            draws |= draw_prior_parameters(rng, self.graph, self.n, self.p, count)
        return draws

    def compute_function_covariance(self, draws, X_new=None):
        """Cov f (N, rows, rows), at the fitted rows and then X_new.

        With a graph, X_new must be the leading unlabelled rows.
        """
        X = self.X if X_new is None else np.vstack([self.X, X_new])
        x = standardize_columns(X, self.all_rows)
        matrix = compute_function_covariance(self.prior, self.kernel, x, self.n, draws)
        if self.dense_linear:
            ridge = compute_dense_linear_covariance(x, self.n, draws)
            matrix += draws["amplitude_dense"][:, None, None] ** 2 * ridge
        if self.graph:
            heat = compute_heat_covariance(self.graph, self.all_rows, draws["diffusion_time"])
            matrix += draws["amplitude_graph"][:, None, None] ** 2 * heat[:, : len(X), : len(X)]
        return matrix

    def compute_curve_features(self, draws, covariates_new=None):
        """F (N, rows, 6 q) at the fitted rows and then the new ones. F F' is Cov Σ_j h_j."""
        rows = [self.covariates] if covariates_new is None else [self.covariates, covariates_new]
        z = standardize_columns(np.vstack(rows), self.covariates)
        sds = self.family.scale * np.sqrt(draws["curve_nu"]).repeat(6, axis=1)
        return np.hstack(compute_curve_features(z, self.n)) * sds[:, None]

    def compute_predictor_covariance(self, draws):
        """Cov η, (N, n, n)."""
        linear = self.coefficient_sd**2 * compute_gram_matrix(self.design_matrix)
        matrix = self.compute_function_covariance(draws) + linear
        if self.curved_covariates:
            matrix += compute_gram_matrix(self.compute_curve_features(draws))
        if self.clusters is not None:
            is_same_cluster = self.clusters[:, None] == self.clusters
            matrix += draws["cluster_sd"][:, None, None] ** 2 * is_same_cluster
        return matrix

    def compute_marginal_covariance(self, draws):
        """Cov y of a continuous outcome, (N, n, n)."""
        noise = compute_noise_moments(draws, self.columns)[1] ** 2
        return self.compute_predictor_covariance(draws) + noise[:, :, None] * np.eye(self.n)

    def compute_marginal_mean(self, draws):
        """E y of a continuous outcome (N, n), given any noise components."""
        return self.family.centre + compute_noise_moments(draws, self.columns)[0]

    def draw_joint(self, rng, count):
        """Hyperparameters, with f and η (N, n, m) and the intercept (N, m), from the prior."""
        draws, m = self.draw_hyperparameters(rng, count), self.output_count
        variance = draws["amplitude"] ** 2 + draws.get("amplitude_graph", 0) ** 2
        variance += draws.get("amplitude_dense", 0) ** 2
        jitter = 1e-7 * variance[:, None, None] * np.eye(self.n)
        root = np.linalg.cholesky(self.compute_function_covariance(draws) + jitter)
        f = root @ rng.standard_normal((count, self.n, m))
        f *= self.has_function(draws)[:, None, None]
        linear = rng.normal(0, self.coefficient_sd, (count, self.design_matrix.shape[1], m))
        eta = self.family.centre + self.design_matrix @ linear + f
        intercept = self.family.centre + linear[:, 0]
        if self.covariates is not None:
            draws["beta"] = linear[:, 1:] / self.covariates.std(axis=0)[:, None]
            intercept = intercept - self.covariates.mean(axis=0) @ draws["beta"]
        if self.clusters is not None:
            effects = rng.standard_normal((count, self.clusters.max() + 1, m))
            eta += draws["cluster_sd"][:, None, None] * effects[:, self.clusters]
        if self.curved_covariates:
            features = self.compute_curve_features(draws)
            eta += features @ rng.standard_normal((count, features.shape[-1], m))
        return draws | {"f": f, "eta": eta, "intercept": intercept}

    def has_function(self, draws):
        """False (N,) where f must be exactly 0, without jitter."""
        return (
            draws["nu"].any(axis=1)
            | ("background_nu" in draws)
            | (draws.get("amplitude_graph", 0) > 0)
            | (draws.get("amplitude_dense", 0) > 0)
        )

    def compute_scores(self, eta):
        return eta @ linalg.helmert(self.output_count + 1) if self.output_count > 1 else eta

    def build_outcome_distribution(self, draws):
        """The distribution of y (N, n) given joint draws, for every family but the softmax."""
        eta = draws["eta"][..., 0]
        match self.family:
            case bkm.Normal():
                noise_mean, noise_sd = compute_noise_moments(draws, self.columns)
                return stats.norm(eta + noise_mean, noise_sd)
            case bkm.Probit():
                return stats.bernoulli(special.ndtr(eta))
        mean = np.exp(np.minimum(eta, 25))
        if isinstance(self.family, bkm.NegativeBinomial):
            size = draws["dispersion"][:, None]
            return stats.nbinom(size, size / (size + mean))
        if np.any(draws.get("overdispersion", 0)):
            # A floor of 1e-8 is Poisson to about 7 digits, and lets all draws share one object.
            size = 1 / np.maximum(draws["overdispersion"][:, None], 1e-8)
            return stats.nbinom(size, size / (size + mean))
        return stats.poisson(mean)

    def draw_outcomes(self, rng, draws):
        """y (N, n) given joint draws."""
        shape = draws["eta"].shape[:2]
        if self.output_count == 1:
            return self.build_outcome_distribution(draws).rvs(shape, random_state=rng)
        cumulative = special.softmax(self.compute_scores(draws["eta"]), axis=-1).cumsum(axis=-1)
        return (rng.random((*shape, 1)) > cumulative).sum(axis=-1)
