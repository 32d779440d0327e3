"""Small models and data sets whose priors do not depend on y."""

import numpy as np

import bkm
from benchmarks.reference import ReferenceModel
from benchmarks.reference.model import SWITCHES
from bkm.data import read_data
from bkm.model import CollapsedModel
from bkm.specification import Specification

ONE_CHAIN = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
UNITS = {"scale": 1.0, "coefficient_sd": 0.7}
NORMAL = bkm.Normal(centre=0.2, **UNITS)
PROBIT = bkm.Probit(centre=0.0, **UNITS)
MIXTURE = bkm.NormalMixture(centre=0.2, heavy_tails=True, uneven=True, **UNITS)
POISSON = bkm.Poisson(centre=0.5, overdispersed=False, **UNITS)
OVERDISPERSED = bkm.Poisson(centre=0.5, **UNITS)
NEGATIVE_BINOMIAL = bkm.NegativeBinomial(centre=0.5, **UNITS)
STICKS = {"truncation": 4, "alpha_prior": (4.0, 2.0)}
LEVY = bkm.Levy(kernels=3, max_kernels=8)
KERNELS = [bkm.RBF(), bkm.Linear(), bkm.Polynomial(3), *map(bkm.Matern, (0.5, 1.5, 2.5))]


def build_collapsed_model(reference, y, specification_type=Specification):
    """The engine's model for a `ReferenceModel` and its outcomes."""
    tables = {name: getattr(reference, name) for name in ("covariates", "clusters", "unlabelled")}
    data = read_data(reference.X, y, kind=reference.family.kind, **tables)
    components = reference.kernel, reference.prior, reference.scales, reference.family
    options = {name: getattr(reference, name) for name in (*SWITCHES, "graph")}
    return CollapsedModel(specification_type(*components, **options), data)


def make_small_data(family, n, p=2, correlation=0.0):
    """The first column has a moderate effect, and the last is correlated with it."""
    rng = np.random.default_rng(5)
    X = rng.standard_normal((n, p))
    X[:, -1] = correlation * X[:, 0] + np.sqrt(1 - correlation**2) * X[:, -1]
    signal, noise = np.sin(1.5 * X[:, 0]), rng.standard_normal(n)
    if family.kind == "count":
        return X, rng.poisson(np.exp(0.5 + signal)).astype(float)
    return X, (signal + 0.6 * noise > 0) * 1.0 if family.kind == "class" else 0.6 * (signal + noise)


def make_linear_terms(n):
    """The `covariates` and `clusters` of n rows."""
    covariates = np.random.default_rng(2).normal(1, 2, (n, 2))
    return {"covariates": covariates, "clusters": np.arange(n) % 4}


def make_interaction_data(n):
    """X (n, 2), y with noise sd 0.3, and a covariate whose coefficient is 1."""
    rng = np.random.default_rng(0)
    X, age = rng.uniform(-1, 1, (n, 2)), rng.standard_normal(n)
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + age + 0.3 * rng.standard_normal(n), age


def make_skewed_data(family, n, p=2):
    """`make_small_data` with a log-normal first column, which is warped even at 12 rows."""
    X, y = make_small_data(family, n, p)
    X[:, 0] = np.exp(3 * X[:, 0])
    return X, y


def build_default_reference(family, n, p=2, **options):
    """A `ReferenceModel` with a warp, main effects and two curved covariates, and its outcomes."""
    X, y = make_skewed_data(family, n, p)
    covariates = make_linear_terms(n)["covariates"]
    covariates[:, 1] = np.exp(covariates[:, 1])
    defaults = {"covariates": covariates, "scales": bkm.SpikeSlab(slab_scale=0.3)}
    return ReferenceModel(X, family, **defaults | dict.fromkeys(SWITCHES, True) | options), y


def make_unlabelled_rows(p):
    return np.random.default_rng(3).standard_normal((30, p))


def build_skewed_noise(n):
    """Values of `MIXTURE`'s parameters with every departure on, and an outlier in the first row."""
    return {
        "sigma": 0.5,
        "tail_spread": 0.5,
        "noise_skew": 1.5,
        "noise_component": np.r_[13, 3 + np.arange(1, n) % 7],
        "noise_feature": np.array([1, 0, 4]),
        "noise_slope": np.array([0.4, 0.9, -0.3]),
    }
