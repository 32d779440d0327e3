"""Training data survive encoding, and row labels keep their type from X to `predict`."""

import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bkm
from bkm.data import read_data
from bkm.sampling.trace import assemble_fit
from bkm.storage import get_data_arrays
from bkm.storage.data import decode_data, encode_data

ROW_COUNT = 6
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
y = rng.normal(size=ROW_COUNT)
KINSHIP = np.cov(rng.normal(size=(ROW_COUNT, 20)))
HOURS = pd.date_range("2020-10-24 23:00", periods=ROW_COUNT, freq="h", name="time")
INDEXES = {
    "range": pd.RangeIndex(20, 2, -3, name="id"),
    "float": pd.Index([1001.0, 0.1, np.nan, np.inf, -2.0, 1e300]),
    "float32": pd.Index(np.arange(ROW_COUNT, dtype="float32") / 10),
    "uint64": pd.Index(np.arange(ROW_COUNT, dtype="uint64") + 2**63),
    "huge_integer": pd.Index([10**30 + k for k in range(ROW_COUNT)]),
    "string": pd.Index(["007", "7", "é/名", "", "nan", None]),
    "datetime": HOURS.as_unit("s"),
    "timezone": HOURS.tz_localize("UTC").tz_convert("Europe/London"),
    "dateutil": HOURS.tz_localize("dateutil/Asia/Tokyo"),
    "offset_with_nat": HOURS[1:].tz_localize("+05:30").insert(0, pd.NaT),
    "period": pd.period_range("2020Q1", periods=ROW_COUNT, freq="Q-MAR"),
    "timedelta": pd.to_timedelta([1, 2, 4, 8, 9, None], "h"),
    "interval": pd.interval_range(0.0, 3.0, ROW_COUNT, closed="left"),
    "categorical": pd.CategoricalIndex([*"fedcba"], [*"zfedcba"], ordered=True),
    "multi": pd.MultiIndex.from_arrays([[*"uv", None] * 2, HOURS], names=["arm", 3]),
    "nullable": pd.Index([5, 4, pd.NA, 2, 1, 2**60], dtype="Int64"),
    "nullable_string": pd.Index([*"abcde", pd.NA], dtype="string"),
    "arrow": pd.Index([5, 4, None, 2, 1, 0], dtype="int64[pyarrow]"),
    "bool": pd.Index([True, False] * 3),
    "mixed": pd.Index([1, "1", 2.5, ("a", 1), None, HOURS[0]], tupleize_cols=False),
    "objects": pd.Index(
        [datetime.date(2020, 1, 2), datetime.time(3), Decimal("1.10"), UUID(int=5), b"\xff", 1j]
    ),
    "duplicates": pd.Index([*"aabbbc"]),
}


def build_fit(table, matrix):
    """A fit with one fixed draw, which needs no sampling."""
    model = bkm.regression(table, y, kernel=bkm.Precomputed(matrix), family="normal")
    draw = {"amplitude": 1.0, "sigma": 0.5, "intercept": 0.0}
    return assemble_fit(model, {"posterior": {name: np.array([[x]]) for name, x in draw.items()}})


@pytest.fixture(scope="module")
def expected():
    return bkm.predict(build_fit(X, KINSHIP))


@pytest.mark.parametrize("kind", INDEXES)
def test_row_labels_survive_matching_saving_and_prediction(kind, expected, tmp_path):
    index = INDEXES[kind]
    table, matrix = X.set_axis(index), pd.DataFrame(KINSHIP, index, index)
    if index.is_unique:
        matrix = matrix.iloc[::-1, [2, 0, 1, 5, 4, 3]]
    build_fit(table, matrix).to_netcdf(tmp_path / "fit.nc")
    fit = bkm.load(tmp_path / "fit.nc")
    prediction = bkm.predict(fit)
    pd.testing.assert_index_equal(prediction.index, index, exact=True)
    assert_allclose(prediction, expected, atol=1e-8)
    assert_allclose(bkm.predict(fit, table.iloc[:1:-1]), expected.iloc[:1:-1], atol=1e-8)
    assert bkm.predict_draws(fit).sizes["row"] == ROW_COUNT


@pytest.mark.filterwarnings("ignore:.*(Zarr|zarr)")
@pytest.mark.parametrize("kind", ["string", "timezone", "multi"])
def test_a_zarr_store_loads(kind, expected, tmp_path):
    pytest.importorskip("zarr")
    index = INDEXES[kind]
    build_fit(X.set_axis(index), pd.DataFrame(KINSHIP, index, index)).to_zarr(tmp_path / "fit")
    pd.testing.assert_frame_equal(bkm.predict(bkm.load(tmp_path / "fit")), expected.set_axis(index))


def test_the_header_and_the_html_repr_stay_small():
    index = pd.Index([f"individual {k}" for k in range(600)])
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 2)), index)
    kernel = bkm.Precomputed(table @ table.T)
    fit = assemble_fit(bkm.regression(table, table.sum(axis=1), kernel=kernel, clusters=index), {})
    assert len(fit["constant_data"]["specification"].item()) < 2000
    assert len(fit._repr_html_()) < 100_000
    assert np.shares_memory(fit["constant_data"]["kernel_matrix_0"].values, kernel.matrix)


def test_encoding_keeps_every_array():
    table = X.assign(race=[*"uv"] * 3, band=pd.cut(X.b, 2))
    others = {"covariates": y**2, "clusters": [*"abc"] * 2, "offset": X.a, "unlabelled": table}
    data = read_data(table, np.r_[np.nan, y[1:]], kind="real", **others)
    decoded = decode_data(encode_data(data))
    assert_array_equal(decoded.y, data.y)
    assert len(get_data_arrays(data)) == 7
    for name, array in encode_data(data).items():
        assert_array_equal(encode_data(decoded)[name], array, strict=True)
    variables = decoded.schema.variables
    assert_array_equal(variables.read(table), data.rows.values)
    assert_array_equal(
        variables.standardise(data.rows.values), data.schema.variables.standardise(data.rows.values)
    )


def test_data_without_an_outcome_are_decoded():
    data = decode_data(encode_data(read_data(X, None, kind="none")))
    assert list(get_data_arrays(data)) == ["X"]
    assert data.observed.all() and np.isnan(data.y).all()
    assert data.schema.covariates.standardise(data.rows.covariates).shape == (ROW_COUNT, 0)
