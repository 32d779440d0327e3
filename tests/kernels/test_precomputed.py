"""Reading a precomputed kernel's matrix, finding rows in it, and summing several."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bkm
from bkm.data import read_data

rng = np.random.default_rng(0)
X, markers, others = rng.normal(size=(3, 60, 4))
y = markers @ [2.0, -1.0, 0.0, 1.0] + 0.1 * rng.normal(size=60)
HIDDEN = np.where(np.arange(60) < 50, y, np.nan)


def test_two_precomputed_kernels_stay_apart():
    kernel = bkm.Precomputed(markers @ markers.T) + bkm.Precomputed(others @ others.T)
    fit = bkm.map_estimate(bkm.regression(X, HIDDEN, kernel=kernel))
    first, second = (fit["posterior"][f"amplitude_precomputed_{k}"].item() for k in (1, 2))
    assert first > 10 * second
    np.testing.assert_allclose(bkm.predict(fit)["mean"][50:], y[50:], atol=0.4)


def test_rows_of_x_are_found_by_their_values_and_unknown_rows_are_refused():
    fit = bkm.map_estimate(bkm.regression(X, HIDDEN, kernel=bkm.Precomputed(markers @ markers.T)))
    np.testing.assert_allclose(bkm.predict(fit, X[:49:-1]), bkm.predict(fit)[:49:-1])
    with pytest.raises(bkm.DataError, match="no row for"):
        bkm.predict(fit, X[:3] + 1)


def test_a_labelled_matrix_predicts_individuals_outside_x():
    names = [f"line {k}" for k in range(60)]
    kinship = pd.DataFrame(markers @ markers.T, names, names).iloc[::-1]
    table = pd.DataFrame(X, names)
    fit = bkm.map_estimate(bkm.regression(table[:50], y[:50], kernel=bkm.Precomputed(kinship)))
    np.testing.assert_allclose(bkm.predict(fit, table[50:])["mean"], y[50:], atol=0.4)


def test_selection_is_refused_where_no_kernel_has_scales():
    with pytest.raises(ValueError, match="no scales"):
        bkm.regression(X, y, kernel=bkm.Precomputed(np.eye(60)), scales=bkm.SpikeSlab())


def build_relationship_matrix(missing_rate=0.0):
    """VanRaden's matrix, each entry divided by the number of markers called in both samples."""
    rng = np.random.default_rng(1)
    is_called = rng.random((60, 400)) >= missing_rate
    genotypes = rng.binomial(2, 0.3, size=is_called.shape)
    standardised = is_called * (genotypes - genotypes.mean(axis=0)) / np.sqrt(0.42)
    return standardised[:, :40] @ standardised[:, :40].T / (1.0 * is_called @ is_called.T) * 10


KINSHIP = build_relationship_matrix()
IDS = pd.Index(np.arange(60)[::-1] + 1001)
IS_LOWER = np.tri(60, dtype=bool)
LABELLED = pd.DataFrame(KINSHIP, IDS, IDS)
FORMS = {
    "missing_calls": (build_relationship_matrix(0.01), 0.2),
    "rounded": (KINSHIP.round(2), 0.02),
    "float32": (KINSHIP.astype("float32"), 1e-5),
    "csv": (pd.read_csv(io.StringIO(LABELLED.iloc[:, ::-1].to_csv()), index_col=0), 1e-8),
    "zero_padded_columns": (LABELLED.rename(columns="{:06}".format).iloc[:, ::-1], 1e-8),
    "lower_with_zeros": (np.tril(KINSHIP), 1e-8),
    "upper_with_zeros": (np.triu(KINSHIP), 1e-8),
    "lower_with_nan": (LABELLED.where(IS_LOWER), 1e-8),
    "lower_nullable": (LABELLED.where(IS_LOWER).astype("Float64"), 1e-8),
    "sparse": (sparse.csr_array(KINSHIP), 1e-8),
}


@pytest.mark.parametrize("form", FORMS)
def test_relationship_matrices_are_accepted(form, monkeypatch):
    monkeypatch.setattr("bkm.kernels.matrix.BLOCK_SIZE", 16)
    matrix, tolerance = FORMS[form]
    kernel = bkm.Precomputed(matrix)
    root = kernel.compute_root()
    assert np.abs(root @ root.T - KINSHIP).mean() < tolerance / 4
    rows = read_data(pd.DataFrame(X, IDS), y, kind="real").rows
    np.testing.assert_array_equal(kernel.locate(rows, rows), np.arange(60))


def test_negative_eigenvalues_are_set_to_zero():
    matrix = build_relationship_matrix(0.2)
    eigenvalues, root = np.linalg.eigvalsh(matrix), bkm.Precomputed(matrix).compute_root()
    assert eigenvalues[0] < -1e-3 * eigenvalues[-1]
    np.testing.assert_allclose(np.linalg.eigvalsh(root @ root.T), eigenvalues.clip(0), atol=1e-8)


DISTANCES = np.linalg.norm(markers[:, None] - markers, axis=2)
NOISE = np.random.default_rng(2).normal(size=(60, 60))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (DISTANCES, "not distances"),
        (DISTANCES**2, "not distances"),
        (np.tril(DISTANCES), "not distances"),
        (DISTANCES + np.eye(60), "not distances"),
        (np.where(np.eye(60), 1, NOISE + NOISE.T), "not a covariance"),
        (KINSHIP[::-1], "not symmetric"),
        (np.where(np.eye(60), np.nan, KINSHIP), "missing"),
        (np.ones((60, 60)), "constant"),
        (np.zeros((60, 60)), "constant"),
        (LABELLED.rename(index="id{}".format).reset_index(), "index_col=0"),
    ],
)
def test_other_matrices_are_refused(matrix, message):
    with pytest.raises(bkm.DataError, match=message):
        bkm.regression(X, y, kernel=bkm.Precomputed(matrix))


def test_a_reset_index_is_refused_under_a_default_indexed_matrix():
    table, kernel = pd.DataFrame(X), bkm.Precomputed(pd.DataFrame(markers @ markers.T))
    fit = bkm.map_estimate(bkm.regression(table[5:50], y[5:50], kernel=kernel))
    np.testing.assert_allclose(bkm.predict(fit, table[50:])["mean"], y[50:], atol=0.4)
    np.testing.assert_allclose(bkm.predict(fit, table.astype("float32"))["mean"], y, atol=0.4)
    renumbered = table[50:].reset_index(drop=True)
    for rows in (renumbered, renumbered[7:], table[20:23].reset_index(drop=True)):
        with pytest.raises(bkm.DataError, match="reset_index"):
            bkm.predict(fit, rows)


def test_a_named_individual_is_predicted_at_other_values():
    table = pd.DataFrame(X, IDS)
    # Under the default family the noise, and so the prediction interval, may depend on X.
    model = bkm.regression(table, y, kernel=bkm.Precomputed(LABELLED), family="normal")
    fit = bkm.map_estimate(model)
    np.testing.assert_allclose(bkm.predict(fit, table + 1), bkm.predict(fit))
