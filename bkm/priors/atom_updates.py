"""Updates of one atom at a time, each a rank-one change to the marginal likelihood.

The amplitude is f's size after normalising over all atoms, so at a fixed amplitude one atom would
change every feature. These updates hold the raw scale c of `AtomFeatures` instead, and move the
amplitude to match. That is a shift of its logarithm, with Jacobian 1.
"""

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import KnownFeatures
from bkm.linalg.column_selection import select_columns
from bkm.priors.base import UpdateContext
from bkm.priors.measure import AtomColumns, Measure
from bkm.solvers import Factorization

EMPTY_NORMALISER = 0.1
"""Per row. It defines c when there are no atoms; any constant is valid."""


def select_atoms(
    rng: np.random.Generator,
    context: UpdateContext,
    pool: Measure,
    precision: Array,
    is_used: Array,
    blocks: Array,
    log_count_weights: Array,
) -> tuple[Array, Values, float]:
    """Toggle each row of `blocks`, which index the `pool` of atoms, in a random order.

    The steps are reversible for the marginal likelihood times the atoms' prior. So as a proposal
    their log ratio is minus the change in the former, and one evaluation then accepts them all
    but for the amplitude's prior. Returns `is_used`, the changed amplitude, and that ratio.
    """
    order = rng.permutation(blocks).ravel()
    selected = is_used.copy()
    if not len(context.scaled.active_columns):  # f is 0, so only the prior decides
        gram, scores = np.zeros((len(order), len(order))), np.zeros((len(order), 1))
        arguments = gram, scores, is_used[order], blocks.shape[1], log_count_weights
        selected[order], _ = select_columns(rng, *arguments)
        return selected, {}, 0.0

    columns = AtomColumns(context.kernel, context.scaled, pool)
    row_count, masses = len(columns.centred), pool.weights**2 * columns.squared_norms
    normaliser = masses @ is_used or EMPTY_NORMALISER * row_count
    loadings = context.amplitude * pool.weights * np.sqrt(row_count / normaliser / precision)
    features = columns.centred * loadings

    current, forms = context.factorization, list(context.factorization.forms)
    forms[context.form_index] = KnownFeatures(np.delete(features, order, axis=1))
    rest, features = (
        Factorization(forms, current.observations, current.accuracy),
        features[:, order],
    )
    gram, scores = features.T @ rest.solve(features), features.T @ rest.alpha
    selected[order], change = select_columns(
        rng, gram, scores, is_used[order], blocks.shape[1], log_count_weights
    )
    factor = np.sqrt((masses @ selected or EMPTY_NORMALISER * row_count) / normaliser)
    return selected, context.rescale_amplitude(factor), -change
