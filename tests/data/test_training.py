import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bkm.data import DataError, read_data
from bkm.storage import get_data_arrays

N = 60
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("abcd"))
y = pd.Series(np.sin(X.a) + 0.3 * rng.normal(size=N), name="response")
race = np.resize(["b", "a", "c", "a"], N)
Z = pd.DataFrame({"age": rng.normal(50, 10, N), "site": np.resize(["n", "s", "w"], N)})
clusters = np.resize(list("pqrst"), N)


def encoded(data):
    return data.schema.variables.standardise(data.rows.values)


def real(table=X, outcome=y, **others):
    return read_data(table, outcome, kind="real", **others)


def test_a_categorical_counts_like_one_numeric_variable():
    data = real(X.assign(race=race, flag=X.a > 0))
    encoder, matrix = data.schema.variables, encoded(data)
    assert encoder.columns == [*"abcd", "race[a]", "race[b]", "race[c]", "flag"]
    assert_allclose(matrix.mean(axis=0), 0, atol=1e-14)
    assert_allclose(np.bincount(encoder.owner, matrix.var(axis=0)), 1)
    assert len(set(encoder.scale[4:7])) == 1
    assert encoder.build_frame(data.rows.values).race.tolist() == race.tolist()
    assert data.schema.outcome == "response"


def test_covariates_drop_the_first_level():
    site = pd.Categorical(Z.site, categories=["unused", "w", "n", "s"])
    data = real(covariates=Z.assign(site=site))
    assert data.schema.covariates.columns == ["age", "site[n]", "site[s]"]
    assert_allclose(data.schema.covariates.standardise(data.rows.covariates).std(axis=0), 1)


@pytest.mark.parametrize(("unit", "shift"), [(1, 1e9), (1e-12, 0), (1e-200, 0), (1e200, 0)])
def test_units_do_not_matter(unit, shift):
    assert_allclose(encoded(real(X * unit + shift, y * unit + shift)), encoded(real()), atol=1e-6)


def test_constant_columns_are_zero_for_new_rows_too():
    table = X.assign(zero=0, rounded=np.resize([0.3, 0.1 + 0.2], N), text="same")
    encoder = real(table).schema.variables
    assert encoder.constant.tolist() == [False] * 4 + [True] * 3
    assert not encoder.standardise(encoder.read(table.assign(zero=5, rounded=1)))[:, 4:].any()


def test_rows_to_predict_change_nothing():
    table, labels = X.assign(race=race), np.where(X.index < 50, clusters, "new")
    table.loc[50:, "a"] = 1e3
    full = real(table, y.where(X.index < 50), covariates=Z, clusters=labels)
    part = real(table[:50], y[:50], covariates=Z[:50], clusters=labels[:50])
    assert full.schema.to_dict() == part.schema.to_dict()
    assert full.observed.sum() == 50
    assert set(full.rows.clusters[50:, 0]) == {5}
    with pytest.raises(DataError, match=r"'race'.*'new'"):
        real(X.assign(race=labels), y.where(X.index < 50))


def test_unlabelled_rows_share_the_scaling_and_the_levels():
    table = X.assign(race=np.where(X.index < 50, race, "z"))
    data = real(table[:40], y[:40], unlabelled=table[40:].iloc[:, ::-1])
    assert data.unlabelled.shape == (20, 5)
    assert data.schema.variables.to_dict() == real(table).schema.variables.to_dict()


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (Z.assign(months=12 * Z.age + 3), "'months' is aliased.* of 'age',"),
        (pd.get_dummies(Z), "'site_w' is aliased.* of 'site_n', 'site_s',"),
        (Z.assign(none=0), "'none' are constant"),
        (Z.assign(site="n"), "'site' are constant"),
        (rng.normal(size=(N, N)), "60 columns.*60 observed rows"),
        (Z.assign(copy=y), "covariates column 'copy' is the outcome"),
        (Z.assign(age=Z.age.where(Z.index > 1)), r"covariates.*'age' \(2 missing\)"),
    ],
)
def test_bad_covariates_are_named(covariates, message):
    with pytest.raises(DataError, match=message):
        real(covariates=covariates)


def test_nearly_collinear_covariates_pass():
    shares = (100 * np.random.default_rng(1).dirichlet(np.ones(5), N)).round(1)
    assert real(covariates=shares).schema.covariates.names == ["c1", "c2", "c3", "c4", "c5"]


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [1, 2], [-1, 1], [0.5, 1.5]])
@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_class_labels(classes, gap):
    codes = (y > 0).astype(int).tolist()
    data = read_data(X, [gap] + [classes[code] for code in codes[1:]], kind="class")
    assert json.dumps(data.schema.classes) == json.dumps(classes)
    assert_array_equal(data.y, [np.nan, *codes[1:]])


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("real", [2.5], "constant"),
        ("real", [1, 2, np.inf], "20 infinite"),
        ("real", ["1.5", "<LOD"], "'<LOD'"),
        ("real", [1, 2] + [np.nan] * 58, "observed in 2 rows"),
        ("real", X.b, "'b' is the outcome"),
        ("count", [1, 2.5], "counts.*2.5"),
        ("count", [1, -2], "counts.*-2"),
        ("class", ["a"], "one class, 'a'"),
        ("class", y, "continuous"),
        ("class", ["yes", "no", "Yes "], "'Yes ', 'yes'"),
        ("class", ["yes", "no", ""], "blank"),
        ("class", ["yes", "no", "?"], r"'\?'"),
        ("class", race, "'race' is the outcome"),
    ],
)
def test_bad_outcomes(kind, values, message):
    with pytest.raises(DataError, match=message):
        read_data(X.assign(race=race), np.resize(values, N), kind=kind)


def test_inputs_are_copied():
    inputs = [X.to_numpy(copy=True), y.to_numpy(copy=True), np.arange(60.0), np.ones(N)]
    data = real(inputs[0], inputs[1], covariates=inputs[2], offset=inputs[3])
    assert not any(
        np.shares_memory(a, b) for a in inputs for b in [data.y, *get_data_arrays(data).values()]
    )
