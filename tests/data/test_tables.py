import datetime
import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytensor
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from bkm.data import DataError, read_data
from bkm.storage import get_data_arrays

N = 60
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 3)).round(3), columns=list("abc")).assign(d=np.arange(N))
y = pd.Series(np.sin(X.a) + 0.3 * rng.normal(size=N))
race = np.resize(["b", "a", "c", "a"], N)


def real(table=X, outcome=y, **others):
    return read_data(table, outcome, kind="real", **others)


CONTAINERS = {
    "array": lambda t: t.to_numpy(),
    "object array": lambda t: t.to_numpy(dtype=object),
    "masked": lambda t: np.ma.array(t.to_numpy()),
    "records": lambda t: t.to_records(index=False),
    "lists": lambda t: t.to_numpy().tolist(),
    "list of dicts": lambda t: t.to_dict("records"),
    "dict of lists": lambda t: t.to_dict("list"),
    "dict of series": lambda t: t.to_dict("series"),
    "nullable": lambda t: t.convert_dtypes(),
    "arrow dtypes": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda t: t.astype(object),
    "decimals": lambda t: t.map(Decimal),
    "polars": lambda t: pl.from_pandas(t),
    "arrow": lambda t: pa.Table.from_pandas(t),
    "shared": lambda t: pytensor.shared(t.to_numpy()),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_data(name):
    convert = CONTAINERS[name]
    data = real(convert(X), convert(y.to_frame("y")))
    assert_array_equal(data.rows.values, X)
    assert_array_equal(data.y, y)
    assert_array_equal(data.schema.variables.scale, real().schema.variables.scale)
    assert_array_equal(data.schema.read(convert(X[:1])).values, X[:1])


@pytest.mark.parametrize("vector", [X.a, X.a.to_numpy(), list(X.a), pl.Series("a", list(X.a))])
def test_a_vector_is_one_column(vector):
    assert_array_equal(real(vector).rows.values, X[["a"]])


def test_polars_needs_no_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from bkm.data import read_data
text = ["u", "v", "u", "v"]
X = pl.DataFrame({"a": [1, 2, 4, 3], "flag": [True, False, False, True], "text": text,
    "kind": pl.Series(text, dtype=pl.Categorical),
    "rank": pl.Series(text, dtype=pl.Enum(["v", "u"]))})
data = read_data(X, pl.Series([True, True, False, None]), kind="class", clusters=X["kind"])
assert data.schema.variables.levels == {"text": ["u", "v"], "kind": ["u", "v"], "rank": ["v", "u"]}
assert data.schema.classes == [False, True] and data.observed.sum() == 3
assert data.schema.outcome == "y" and not data.rows.labelled_index
assert read_data(X[["a"]], None, kind="none").rows.values.shape == (4, 1)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,5", "2,5"], "numbers read as text.*'1,5'"),
        (["0.2", "<LOD", "<LOD"], "numbers read as text.*'<LOD'"),
        ([0.2, "<LOD"], "numbers read as text.*'<LOD'"),
        (["1", " 3 "], "numbers read as text.*' 3 '"),
        (["0", "1", "?"], r"numbers read as text.*'\?'"),
        (["5%", "10%"], "numbers read as text.*'5%'"),
        ([f"{k} kg" for k in range(12)], "numbers read as text.*'0 kg'"),
        ([f"id{k}" for k in range(N)], "identifier.*'id0'"),
        (pd.date_range("2020-01-01", periods=N), "dates.*2020-01-01"),
        (pd.to_timedelta(range(N), unit="D"), "dates"),
        ([datetime.date(2020, 1, 2)], "dates.*2020-01-02"),
        (["01.02.2024", "02.02.2024"], "dates.*'01.02.2024'"),
        (["3 Jan 2020", "4 Feb 2020"], "dates.*'3 Jan 2020'"),
        (["Male", "male", "female"], "'Male', 'male'"),
        (["u", "u ", "v"], "'u', 'u '"),
        (["u", "u.", "v"], "'u', 'u.'"),
        (["\u00e9", "e\u0301"], "one spelling"),
        (["u", "v", " "], "blank"),
        (["u", "v", None], r"\(20 missing\)"),
        ([1.0, np.nan, np.inf], r"\(20 missing\).*\(20 infinite\).*Impute"),
        ([1j, 2], "complex"),
        ([[1], [2, 3]], "one value in each cell"),
    ],
)
def test_bad_columns_are_named(cells, message):
    column = (list(cells) * N)[:N]
    with pytest.raises(DataError, match=f"'bad'.*{message}"):
        real(X.assign(bad=column))


@pytest.mark.parametrize(
    "cells",
    [["<30", "30-50", ">50"], ["10 mg", "20 mg"], ["Jan", "May"], ["None", "Some"], ["T1", "T2"]],
)
def test_ordinary_levels_pass(cells):
    levels = real(X.assign(k=np.resize(cells, N))).schema.variables.levels
    assert levels == {"k": sorted(cells)}


@pytest.mark.parametrize("cells", [["1", "2"], [10, 20], ["2020-01-01", "NA"]])
def test_a_declared_categorical_is_taken_at_its_word(cells):
    table = X.assign(k=np.resize(cells, N))
    encoder = real(table.astype({"k": "category"})).schema.variables
    assert encoder.levels == {"k": cells}
    assert encoder.read(table[1:2])[0, -1] == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.set_axis(list("abca"), axis=1), "duplicate column names: 'a'"),
        (pd.read_csv(io.StringIO(X.to_csv())), "'Unnamed: 0'"),
        (pd.read_csv(io.StringIO(X.to_csv(sep=";", index=False))), "separator"),
        (pd.read_csv(io.StringIO(X[["a", "b"]].to_csv(sep="\t", index=False))), "separator"),
        (X.convert_dtypes().mask(X == 7), r"1 of 60 rows, first in row 7: 'd' \(1 missing\)"),
        (pl.DataFrame({"k": [None, *range(59)]}), r"'k' \(1 missing\)"),
        (np.ma.masked_equal(X.to_numpy(), 7), r"'x4' \(1 missing\)"),
        (sparse.csr_array(X.to_numpy()), "sparse"),
        (np.ones((N, 2, 2)), "3 dimensions"),
        ("data.csv", "not a table"),
        (pl.from_pandas(X).lazy(), "LazyFrame"),
        (X[[]], "0 columns"),
        (X[:59], "y has 60 rows, but X has 59"),
        (X.set_axis(X.index + 1), "indexes of X and y differ.*60"),
        (X.set_axis(X.index // 2), "repeated labels"),
        (X.set_axis(pd.MultiIndex.from_product([range(2), range(30)])), "indexes"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(DataError, match=message):
        real(table)


def test_shuffled_indexes_are_aligned_to_x():
    others = {"covariates": X.b**2, "clusters": pd.Series(race), "offset": X.c}
    shuffled = {k: v.sample(frac=1, random_state=len(k)) for k, v in others.items()}
    data = real(X, y[::-1], **shuffled)
    for key, array in get_data_arrays(real(**others)).items():
        assert_array_equal(get_data_arrays(data)[key], array)
    assert_array_equal(data.schema.read(X, **shuffled).covariates, data.rows.covariates)
    with pytest.raises(DataError, match="indexes of y and covariates differ"):
        real(X.to_numpy(), **shuffled)
