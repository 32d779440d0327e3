"""Declared categories, value labels, rounding error and very few labelled rows."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bkm.data import DataError, Encoder, read_data

ROW_COUNT = 60
XPORT_ZERO = 16.0**-65
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
y = rng.normal(size=ROW_COUNT)

CONVERTERS = {
    "pandas": lambda values: values,
    "pandas unordered": lambda values: pd.Series(values.as_unordered()),
    "polars": lambda values: pl.Series(list(values), dtype=pl.Enum(list(values.categories))),
    "arrow array": pa.array,
    "arrow table": lambda values: pa.table({"y": pa.array(values)}),
    "arrow dtype": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
}


@pytest.mark.parametrize("container", CONVERTERS)
@pytest.mark.parametrize("classes", [["control", "case"], ["low", "mid", "high"]])
def test_declared_order_of_classes_wins(container, classes):
    codes = np.arange(ROW_COUNT)[::-1] % len(classes)
    labels = pd.Categorical(np.array(classes)[codes], ["unused", *classes], ordered=True)
    data = read_data(X, CONVERTERS[container](labels), kind="class")
    assert data.schema.classes == classes
    assert_array_equal(data.y, codes)


def test_order_of_first_appearance_is_not_a_declared_order():
    labels = pa.array(["yes", "no"] * 30).dictionary_encode()
    assert read_data(X, labels, kind="class").schema.classes == ["no", "yes"]


def test_ordered_levels_include_unlabelled_rows_and_are_saved():
    dose = pd.Categorical(["low", "high"] * 29 + ["mid"] * 2, ["low", "mid", "high"], ordered=True)
    table = X.assign(dose=dose)
    encoder = read_data(table[:50], y[:50], kind="real", unlabelled=table[50:]).schema.variables
    assert encoder.levels == {"dose": ["low", "mid", "high"]}
    assert Encoder.from_dict(encoder.to_dict()).ordered == ["dose"]


@pytest.mark.parametrize("role", ["X", "covariates", "real", "count", "class"])
def test_partial_value_labels_are_refused_by_name(role):
    buffer = io.BytesIO()
    ages = pd.DataFrame({"age": np.arange(ROW_COUNT) % 12 + 78})
    ages.to_stata(buffer, write_index=False, value_labels={"age": {89: "89 and above"}})
    age = pd.read_stata(io.BytesIO(buffer.getvalue()))["age"]
    arguments = {"X": X, "y": y, "kind": "real"}
    arguments |= {role: age} if role in ("X", "covariates") else {"y": age, "kind": role}
    with pytest.raises(DataError, match=r"'age'.*'89 and above'"):
        read_data(**arguments)


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["u", "u.", "u "], [1, 2, "3+"]])
def test_declared_categories_are_distinct_in_every_role(levels):
    column = pd.Series(pd.Categorical(levels * 20, levels), name="k")
    assert read_data(X, column, kind="class").schema.classes == levels
    data = read_data(X.assign(k=column), y, kind="real", covariates=column, clusters=column)
    undeclared = column.astype(object)
    rows = data.schema.read(X.assign(k=undeclared), clusters=undeclared)
    assert_array_equal(rows.values[:, -1], [0, 1, 2] * 20)
    assert_array_equal(rows.covariates[:, 0], [0, 1, 2] * 20)
    assert_array_equal(rows.clusters, data.rows.clusters)
    assert len(set(rows.clusters[:, 0])) == 3


def test_undeclared_cluster_spellings_are_refused():
    with pytest.raises(DataError, match="one spelling"):
        read_data(X, y, kind="real", clusters=["AA", "Aa"] * 30)
    schema = read_data(X, y, kind="real", clusters=["AA", "BB"] * 30).schema
    with pytest.raises(DataError, match="one spelling"):
        schema.read(X[:1], clusters=["aa"])


@pytest.mark.parametrize("zero", [XPORT_ZERO, 0.3 - 0.1 - 0.2, 1e-12])
def test_rounding_error_is_removed_from_counts_and_labels(zero):
    values, expected = np.resize([zero, 0, 1 - 1e-12, 2 + 4e-16], ROW_COUNT), [0, 0, 1, 2] * 15
    for kind in "count", "class":
        assert_array_equal(read_data(X, values, kind=kind).y, expected)
    data = read_data(X.assign(k=pd.Categorical(values)), y, kind="real", clusters=values)
    assert data.schema.clusters["clusters"] == data.schema.variables.levels["k"] == [0, 1, 2]
    rows = data.schema.read(X.assign(k=values), clusters=values)
    assert rows.clusters[:, 0].tolist() == rows.values[:, -1].tolist() == expected


def test_small_levels_are_not_rounded():
    doses = [0, 1e-12, 1e-9]
    data = read_data(X.assign(dose=pd.Categorical(doses * 20)), y, kind="real")
    assert data.schema.variables.levels == {"dose": doses}


def test_two_labels_suffice_beside_unlabelled_rows():
    table = X.assign(site=["u", "v"] * 30, flag=[0, 1] * 30)
    assert read_data(table[:2], [0, 1], kind="class", unlabelled=table[2:]).observed.sum() == 2
    with pytest.raises(DataError, match="at least 3 rows"):
        read_data(table[:2], [0, 1], kind="class")


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "string", "int64[pyarrow]", object])
@pytest.mark.parametrize("step", [1, -1])
def test_a_nullable_index_with_a_missing_label_aligns(dtype, step):
    index = pd.Index([pd.NA, *range(1, ROW_COUNT)], dtype=dtype)
    table, outcome = X.set_axis(index), pd.Series(y, index)[::step]
    data = read_data(table, outcome, kind="real", offset=outcome)
    assert_array_equal(data.y, y)
    assert_array_equal(data.schema.read(table, offset=outcome).offset, y)
    with pytest.raises(DataError, match="indexes of X and y differ"):
        read_data(table, pd.Series(y, range(100, 160)), kind="real")
    with pytest.raises(DataError, match="indexes of X and y differ"):
        read_data(X, outcome, kind="real")
