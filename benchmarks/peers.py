"""Other packages on the same tasks. Optional dependencies are imported where they are called.

A scorecard peer takes `(data, seed, **sample_options)` and ignores options that do not apply.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

from benchmarks.metrics import (
    Row,
    compute_diagnostics,
    compute_test_error,
    summarize_selection,
    time_call,
)
from models.datasets import Dataset

MAX_ARD_GP_ROWS = 1000
MAX_EXACT_GPBOOST_ROWS = 1200


def _standardize_inputs(data: Dataset) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the training and test inputs, standardized by the training rows."""
    mean, sd = data.X.mean(), data.X.std()
    # stochtree requires writable arrays.
    X, X_test = (
        X if X is None else ((X - mean) / sd).to_numpy(copy=True) for X in (data.X, data.X_test)
    )
    return X, X_test


def _compute_outcome_scaling(data: Dataset) -> tuple[float, float]:
    """Return the mean and sd of a continuous outcome, or (0, 1) for the other families."""
    return (data.y.mean(), data.y.std()) if data.family == "normal" else (0.0, 1.0)


def _sample_kernelmix(data: Dataset, seed: int, tune: int, draws: int) -> tuple[Any, Row]:
    import kernelmix

    (X, _), (y_mean, y_sd) = _standardize_inputs(data), _compute_outcome_scaling(data)
    covariates = data.covariates
    if covariates is not None:
        covariates = pd.get_dummies(covariates, drop_first=True).to_numpy(float)
    family = {"normal": "gaussian", "probit": "binomial"}.get(data.family, data.family)
    settings = {"selection": "component", "chains": 1, "warmup": tune, "draws": draws, "seed": seed}
    y = (data.y - y_mean) / y_sd
    return time_call(lambda: kernelmix.fit(y, X, covariates, family=family, **settings))


def fit_kernelmix(data: Dataset, seed: int, tune: int = 200, draws: int = 600, **_: Any) -> Row:
    """Run one chain of kernelmix, with component-wise selection."""
    fit, cost = _sample_kernelmix(data, seed, tune, draws)
    X_test, (y_mean, y_sd) = _standardize_inputs(data)[1], _compute_outcome_scaling(data)
    nu, included = fit.samples["r"], fit.samples["delta"]
    sigma = np.sqrt(fit.samples["sigma2"]) if data.family == "normal" else None
    # Joint prediction has cubic cost in the test rows, and blocks give the same means.
    blocks = [fit.predict(X, max_draws=50, seed=seed).mean for X in np.array_split(X_test, 5)]
    return (
        cost
        | {"total_draws": draws}
        | compute_diagnostics(nu, included, sigma)
        | summarize_selection(data, included.mean(axis=(0, 1)))
        | compute_test_error(data, y_mean + y_sd * np.concatenate(blocks))
    )


def time_kernelmix_sweep(data: Dataset, seed: int, sweep_count: int = 4, **_: Any) -> Row:
    """Return the seconds per sweep of kernelmix, over its first `sweep_count` sweeps."""
    cost = _sample_kernelmix(data, seed, tune=0, draws=sweep_count)[1]
    return {clock: seconds / sweep_count for clock, seconds in cost.items()}


def time_kernelmix_prediction(
    data: Dataset, seed: int, tune: int = 50, draws: int = 50, **_: Any
) -> Row:
    """Time kernelmix's prediction of the test rows from 50 draws, in one call."""
    fit, X_test = _sample_kernelmix(data, seed, tune, draws)[0], _standardize_inputs(data)[1]
    return time_call(lambda: fit.predict(X_test, max_draws=50, seed=seed))[1]


def fit_pymc_gp(data: Dataset, seed: int, tune: int = 500, draws: int = 1000, **_: Any) -> Row:
    """Run one nutpie chain of PyMC's marginal GP, with horseshoe shrinkage on ν = 1/ℓ².

    Compilation is not timed. No variable is excluded, so the true variables' scales are monitored.
    """
    import nutpie
    import pymc as pm

    (X, X_test), (y_mean, y_sd) = _standardize_inputs(data), _compute_outcome_scaling(data)
    y, p = (data.y - y_mean) / y_sd, X.shape[1]
    with pm.Model() as model:
        nu = pm.Deterministic("nu", pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("u", 1, shape=p))
        kernel = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.ExpQuad(p, ls_inv=nu**0.5)
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X, y, pm.HalfNormal("sigma", 1))
    compiled = nutpie.compile_pymc_model(model)
    settings = {"tune": tune, "draws": draws, "chains": 1, "seed": seed, "progress_bar": False}
    idata, cost = time_call(lambda: nutpie.sample(compiled, **settings))
    nu, eta, sigma = (idata["posterior"][name].to_numpy() for name in ("nu", "eta", "sigma"))

    def compute_conditional_mean(draw: int) -> np.ndarray:
        K = RBF(nu[0, draw] ** -0.5)
        ridge = (sigma[0, draw] / eta[0, draw]) ** 2 * np.eye(len(y))
        return K(X_test, X) @ solve(K(X) + ridge, y, assume_a="pos")

    draw_indices = np.linspace(0, draws - 1, min(draws, 100), dtype=int)
    mean = np.mean([compute_conditional_mean(index) for index in draw_indices], axis=0)
    monitored = np.broadcast_to(data.X.columns.isin(data.true_variables), nu.shape)
    return (
        cost
        | {"total_draws": draws}
        | compute_diagnostics(nu, monitored, sigma)
        | compute_test_error(data, y_mean + y_sd * mean)
    )


