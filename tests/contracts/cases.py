"""The implementations that the contract suites run on. To test another, add a row."""

from dataclasses import dataclass
from functools import cache

import numpy as np

import bkm
from benchmarks.reference.model import SWITCHES
from bkm.adaptation.initialization import draw_dispersed_values
from bkm.data import read_data
from bkm.defaults import build_specification
from bkm.kernels.stationary import Stationary
from bkm.model import CollapsedModel
from bkm.solvers import CheapestSolver, DenseSolver, LowRankSolver
from tests.contracts import recipes
from tests.reference.cases import MIXTURE, build_skewed_noise, make_unlabelled_rows

ROW_COUNT, NEW_ROW_COUNT = 40, 5
TOLERANCE = 1e-8
"""A solver tolerance at which factors agree with full matrices to about six digits."""


@dataclass(frozen=True)
class Cauchy(Stationary):
    """K = 1 / (1 + s), with only the two methods that every kernel needs."""

    def profile(self, s):
        return -s / (1 + s)

    def slope(self, s):
        return -1 / (1 + s) ** 2


def build_precomputed(rank):
    root = np.random.default_rng(1).normal(size=(ROW_COUNT + NEW_ROW_COUNT, rank))
    return bkm.Precomputed(root @ root.T)


KERNELS = [
    bkm.RBF(),
    bkm.Matern(0.5),
    bkm.Matern(1.5),
    bkm.Matern(2.5),
    bkm.Linear(),
    bkm.Polynomial(3),
    Cauchy(),
    recipes.RationalQuadratic(0.7),
]
FAMILIES = [
    bkm.Normal(),
    bkm.StudentT(),
    bkm.NormalMixture(heavy_tails=True, uneven=False),
    bkm.Poisson(),
    bkm.Poisson(overdispersed=False),
    bkm.NegativeBinomial(),
    bkm.Probit(),
    bkm.OrderedProbit(classes=4, reference=1),
    bkm.Softmax(),
    bkm.ProportionalHazards((0.3, 1.0, 2.0)),
    recipes.GammaFamily(),
]
SOLVERS = [DenseSolver(), LowRankSolver(), CheapestSolver(), recipes.MemoryLimitedSolver(20_000)]
MODELS = {
    "rbf": {},
    "tall": {"row_count": 500, "nu": 0.01},  # CheapestSolver takes the low-rank path
    "matern": {"kernel": bkm.Matern(1.5)},
    "learned kernel": {"kernel": recipes.RationalQuadratic()},
    "sum": {"kernel": bkm.RBF() + bkm.Linear() + recipes.RationalQuadratic()},
    "shared scale": {"scales": bkm.Shared()},
    "no active variable": {"nu": 0.0},
    "capped rank": {"prior": bkm.GaussianProcess(max_rank=8)},
    "student_t": {"family": bkm.StudentT()},
    "clusters": {"has_clusters": True},
    "precomputed": {"kernel": build_precomputed(60)},
    "precomputed sum": {"kernel": build_precomputed(6) + bkm.RBF(), "has_clusters": True},
    "g-prior": {"prior": bkm.GPrior()},
    "gaussian measure": {"prior": bkm.GaussianMeasure()},
    "dirichlet process": {"prior": bkm.DirichletProcess()},
    "levy": {"prior": bkm.Levy()},
    "diffusion": {"prior": bkm.Diffusion()},
    "cosine series": {"prior": recipes.CosineSeries(), "has_clusters": True},
    "normal mixture": {"family": MIXTURE},
    "warp": {"switches": ["warp"]},
    "main effects": {"switches": ["main_effects"]},
    "dense linear": {"switches": ["dense_linear"]},
    "covariate curves": {"switches": ["curved_covariates"]},
    "graph": {"unlabelled": make_unlabelled_rows(3)},
    "default": {"switches": SWITCHES, "family": MIXTURE},
}
"""Arguments of `build_model`. Together they cover every prior and every term."""


def build_model(
    kernel=None,
    prior=None,
    scales=None,
    family=None,
    row_count=ROW_COUNT,
    nu=0.3,
    has_clusters=False,
    switches=(),
    unlabelled=None,
):
    """A model with a covariate and NEW_ROW_COUNT rows to predict, and values of its parameters."""
    rng, total_count = np.random.default_rng(0), row_count + NEW_ROW_COUNT
    X = rng.normal(size=(total_count, 3))
    y = np.sin(X[:, 0]) + 0.4 * rng.normal(size=total_count)
    y[row_count:] = np.nan
    # Of the new rows, two share a fitted cluster and two share an unseen one.
    clusters = np.r_[np.arange(row_count) % 6, 0, 0, 1, 7, 7] if has_clusters else None
    covariates = rng.normal(size=(total_count, 1))
    if "warp" in switches:
        X[:, 0] = np.exp(2 * X[:, 0])
    tables = {"covariates": covariates, "clusters": clusters, "unlabelled": unlabelled}
    data = read_data(X, y, kind="real", **tables)
    options = {name: name in switches for name in SWITCHES}
    specification = build_specification(
        data, family or bkm.Normal(), kernel, prior, scales, **options
    )
    model = CollapsedModel(specification, data)
    values = draw_dispersed_values(rng, model) | {"sigma": 0.4}
    if family is MIXTURE:
        values |= build_skewed_noise(row_count)
    if "amplitude_dense" in values:
        values["amplitude_dense"] = 0.7
    if "nu" in values:
        values["nu"] = nu * np.array([1.0, 0.0, 0.5])
    return model, values


@cache
def get_model(name):
    return build_model(**MODELS[name])
