"""Reducing tall data to a basis that spans given draws of the hyperparameters."""

import logging

import numpy as np

from bkm.arrays import Array, Values
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.model import CollapsedModel
from bkm.reduction import ReducedModel, reduce_rows
from bkm.reduction.basis import BasisDefinition, RowBasis, select_knots
from bkm.reduction.row_pass import TaskMapper

log = logging.getLogger("bkm")

MAX_KNOT_COUNT, MAX_KNOT_SHARE = 2000, 0.125
"""Of a basis that chains run on. One that only checks another may have half as many again."""
SCALE_MARGIN = 1.2
PROBE_COUNT = 4
"""How many inactive variables, the best by their screening scores, enter the basis weakly. As many
again do for each variable that has been in doubt, since the data then cannot rule others out."""
MIN_BASIS_DRAWS, MAX_BASIS_DRAWS, BASIS_DRAW_ROWS, CANDIDATE_ROWS = 2, 20, 300_000, 120_000
"""A basis costs time for each of its draws at each row, so the last two bound such products."""
REFERENCE_ROW_COUNT, MAX_EXTREME_COUNT = 300, 600


class ReductionBuilder:
    """Reduces `model` to bases on `draw_count` draws. `seen_vectors` are earlier rounds' draws."""

    def __init__(
        self, rng: np.random.Generator, model: CollapsedModel, map_tasks: TaskMapper | None
    ) -> None:
        self.rng, self.model, self.map_tasks = rng, model, map_tasks
        self.index = HyperparameterIndex(model.parameters.values())
        self.max_knot_count = min(MAX_KNOT_COUNT, MAX_KNOT_SHARE * model.row_count)
        # Rows at the edges of X and of the covariates, which a random sample would miss.
        x = np.hstack([model.kernel_term.inputs.x, model.linear.design_matrix])
        self.extremes = np.r_[x.argmin(axis=0), x.argmax(axis=0)][-MAX_EXTREME_COUNT:]
        self.order = rng.permutation(model.row_count)
        self.seen_vectors: list[Array] = []
        self.draw_count = max(BASIS_DRAW_ROWS // model.row_count, MIN_BASIS_DRAWS)

    def build_model(
        self,
        draws: list[Values],
        screening_weights: Values,
        tolerance: float,
        knot_count: int | None = None,
    ) -> ReducedModel | None:
        """None if the basis needs too many knots, unless it may stop at `knot_count`."""
        model, values = self.model, self._select_basis_draws(draws, screening_weights)
        reference_rows = np.union1d(self.extremes, self.order[:REFERENCE_ROW_COUNT])
        definition = BasisDefinition(values, reference_rows, tolerance)
        sample = self.order[: CANDIDATE_ROWS // len(values)]
        candidates = np.r_[sample, np.setdiff1d(self.extremes, sample)]
        max_count = knot_count or int(1.5 * self.max_knot_count)
        knots = select_knots(model, definition, candidates, max_count, is_strict=not knot_count)
        if knots is None:
            return None
        log.info("A basis with tolerance %g has %d knots.", tolerance, len(knots))
        return reduce_rows(RowBasis(model, definition, knots), self.map_tasks)

    def compute_active_shares(self, draws: list[Values]) -> Array:
        """The share (size,) of the draws in which each hyperparameter is active."""
        return np.mean([self.index.pack(values) > 0 for values in draws], axis=0)

    def _select_basis_draws(self, draws: list[Values], screening_weights: Values) -> list[Values]:
        """The roughest draw, others by thinning, and one with every variable seen or probed."""
        model, index = self.model, self.index
        vectors = np.array([index.pack(values) for values in draws])
        count = min(self.draw_count, MAX_BASIS_DRAWS)
        roughest = np.argmax([model.kernel_term.scales.get_nu(x).sum() for x in draws])
        selected = np.union1d(np.linspace(len(draws) - 1, 0, count - 1).astype(int), [roughest])
        if screening_weights:  # or else they are the pilot's, which say little about all rows
            self.seen_vectors += list(vectors)
        typical = _average_active_entries(vectors)
        seen = np.where(typical, typical, _average_active_entries([*vectors, *self.seen_vectors]))
        rare_count = np.count_nonzero(seen * (self.compute_active_shares(draws) < 0.5))
        union = index.unpack(seen)
        self._add_probes(union, draws[-1], screening_weights, PROBE_COUNT * (1 + int(rare_count)))
        values = [*map(index.unpack, vectors[selected]), union]
        return [x | {name: SCALE_MARGIN * x[name] for name in index.vectors} for x in values]

    def _add_probes(self, union: Values, draw: Values, weights: Values, count: int) -> None:
        """Activate `count` of the kernel's variables in `union`, and every other term's."""
        model = self.model
        # Such a scale explains about three standard errors of variation.
        weak_scale = 10 / (model.family.information(model.y, draw) * model.family.unit**2)
        for name, (_, prior) in self.index.vectors.items():
            inactive = np.flatnonzero((union[name] == 0) & (prior.groups >= 0))
            if name in model.kernel_term.vector_names:
                scores = weights.get(name, np.zeros(len(prior.groups)))[inactive]
                inactive = inactive[np.argsort(-scores)[: min(count, np.count_nonzero(scores))]]
            union[name][inactive] = weak_scale


def _average_active_entries(vectors: Array | list[Array]) -> Array:
    """Each entry's geometric mean where it is active, or 0 if it never is."""
    return np.exp(np.ma.log(np.array(vectors)).mean(axis=0)).filled(0)