def fit_ard_gp(data: Dataset, seed: int, **_: Any) -> Row:
    """Fit scikit-learn's GP with one length scale per variable, on at most MAX_ARD_GP_ROWS rows."""
    X, X_test = _standardize_inputs(data)
    rows = np.random.default_rng(seed).permutation(len(X))[:MAX_ARD_GP_ROWS]
    kernel = ConstantKernel() * RBF(np.full(X.shape[1], np.sqrt(X.shape[1])))
    if data.family == "probit":
        gp = GaussianProcessClassifier(kernel)
    else:
        gp = GaussianProcessRegressor(kernel + WhiteKernel(0.1), normalize_y=True)
    # An inactive variable's length scale reaches its bound, which raises a warning.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        cost = time_call(lambda: gp.fit(X[rows], data.y[rows]))[1]
    mean = gp.predict_proba(X_test)[:, 1] if data.family == "probit" else gp.predict(X_test)
    return cost | compute_test_error(data, mean)


def fit_svm(data: Dataset, seed: int, **_: Any) -> Row:
    """Fit an RBF support vector machine on unscaled inputs, tuned by five-fold cross-validation."""
    X = data.X.to_numpy()
    grid = {"C": np.logspace(-1, 3, 5), "gamma": 2.0 ** np.arange(-4, 3) / X.var(axis=0).sum()}
    search, cost = time_call(lambda: GridSearchCV(SVC(random_state=seed), grid).fit(X, data.y))
    return cost | {"misclassified": 1 - search.score(data.X_test.to_numpy(), data.y_test)}


def fit_gpboost(data: Dataset, seed: int, **_: Any) -> Row:
    """Fit gpboost's ARD Matérn 5/2 GP, with a Vecchia approximation on large data."""
    import gpboost

    (X, X_test), (y_mean, y_sd) = _standardize_inputs(data), _compute_outcome_scaling(data)

    def fit_model() -> Any:
        model = gpboost.GPModel(
            gp_coords=X,
            cov_function="matern_ard",
            cov_fct_shape=2.5,
            gp_approx="none" if len(X) <= MAX_EXACT_GPBOOST_ROWS else "vecchia",
            num_neighbors=30,
            num_parallel_threads=1,
            seed=seed,
        )
        model.fit(y=(data.y - y_mean) / y_sd, X=np.ones((len(X), 1)))
        return model

    model, cost = time_call(fit_model)
    mean = model.predict(gp_coords_pred=X_test, X_pred=np.ones((len(X_test), 1)))["mu"]
    return cost | compute_test_error(data, y_mean + y_sd * mean)


def fit_stochtree(data: Dataset, seed: int, draws: int = 500, **_: Any) -> Row:
    """Run one chain of stochtree's BART, after ten grow-from-root iterations."""
    import stochtree

    (X, X_test), model = _standardize_inputs(data), stochtree.BARTModel()
    y, parameters = data.y.astype(float), {"num_threads": 1, "random_seed": seed}
    cost = time_call(
        lambda: model.sample(X, y, num_gfr=10, num_mcmc=draws, general_params=parameters)
    )[1]
    mean = model.predict(X_test, type="mean", terms="y_hat")
    return cost | {"total_draws": draws} | compute_test_error(data, mean)


def predict_label_spreading(data: Dataset) -> np.ndarray:
    """Label the test rows with scikit-learn's `LabelSpreading` on a seven-neighbor graph."""
    X = pd.concat([data.X, data.X_test]).to_numpy()
    labels = np.concatenate([data.y, np.full(len(data.X_test), -1)])
    spreading = LabelSpreading("knn", n_neighbors=7, alpha=0.9, max_iter=1000)
    return spreading.fit(X, labels).transduction_[len(data.y) :]
