"""Disjoint sets of variables that each probably contain a signal, from the inclusion draws."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from xarray import DataTree

from bkm.arrays import Array
from bkm.posterior.draws import Draws, open_fit
from bkm.posterior.inclusion import NoSelectionError
from bkm.scales import SpikeSlab

MAX_SET_SIZE = 25
MIN_SET_PROBABILITY = 0.5
"""Without this bound, the error budget that certain sets leave would admit improbable ones."""
MAX_ODDS_RATIO = 0.5
"""A variable substitutes for a set if the odds ratio of their indicators is below this."""
MAX_GROUPED_VARIABLES = 500
"""Sets of two or more are built from this many variables, by descending inclusion probability."""
MAX_SOLVER_NODES = 2000
"""Bounds the branch and bound search reproducibly, which a timeout would not."""

type Candidates = dict[tuple[int, ...], float]
"""Each set's sorted variable indices, and the probability that at least one is included."""


def find_credible_sets(
    idata: DataTree, fdr: float = 0.1, *, term: str | None = None
) -> pd.DataFrame:
    """Disjoint sets of variables, as small as possible, that each probably contain a signal.

    With p_G the posterior probability that some variable of G is included, the sets maximise
    Σ p_G / |G| subject to mean(1 − p_G) ≤ `fdr`. This is the integer programme of BLiP (Spector
    and Janson), over the candidates of `build_candidates`. Variables in `always=` are left out.

    Parameters
    ----------
    fdr
        The largest expected proportion of sets that contain no signal, between 0 and 1.
    term
        The kernel term, if there are several.

    Returns
    -------
    DataFrame
        A row for each set, by descending `probability` p_G. `variables` is a tuple of names in
        the order of X. `attrs["expected_fdr"]` is mean(1 − p_G), or 0 if there is no set.
    """
    if not isinstance(fdr, Real) or not 0 < float(fdr) < 1:
        raise ValueError(f"fdr must be a number strictly between 0 and 1, not {fdr!r}.")
    fits = open_fit(idata, term)
    names, included, weights = _stack_indicators(fits)
    candidates = build_candidates(included, weights)
    selected = sorted(
        select_sets(candidates, float(fdr)), key=lambda s: (-candidates[s], len(s), s)
    )
    variables = [tuple(names[k] for k in indices) for indices in selected]
    probabilities = np.array([candidates[indices] for indices in selected], dtype=float)
    table = pd.DataFrame(
        {"variables": pd.Series(variables, dtype=object), "probability": probabilities}
    )
    table.attrs["expected_fdr"] = float(np.mean(1 - probabilities)) if selected else 0.0
    return table


def build_candidates(included: Array, weights: Array) -> Candidates:
    """Candidate sets, from indicators (draws, p) and draw weights (draws,) that sum to 1.

    Each variable starts a set, which repeatedly gains the substitute that raises its probability
    most. Correlated columns are substitutes: one tends to be included when the other is not.
    Every intermediate set of probability at least `MIN_SET_PROBABILITY` is a candidate.
    """
    pip = np.einsum("s,sp->p", weights, included)
    candidates: Candidates = {
        (k,): pip[k] for k in np.flatnonzero(pip.round(12) >= MIN_SET_PROBABILITY).tolist()
    }
    columns = np.flatnonzero((pip > 0) & ~included.all(axis=0))
    columns = columns[np.argsort(-pip[columns], kind="stable")[:MAX_GROUPED_VARIABLES]]
    indicators, pip = included[:, columns].T, pip[columns]
    weighted = (indicators * weights).T
    # By the union bound, every candidate has a member of at least this probability.
    members = np.flatnonzero(pip >= MIN_SET_PROBABILITY / MAX_SET_SIZE)[:, None]
    is_covered = indicators[members[:, 0]]
    while len(members) and members.shape[1] < MAX_SET_SIZE:
        # The 2 × 2 table of each set's indicator against each variable's, (sets, variables).
        is_missed = (~is_covered).astype(float)
        miss_probability, variable_only = (is_missed @ weights)[:, None], is_missed @ weighted
        both, neither = pip - variable_only, miss_probability - variable_only
        set_only = 1 - miss_probability - both
        is_substitute = both * neither < MAX_ODDS_RATIO * set_only * variable_only - 1e-14
        gains = np.where(is_substitute, variable_only, 0)
        can_grow, added = gains.max(axis=1) > 0, gains.argmax(axis=1)
        members = np.sort(np.column_stack([members, added])[can_grow], axis=1)
        members, distinct = np.unique(members, axis=0, return_index=True)
        is_covered = (is_covered | indicators[added])[can_grow][distinct]
        for indices, probability in zip(members, is_covered @ weights, strict=True):
            if round(probability, 12) >= MIN_SET_PROBABILITY:
                candidates[tuple(sorted(columns[indices].tolist()))] = probability
    # Rounding removes the summation error, so that a certain set has probability exactly 1.
    return {indices: round(float(value), 12) for indices, value in candidates.items()}


def select_sets(candidates: Candidates, fdr: float) -> list[tuple[int, ...]]:
    """The disjoint candidates that maximise Σ p_G / |G| subject to Σ (1 − p_G − fdr) ≤ 0."""
    sets, probabilities = list(candidates), np.array(list(candidates.values()))
    excess_error = 1 - probabilities - fdr
    if not (excess_error <= 1e-12).any():
        return []
    sizes = np.array([len(indices) for indices in sets])
    _, rows = np.unique(np.concatenate(sets), return_inverse=True)
    membership = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(sets)).repeat(sizes))))
    result = milp(
        -probabilities / sizes,
        integrality=np.ones(len(sets)),
        bounds=Bounds(0, 1),
        # The factor makes the solver's absolute feasibility tolerance negligible.
        constraints=[
            LinearConstraint(membership, ub=1),
            LinearConstraint(1e3 * excess_error, ub=0),
        ],
        options={"mip_rel_gap": 1e-6, "node_limit": MAX_SOLVER_NODES},
    )
    if result.x is None:
        raise RuntimeError(f"The integer programme over {len(sets)} sets failed: {result.message}")
    return [sets[index] for index in np.flatnonzero(result.x > 0.5)]


def _stack_indicators(fits: list[Draws]) -> tuple[list[str], Array, Array]:
    """Variable names, indicators (draws, p), and weights (draws,) that count members equally."""
    names, scales = fits[0].variable_names, fits[0].specification.scales
    if not isinstance(scales, SpikeSlab) or set(names) <= set(scales.always or []):
        raise NoSelectionError(
            f"This fit has no credible sets: its prior (scales={type(scales).__name__}) selects no "
            "variables. Refit with scales=bkm.SpikeSlab() and a variable outside always=."
        )
    blocks = [fit["included"].reshape(-1, len(names)) for fit in fits]
    included = np.concatenate(blocks, dtype=bool, casting="unsafe")
    # A forced variable is no discovery, and its probability of 1 would subsidise false ones.
    included[:, pd.Index(names).isin([*(scales.always or []), *fits[0].modifier_names])] = False
    weights = np.concatenate([np.full(len(x), 1 / (len(x) * len(blocks))) for x in blocks])
    return names, included, weights
