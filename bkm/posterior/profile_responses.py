"""Joint posterior draws of the response at synthetic profiles."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bkm.arrays import Array, Values
from bkm.data.shared_columns import SharedColumns
from bkm.families import Family
from bkm.model import CollapsedModel
from bkm.posterior.debiasing import Debiaser
from bkm.posterior.design_based import DesignResampler
from bkm.posterior.draws import Draws
from bkm.predictor import Predictor, Query


class ProfileQuery(Query):
    """m profiles, then the fitted rows at positions `averaged`, each given the first profile.

    A precomputed kernel has no value at a synthetic profile. All profiles borrow one row's, which
    cancels from every contrast, and the averaged rows keep their own, as they do their clusters.

    Covariates that repeat a variable of X take their values at the first profile. `basis_change`
    (m, q) is each profile's linear basis minus the first's. `weights` are the averaged rows'.
    """

    def __init__(self, model: CollapsedModel, profiles: Array, averaged: Array) -> None:
        indices = np.flatnonzero(model.data.observed)[np.r_[np.zeros(len(profiles), int), averaged]]
        individuals, shared = model.data.rows.take(indices), SharedColumns(model.data)
        values = profiles[np.r_[np.arange(len(profiles)), np.zeros_like(averaged)]]
        covariates = shared.fill_covariates(profiles[:1], individuals.covariates)
        super().__init__(model, replace(individuals, values=values, covariates=covariates), indices)
        self.shared_names = [shared.covariates.names[j] for j in shared.maps]
        covariates = shared.fill_covariates(profiles, individuals.covariates[: len(profiles)])
        at_profiles = replace(individuals.take(slice(len(profiles))), covariates=covariates)
        design_matrix = model.linear.prepare_rows(at_profiles)
        self.basis_change = design_matrix - design_matrix[0]
        self.weights = np.broadcast_to(model.family.weights, model.row_count)[averaged]

    def build_moved_inputs(self) -> list[Array]:
        """`inputs`, with the covariates that repeat a variable at each profile's own values."""
        design_matrix = self.design_matrix.copy()
        design_matrix[: len(self.basis_change)] += self.basis_change
        return [design_matrix, *self.inputs[1:]]


class ResponseSampler:
    """Responses at the profiles: f, or the family's mean response if `averaged` has rows."""

    def __init__(
        self,
        fit: Draws,
        family: Family,
        profiles: Array,
        groups: Array,
        averaged: Array,
        is_debiased: bool,
    ) -> None:
        self.family, self.query = family, ProfileQuery(fit.model, profiles, averaged)
        inputs = self.query.build_moved_inputs()
        self.debiaser = Debiaser(fit, profiles, groups, inputs) if is_debiased else None
        self.resampler = DesignResampler(fit, inputs) if fit.model.data.has_design else None
        _, first, copies = np.unique(profiles, True, True, axis=0)
        self.first_copies = first[copies.ravel()]

    def iterate_draws(
        self, rng: np.random.Generator, predictors: Iterator[Predictor]
    ) -> Iterator[Array]:
        """For each predictor, one draw (m, classes)."""
        query, count = self.query, len(self.first_copies)
        for predictor in predictors:
            values, perturbed = predictor.values, None
            if self.resampler:
                eta, perturbed = self.resampler.draw(rng, values)
                # Equal profiles must get exactly equal values, so that their contrast is exactly 0.
                f, rest = eta[self.first_copies], (eta + query.mean_offset)[count:] - eta[0]
            else:
                f, eta = predictor.draw(rng, query)
                f, rest = f[:count], eta[count:] - f[0]
                if query.shared_names:
                    f = f + np.einsum("mq,qw->mw", query.basis_change, predictor.coefficients)
            if not self.debiaser:
                yield self._compute_responses(f, rest, values)
                continue
            # A group that moves nothing is in no block, and any constant gives its contrast.
            responses = np.ones((count, self._compute_responses(f[:1], rest, values).shape[1]))
            shifts = self.debiaser.draw_shifts(rng, values, perturbed)
            for block, (f_shift, rest_shift) in zip(self.debiaser.blocks, shifts, strict=True):
                indices = block.profile_indices
                responses[indices] = self._compute_responses(
                    f[indices] + f_shift, rest + rest_shift, values
                )
            yield responses

    def _compute_responses(self, f: Array, rest: Array, values: Values) -> Array:
        """The weighted mean over i of the response at η = f_j + rest_i, for each j."""
        if not len(rest):
            return self.family.compute_scores(f)
        # Repeats are worked out once.
        f, copies = np.unique(f, axis=0, return_inverse=True)
        rest, codes = np.unique(rest, axis=0, return_inverse=True)
        weights = np.bincount(codes.ravel(), self.query.weights)
        batches = np.array_split(f, len(f) * len(rest) // 100_000 + 1)
        means = [weights @ self.family.compute_response(x[:, None] + rest, values) for x in batches]
        return np.vstack(means)[copies.ravel()] / weights.sum()
