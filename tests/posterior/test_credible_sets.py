"""Credible sets against enumeration, on synthetic inclusion draws."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure

import bkm
from bkm.posterior.credible_sets import build_candidates, select_sets

OPTIONS = dict(chains=1, cores=1, progressbar=False, compute_convergence_checks=False)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=list("abcd"))


def simulate_indicators(rng, block_sizes, probabilities, draw_count=400):
    """Independent blocks, each with at most one included member per draw."""
    blocks = []
    for size, probability in zip(block_sizes, probabilities, strict=True):
        members = rng.choice(size, draw_count, p=rng.dirichlet(np.full(size, 2)))
        is_included = rng.random(draw_count) < probability
        blocks.append((members[:, None] == np.arange(size)) & is_included[:, None])
    return np.hstack(blocks)


def enumerate_disjoint_sets(indices):
    """Every collection of disjoint, non-empty subsets of `indices`."""
    if not indices:
        yield []
        return
    for sets in enumerate_disjoint_sets(indices[1:]):
        yield sets
        yield [indices[:1], *sets]
        for k in range(len(sets)):
            yield [*sets[:k], indices[:1] + sets[k], *sets[k + 1 :]]


def sample_with_indicators(rows, **scales):
    """A fit whose inclusion draws are `rows`, each a string of the included variables."""
    model = bkm.regression(X, np.sin(np.arange(20)), scales=bkm.SpikeSlab(**scales))
    fit = bkm.sample(model, len(rows), tune=2, random_seed=0, **OPTIONS)
    fit["posterior"]["included"].values[0] = [[name in row for name in X] for row in rows]
    return fit


@pytest.mark.parametrize("fdr", [0.02, 0.1, 0.25])
@pytest.mark.parametrize("seed", range(8))
def test_selection_matches_enumeration(seed, fdr):
    rng = np.random.default_rng(seed)
    included = simulate_indicators(rng, [3, 2, 1], rng.uniform(0.7, 1.1, 3))
    blocks = np.repeat([0, 1, 2], [3, 2, 1])

    def compute_objective(sets):
        p = np.array([included[:, indices].any(axis=1).mean() for indices in sets])
        is_feasible = (p >= 0.5).all() and np.sum(1 - p - fdr) <= 1e-9
        return np.sum(p / [len(indices) for indices in sets]) if is_feasible else -1

    # The reference allows every set within a block. A candidate can also span blocks, where the
    # indicators are negatively associated by chance.
    candidates = build_candidates(included, np.full(400, 1 / 400))
    expected = max(
        compute_objective(sets)
        for sets in enumerate_disjoint_sets(tuple(range(6)))
        if all(indices in candidates or np.ptp(blocks[list(indices)]) == 0 for indices in sets)
    )
    selected = select_sets(candidates, fdr)
    assert compute_objective(selected) == pytest.approx(expected)
    assert len(set().union(*selected)) == sum(map(len, selected))


def test_substitutes_are_found_among_10_000_variables():
    rng = np.random.default_rng(0)
    included = rng.random((400, 10_000)) < 0.002
    included[:, 5000:5012] = simulate_indicators(rng, [4, 8], [1, 1])
    selected = select_sets(build_candidates(included, np.full(400, 1 / 400)), 0.001)
    assert sorted(selected) == [tuple(range(5000, 5004)), tuple(range(5004, 5012))]


def test_forced_variables_are_omitted_and_rows_are_not_needed():
    fit = sample_with_indicators(["acd", "bcd"] * 4, always=["d"])
    for source in fit, bkm.remove_row_data(fit):
        table = bkm.find_credible_sets(source)
        assert table.to_dict("list") == {"variables": [("c",), ("a", "b")], "probability": [1, 1]}
    with pytest.raises(ValueError, match="fdr must be"):
        bkm.find_credible_sets(fit, fdr=10)


def test_pooled_members_count_equally():
    pooled = bkm.pool([sample_with_indicators(["a"] * 4), sample_with_indicators(["b", ""] * 6)])
    table = bkm.find_credible_sets(pooled, fdr=0.3)
    assert table.to_dict("list") == {"variables": [("a", "b")], "probability": [0.75]}
    empty = bkm.find_credible_sets(pooled)
    assert empty.empty and list(empty) == ["variables", "probability"]
    assert "No set" in bkm.plot_credible_sets(pooled, ax=Figure().subplots()).texts[0].get_text()


def test_kernel_terms_are_selected_by_name():
    with pm.Model() as model:
        f, g = bkm.kernel_term("f", X[["a", "b"]]), bkm.kernel_term("g", X, scales=bkm.Shared())
        pm.Normal("y", f + g, 0.3, observed=X["a"])
    fit = bkm.sample(model, 4, tune=2, random_seed=0, **OPTIONS)
    fit["posterior"]["f_included"].values[:] = [False, True]
    assert list(bkm.find_credible_sets(fit, term="f")["variables"]) == [("b",)]
    with pytest.raises(bkm.FitError, match="selects no variables"):
        bkm.find_credible_sets(fit, term="g")
