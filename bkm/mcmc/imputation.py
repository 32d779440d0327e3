"""The update of missing and censored cells.

The parameters of the columns' model are drawn given the cells, and discarded afterwards. Cells
that no term uses then get a Gibbs draw. For the rest, every term's function is drawn given the
observations, after which the rows are nearly independent: each draws a candidate from the columns'
model, by a sweep forward and back, which is reversible, and takes it with Barker's probability
L(candidate) / (L(candidate) + L(current)).

They are not quite independent, because a kernel's function is centred and scaled over the rows. So
one Metropolis–Hastings decision follows, at fixed white noise of that function. Its ratio is that
of the likelihoods, times that of the reverse and forward choices, times that of any correction to
Gaussian sites.
"""

from dataclasses import replace

import numpy as np
from scipy.special import log_expit

from bkm.arrays import Array
from bkm.data.column_model import ColumnParameters
from bkm.families import LatentFamily
from bkm.mcmc.metropolis import compute_acceptance_probability
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning
from bkm.model import CollapsedModel

NAME = "imputation"


def step_imputation(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """The step size is the share of the rows that draw a candidate."""
    model = target.model
    assert model.imputation
    term, cells = model.imputation, model.imputation.cells
    table = term.build_table(state.values)
    parameters = cells.model.draw_parameters(rng, table)
    is_used = np.isin(cells.columns, cells.sources[model.find_used_columns(state.values)])
    unused, used = cells.columns[~is_used], cells.columns[is_used]
    table = cells.model.draw_cells(rng, parameters, table, cells.is_unknown, cells.bounds, unused)
    evaluation = replace(state.evaluation, values=state.values | term.extract_values(table))
    state = replace(state, evaluation=evaluation, surrogate_state=None)
    is_selected = rng.random(len(table)) < tuning.step_sizes[NAME]
    rows = np.flatnonzero(is_selected & cells.is_unknown[:, used].any(axis=1))
    if not len(rows):
        return state, TransitionInfo()
    return _propose_rows(rng, target, state, parameters, table, rows, used)


def _propose_rows(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    parameters: ColumnParameters,
    table: Array,
    rows: Array,
    columns: Array,
) -> TransitionResult:
    model, n, factorization = target.model, len(table), state.evaluation.factorization
    assert model.imputation
    cells, order = model.imputation.cells, np.r_[columns, columns[-2::-1]]
    candidates = cells.model.draw_cells(
        rng, parameters, table[rows], cells.is_unknown[rows], cells.bounds[rows], order
    )
    stacked, positions = np.vstack([table, candidates]), np.r_[np.arange(n), rows]
    new_rows = cells.build_rows(model.rows.take(positions), stacked)
    inputs = model.prepare_inputs(new_rows, np.flatnonzero(model.data.observed)[positions])
    draws = factorization.draw_terms(rng, inputs)

    def compute_log_odds(evaluated: ChainState, held: Array, other: Array) -> tuple[float, Array]:
        """The log-likelihood of the rows `held` of `stacked`, and the gain at `rows` of `other`."""
        eta = np.zeros(draws[0].shape)
        forms = zip(factorization.forms, evaluated.evaluation.factorization.forms, strict=True)
        for draw, (old, new) in zip(draws, forms, strict=True):
            if old.scale and new.scale:
                draw = (draw - draw[held].mean(axis=0)) * new.scale / old.scale
            eta += draw
        terms = [_compute_log_likelihood(model, state, eta[x]) for x in (held, other)]
        return terms[0].sum(), (terms[1] - terms[0])[rows]

    held, other = np.arange(n), np.arange(n)
    other[rows] = n + np.arange(len(rows))
    log_likelihood, log_odds = compute_log_odds(state, held, other)
    signs = np.where(log_odds > rng.logistic(size=len(rows)), 1, -1)
    if not len(swapped := rows[signs > 0]):
        return state, TransitionInfo.for_proposal(NAME, 1.0)
    held[swapped], other[swapped] = other[swapped], held[swapped]
    if not (proposed := target.evaluate(model.imputation.extract_values(stacked[held]), state)):
        return state, TransitionInfo.for_proposal(NAME, 0.0)
    if model.data.has_design:  # a weighted likelihood defines no joint distribution to preserve
        return proposed, TransitionInfo.for_proposal(NAME, 1.0)
    new_log_likelihood, new_log_odds = compute_log_odds(proposed, held, other)
    log_ratio = new_log_likelihood - log_likelihood
    log_ratio += np.sum(log_expit(signs * new_log_odds) - log_expit(signs * log_odds))
    log_ratio += proposed.log_likelihood_correction - state.log_likelihood_correction
    probability = compute_acceptance_probability(log_ratio)
    state = proposed if rng.random() < probability else state
    return state, TransitionInfo.for_proposal(NAME, probability)


def _compute_log_likelihood(model: CollapsedModel, state: ChainState, eta: Array) -> Array:
    """Each row's (n,), under the state's Gaussian observations.

    Survey weights are left out. A row's outcome says as much about its own cells whatever its
    weight, and a smaller weight would shrink effects as imputation without the outcome does.
    """
    family, observations = model.family, state.evaluation.factorization.observations
    if model.data.has_design and isinstance(family, LatentFamily):
        return family.log_likelihood(model.y, eta + model.mean_offset, state.values)
    variance = family.weights * observations.variance + observations.nugget
    return -0.5 * ((observations.z - eta) ** 2).sum(axis=1) / variance
