"""`bkm.atoms` reports warped variables in their own units."""

import numpy as np
from numpy.testing import assert_allclose

import bkm
from benchmarks.reference import ReferenceModel, select_draws
from benchmarks.reference.additive import warp_columns
from benchmarks.reference.algebra import standardize_columns
from tests.reference.cases import NORMAL, ONE_CHAIN, STICKS, make_skewed_data
from tests.reference.monte_carlo import get_draws


def test_locations_and_widths_invert_the_warp():
    X, y = make_skewed_data(NORMAL, 15)
    prior = bkm.DirichletProcess(data_atoms=True, **STICKS)
    reference = ReferenceModel(X, NORMAL, prior, bkm.SpikeSlab(always=["x1"]), warp=True)
    fit = bkm.sample(reference.build_pymc_model(y), 4, tune=4, random_seed=1, **ONE_CHAIN)
    table = bkm.atoms(fit, variables=["x1"])
    assert table["draw"].nunique() == 4
    for index, atoms in table.groupby("draw"):
        draw = select_draws(get_draws(fit), [index])
        locations, step = atoms["location"].to_numpy(), 1e-4 * atoms["width"].to_numpy()
        values = np.r_[X[:, 0], locations, locations + step][:, None]
        u = warp_columns(standardize_columns(values, X[:, 0]), len(X), draw)[0, :, 0]
        at_rows, at_atoms, beside_atoms = np.split(u, [len(X), len(X) + len(atoms)])
        expected = np.r_[draw["atom_location"][0, :, 0], at_rows][atoms["atom"]]
        assert_allclose(at_atoms, expected, atol=1e-6)
        assert_allclose((beside_atoms - at_atoms) / 1e-4, (2 * draw["nu"][0, 0]) ** -0.5, rtol=0.01)
