"""The nodes of the PyMC model: their edges, their density and their draws."""

import re
from itertools import combinations_with_replacement

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bkm
from benchmarks.reference import ReferenceModel, select_draws
from bkm.kernel_coefficients import draw_kernel_coefficients
from bkm.parameters import convert_to_recorded
from tests.reference.cases import LEVY, NORMAL, ONE_CHAIN, STICKS, make_small_data
from tests.reference.engine import ACCURATE_SOLVER
from tests.reference.monte_carlo import MAX_Z_SCORE

X, y = make_small_data(NORMAL, 8)
SLAB = {"nu": {"inclusion_rate", "slab_rate"}, "included": {"nu"}}
STUDENT_T = {"kernel_coefficient": {"coefficient_precision"}}
STICK_BREAKING = {"stick": {"alpha"}, "atom_weight": {"stick"}}
COMMON = {"nu", "amplitude", "intercept"}


def get_parents(model):
    parents = {}
    for parent, child in re.findall(r"(\w+) -> (\w+)", pm.model_to_graphviz(model).source):
        parents.setdefault(child, set()).add(parent)
    return parents


@pytest.mark.parametrize(
    ("prior", "hierarchy", "of_outcome"),
    [
        (bkm.GaussianProcess(), {}, set()),
        (bkm.GaussianMeasure(), {}, set()),
        (bkm.GPrior(), STUDENT_T, {"kernel_coefficient"}),
        (
            bkm.DirichletProcess(),
            STUDENT_T | STICK_BREAKING,
            {"kernel_coefficient", "atom_weight", "atom_location"},
        ),
        (
            bkm.Levy(),
            STUDENT_T,
            {"kernel_coefficient", "atom_count", "atom_location"}
            | {"atom_sharpness", "sharpness_spread"},
        ),
    ],
    ids=lambda x: type(x).__name__,
)
def test_graphs_have_the_edges_of_the_hierarchy(prior, hierarchy, of_outcome):
    regression = bkm.regression(X, y, kernel=bkm.RBF(), prior=prior, family="normal")
    expected = SLAB | hierarchy | {"y": COMMON | of_outcome | {"sigma", "X"}}
    assert get_parents(regression) == expected
    probit = bkm.classification(X, y > 0, kernel=bkm.RBF(), prior=prior)
    expected |= {"latent": COMMON | of_outcome | {"X_train"}, "y": {"latent", "X"}}
    assert get_parents(probit) == expected


def test_no_form_of_the_model_shows_saved_arrays():
    model = bkm.classification(X, y > 0, prior=bkm.DirichletProcess())
    assert "stick ~ Beta(1, alpha)" in model.str_repr()
    with pm.Model() as own:
        pm.Normal("y", bkm.kernel_term("f", X), observed=y)
    for each in model, model.copy(), own:
        forms = each.str_repr(), each._repr_latex_(), pm.model_to_graphviz(each).source
        assert not re.search("format|observed|outcome|fitted|schema|pivot|saved", "".join(forms))


@pytest.mark.parametrize("sample", [pm.sample, bkm.sample], ids=["pm", "bkm"])
def test_the_trace_has_sticks_and_their_weights(sample):
    with bkm.regression(X, y, prior=bkm.DirichletProcess(**STICKS), family="normal"):
        fit = sample(draws=5, tune=5, compile_kwargs={"mode": "FAST_COMPILE"}, **ONE_CHAIN)
    assert "fitted" not in fit["posterior"] and "acceptance_rate" in fit["sample_stats"]
    sticks, weights = (fit["posterior"][name].values[0] for name in ("stick", "atom_weight"))
    assert_allclose(weights.sum(axis=1), 1)
    assert_allclose(weights[:, 1], sticks[:, 1] * (1 - sticks[:, 0]))
    assert_allclose(weights[:, -1], fit["sample_stats"]["leftover"][0], atol=1e-12)


def fit_quadratic(function, size):
    """The gradient and negated Hessian at 0 of a quadratic, from its values."""
    unit, at_zero = np.eye(size), function(np.zeros(size))
    single, hessian = np.array([function(x) for x in unit]), np.empty((size, size))
    for i, j in combinations_with_replacement(range(size), 2):
        mixed = function(unit[i] + unit[j]) - single[i] - single[j] + at_zero
        hessian[i, j] = hessian[j, i] = mixed
    return single - at_zero - hessian.diagonal() / 2, -hessian


@pytest.mark.parametrize(
    "prior",
    [
        bkm.GPrior(),
        bkm.GPrior(banded=False),
        bkm.DirichletProcess(**STICKS),
        bkm.DirichletProcess(alpha=0.7, truncation=4),
        bkm.DirichletProcess(**STICKS, data_atoms=True),
        LEVY,
    ],
    ids=["g_prior", "unbanded", "dirichlet_process", "known_alpha", "data_atoms", "levy"],
)
def test_coefficients_integrate_to_the_reference_density_and_are_drawn_from_it(prior):
    reference = ReferenceModel(X, NORMAL, prior, bkm.SpikeSlab(always=["x1"], slab_scale=1.0))
    components = {name: getattr(reference, name) for name in ("kernel", "prior", "scales")}
    model = bkm.regression(X, y, family=NORMAL, solver=ACCURATE_SOLVER, **components)
    collapsed, rng = model["intercept"].tag.group.collapsed, np.random.default_rng(3)
    draws = reference.draw_hyperparameters(rng, 1)
    values = select_draws(draws, 0) | {"intercept": 0.4, "slab_rate": 1.0, "inclusion_rate": 0.5}
    recorded = convert_to_recorded(collapsed.parameters.values(), values)
    names = [x.name for x in model.value_vars if x.name != "kernel_coefficient"]
    point = {name: np.array(recorded[name], dtype=model[name].dtype) for name in names}
    logp = model.compile_logp([model["y"], model["kernel_coefficient"]], mode="FAST_COMPILE")

    size = len(model.coords["coefficient"])
    gradient, precision = fit_quadratic(lambda c: logp(point | {"kernel_coefficient": c}), size)
    mean = np.linalg.solve(precision, gradient)
    conditional = stats.multivariate_normal(mean, np.linalg.inv(precision))
    integral = logp(point | {"kernel_coefficient": mean}) - conditional.logpdf(mean)
    covariance = reference.compute_marginal_covariance(draws)[0] - reference.coefficient_sd**2
    assert integral == pytest.approx(
        stats.multivariate_normal.logpdf(y - 0.4, cov=covariance), abs=1e-4
    )

    count = 300
    drawn = [draw_kernel_coefficients(rng, collapsed, values) for _ in range(count)]
    scores = ([x["kernel_coefficient"] for x in drawn] - mean) @ np.linalg.cholesky(precision)
    assert np.abs(scores.mean(axis=0)).max() < MAX_Z_SCORE / np.sqrt(count)
    assert abs(scores.var() - 1) < MAX_Z_SCORE * np.sqrt(2 / scores.size)

    if "stick" in values:  # the sampler's Exp(1) density, with the Jacobian de/dv = α exp(e/α)
        alpha, sampled = values.get("alpha", prior.alpha), values["stick"]
        stick_logp = model.compile_logp([model["stick"]], mode="FAST_COMPILE")
        expected = np.sum(-sampled + np.log(alpha) + sampled / alpha)
        assert stick_logp(point | {"kernel_coefficient": mean}) == pytest.approx(expected)
