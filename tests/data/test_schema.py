import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bkm.data import DataError, read_data

rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(12, 3)), columns=["a", "b", "age"], index=range(100, 112))
table = table.assign(race=list("uvw") * 4, name=list("ABCDEFGHIJKL"))
X, y = table[["a", "b", "race"]], rng.normal(size=12)
bare = read_data(X, y, kind="real")
full = read_data(X, y, kind="real", covariates=table[["age"]], clusters=[7, 3] * 6, offset=y**2)


def test_new_rows_are_matched_by_name_and_covariates_found_in_x():
    rows = full.schema.read(table.iloc[:, ::-1], offset=y**2)
    assert_array_equal(rows.values, full.rows.values)
    assert_array_equal(rows.covariates, full.rows.covariates)
    assert rows.index.equals(table.index) and rows.labelled_index and not rows.clusters.size


@pytest.mark.parametrize("row", [table.iloc[1], table.iloc[1].to_dict(), list(X.iloc[1])])
def test_one_row(row):
    assert_array_equal(bare.schema.read(row).values, bare.rows.values[1:2])


def test_a_vector_is_many_rows_of_a_single_variable():
    schema = read_data(X.a, y, kind="real").schema
    assert schema.read(np.zeros(5)).values.shape == (5, 1)


def test_new_clusters_get_new_codes():
    rows = full.schema.read(table[:5], clusters=[9, 7.0, 8, 9, 3], offset=np.zeros(5))
    assert list(full.schema.clusters.values()) == [[3, 7]]
    assert rows.clusters[:, 0].tolist() == [2, 1, 3, 2, 0]
    part = rows.take([4, 0])
    assert (len(part), part.clusters[:, 0].tolist(), part.index.tolist()) == (2, [0, 2], [104, 100])


@pytest.mark.parametrize(
    ("data", "new", "others", "message"),
    [
        (bare, X[["b"]], {}, "lacks the columns 'a', 'race'"),
        (bare, X.assign(race="z"), {}, "'race'.*'z'.*'u', 'v', 'w'"),
        (bare, X.assign(a="low"), {}, "'a' must be numeric.*'low'"),
        (bare, np.zeros((4, 2)), {}, "2 columns; the fit has 3"),
        (bare, np.zeros(4), {}, "vector of 4 values"),
        (bare, X, {"covariates": table[["age"]]}, "without covariates"),
        (bare, X, {"clusters": y}, "without clusters"),
        (bare, X, {"offset": y}, "without offset"),
        (full, table, {}, "Pass offset="),
        (full, X, {"offset": y}, "lacks 'age'. Pass covariates="),
        (full, table, {"offset": y * np.nan}, r"offset.*12 missing"),
        (full, table, {"offset": y, "clusters": [None, 3] * 6}, "6 missing labels"),
        (full, table, {"offset": y, "clusters": ["7"] * 12}, "7, '7'"),
        (full, table, {"offset": y, "clusters": X}, "one column"),
    ],
)
def test_bad_new_rows(data, new, others, message):
    with pytest.raises(DataError, match=message):
        data.schema.read(new, **others)
