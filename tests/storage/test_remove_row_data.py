"""`bkm.remove_row_data` leaves no row's label or value in the saved bytes."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm

ROW_COUNT = 40
OPTIONS = {"tune": 4, "chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
rng = np.random.default_rng(0)
INDEX = pd.Index([f"SECRET patient {k}" for k in range(ROW_COUNT)])
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), INDEX, ["dose", "mg/L"])
X["site"] = ["SECRET north", "SECRET south"] * 20
y = np.sin(X["dose"]) + 0.3 * rng.normal(size=ROW_COUNT)
COVARIATES = pd.DataFrame(
    {
        "age": rng.normal(size=ROW_COUNT),
        "job": ["SECRET judge", "A", "nurse", "A"] + ["A", "nurse"] * 18,
    },
    INDEX,
)
CLUSTERS = [f"SECRET clinic {k % 4}" for k in range(ROW_COUNT)]
KINSHIP = pd.DataFrame(np.cov(rng.normal(size=(ROW_COUNT, 50))), INDEX, INDEX)
NUMBERS = X[["dose", "mg/L"]].join(COVARIATES["age"]).assign(y=y)
VALUES = np.r_[NUMBERS.values.ravel(), NUMBERS.mean(), NUMBERS.std(ddof=0), KINSHIP.values[0]]


def sample(model):
    return bkm.sample(model, 10, random_seed=1, discard_tuned_samples=False, **OPTIONS)


def sample_adjusted():
    kernel = bkm.RBF() + bkm.Precomputed(KINSHIP)
    options = {"covariates": COVARIATES, "clusters": CLUSTERS, "family": "student_t"}
    return sample(bkm.regression(X, y, kernel=kernel, **options))


def sample_pooled():
    return bkm.pool([sample(bkm.classification(X.assign(dose=X.dose * k), y > 0)) for k in (1, 2)])


def sample_term():
    with pm.Model() as model:
        pm.Normal("y", bkm.kernel_term("f", X), 0.3, observed=y)
    fit = sample(model)
    sample_dims, shape = ("chain", "draw"), (2, 10)
    fit["posterior"] = (
        fit["posterior"]
        .to_dataset()
        .assign(
            slope=(sample_dims, rng.normal(size=shape)),
            clinic_effect=((*sample_dims, "clinic"), rng.normal(size=(*shape, 4))),
            residual=((*sample_dims, "case"), y.values - fit["posterior"]["f"].values),
            first_outcomes=((*sample_dims, "first"), np.broadcast_to(y.values[:3], (*shape, 3))),
            clinic=CLUSTERS[:4],
        )
    )
    return fit


SAMPLERS = {
    "adjusted": sample_adjusted,
    "atoms": lambda: sample(bkm.regression(X, y, prior=bkm.DirichletProcess())),
    "pooled": sample_pooled,
    "term": sample_term,
}


@pytest.fixture(scope="module", params=SAMPLERS)
def fits(request, tmp_path_factory):
    """The original, the result after saving and loading, and the saved bytes of both."""
    directory, original = tmp_path_factory.mktemp("fits"), SAMPLERS[request.param]()
    original.attrs["note"] = original["posterior"].attrs["note"] = "SECRET"
    for variable in original["posterior"].variables.values():
        variable.attrs["note"] = "SECRET"
    original["notes"] = y.rename("y").rename_axis("patient").to_frame().to_xarray()
    bkm.remove_row_data(original).to_netcdf(directory / "shared.nc")
    original.to_netcdf(directory / "original.nc")
    contents = [(directory / name).read_bytes() for name in ("original.nc", "shared.nc")]
    return original, bkm.load(directory / "shared.nc"), contents


def count_leaks(content):
    patterns = [b"SECRET", *(value.tobytes() for value in VALUES)]
    patterns += [repr(float(value))[:12].encode() for value in VALUES]
    return sum(pattern in content for pattern in patterns)


def test_the_saved_bytes_hold_no_label_or_value(fits):
    _, shared, (original_bytes, shared_bytes) = fits
    assert count_leaks(original_bytes) > ROW_COUNT
    assert count_leaks(shared_bytes) == 0
    for node in shared.subtree:
        assert ROW_COUNT not in node.sizes.values()
        assert not {"atom", "column", "data_atom"} & set(node.dims)


def test_summaries_are_unchanged(fits):
    original, shared, _ = fits
    pd.testing.assert_frame_equal(bkm.inclusion(shared), bkm.inclusion(original))
    if "first_outcomes" not in original["posterior"]:
        expected, actual = bkm.convergence(original), bkm.convergence(shared)
        assert (actual.rhat, actual.ess) == pytest.approx((expected.rhat, expected.ess), rel=0.01)
    assert not bkm.convergence(shared).converged
    rows = set(az.summary(shared, kind="stats").index)
    assert {"nu[dose]", "f_nu[dose]"} & rows
    if "beta" in original["posterior"]:
        assert {"beta[age]", "beta[job[nurse]]", "beta[job[level 1]]", "cluster_sd"} <= rows
    if "slope" in original["posterior"]:
        assert {"slope", "clinic_effect[0]"} <= rows
    assert bkm.remove_row_data(shared).equals(shared)


def test_functions_that_need_rows_say_why_they_fail(fits):
    for function in (
        bkm.predict,
        bkm.predict_draws,
        bkm.overall_effect,
        bkm.variance_shares,
        bkm.overview,
        lambda fit: bkm.pool([fit]),
    ):
        with pytest.raises(bkm.FitError, match="remove_row_data"):
            function(fits[1])
