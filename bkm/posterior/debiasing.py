"""An unshrunk linear term in the variables that a contrast moves, added to each posterior draw.

Selection and the amplitude's prior shrink weak effects toward 0, so their intervals under-cover.
Given a draw's hyperparameters, the observations z have covariance Σ, with the intercept and the
covariates integrated out. With a further term Uγ, where γ ~ N(0, τ²I),

    γ | z ~ N(Λ⁻¹U'Σ⁻¹z, Λ⁻¹),      Λ = U'Σ⁻¹U + τ⁻²I,

and a draw of η at new rows changes by (U* − CΣ⁻¹U)γ, where C is their covariance with z. The
hyperparameters keep the posterior of the fitted model, so this is a cut posterior.

A smooth prior also flattens a steep rise between two plateaus. So for a column u that the draw
includes, U has the sigmoid tanh(2u) too.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from bkm.arrays import Array, Values
from bkm.inputs import ScaledInputs
from bkm.kernels import Linear
from bkm.observations import PseudoObservations
from bkm.posterior.draws import Draws
from bkm.posterior.pointwise import build_leave_one_out

SLOPE_SD = 2.0
"""τ for a few columns, in the family's unit."""
MAX_COLUMNS_AT_FULL_SD = 4
"""Past this many columns τ² falls as 1 / columns, which bounds the prior variance of Uγ."""
MAX_SIGMOID_COUNT = 10
"""How many columns, those of the largest scales, get a sigmoid. Its prior sd is the unit."""
WARP_DRAW_COUNT, SITE_DRAW_COUNT = 400, 20


@dataclass(frozen=True)
class LinearBlock:
    """The term shared by all contrasts that move one set of variables, with N(0, I) coefficients.

    It is basis[:, `basis_indices`] · `loadings` at the fitted rows, and `at_profiles` at the
    distinct profiles `distinct_indices`. The block's `profile_indices` are their `copies`.
    `is_moved` marks its columns among those that any block moves.
    """

    profile_indices: Array
    distinct_indices: Array
    copies: Array
    is_moved: Array
    basis_indices: Array
    loadings: Array
    at_profiles: Array


class Debiaser:
    """The linear terms for m `profiles` (m, p), where those with equal `groups` (m,) are compared.

    `inputs` are new rows, once for each covariance: the profiles, then any further rows that are
    given the first profile. U holds the kernel term's standardised columns, warped at the posterior
    mean weight. `basis` (n, r) spans every block's U, so a draw needs one factorisation in all.
    """

    def __init__(self, fit: Draws, profiles: Array, groups: Array, inputs: list[Array]) -> None:
        self.model, self.inputs, self.profile_count = fit.model, inputs, len(profiles)
        self.blocks: list[LinearBlock] = []
        self._bases: dict[tuple[int, ...], Array] = {}
        term, n = fit.model.kernel_term, fit.model.row_count
        variables = term.variables
        members = _group_by_moved_variables(profiles, groups, variables.constant)
        if not members:
            return
        columns = np.flatnonzero(np.isin(variables.owner, np.concatenate(list(members))))
        scaled = _build_mean_warp(fit)
        # Each column also enters times each modifier, so that modification is not shrunk either.
        is_modifier = variables.owner >= len(variables.names) - len(variables.modifiers)
        self.evaluate_columns = partial(
            _evaluate_columns, scaled, columns, is_modifier.nonzero()[0]
        )
        at_rows = self.evaluate_columns(term.inputs.x[:n])
        at_profiles = self.evaluate_columns(variables.standardise(profiles))
        self.columns, self.at_rows, self.at_profiles = columns, at_rows, at_profiles
        owner = np.tile(variables.owner[columns], 1 + is_modifier.sum())
        self.is_wide = is_wide = len(owner) > n
        self.basis = np.eye(n) if is_wide else at_rows
        for moved, indices in members.items():
            own = np.flatnonzero(is_moved := np.isin(owner, moved))
            sd = SLOPE_SD * fit.model.family.unit / max(1, len(own) / MAX_COLUMNS_AT_FULL_SD) ** 0.5
            # Equal profiles must get exactly equal values, so that their contrast is exactly 0.
            _, first, copies = np.unique(profiles[indices], True, True, axis=0)
            loadings = at_rows[:, own] if is_wide else np.eye(len(own))
            stacked = sd * np.vstack([loadings, at_profiles[np.ix_(indices[first], own)]])
            if stacked.shape[1] > len(stacked):
                stacked = np.linalg.qr(stacked.T, mode="r").T  # the same covariance, and square
            basis_indices, parts = (
                np.arange(n) if is_wide else own,
                np.split(stacked, [len(loadings)]),
            )
            self.blocks.append(
                LinearBlock(indices, indices[first], copies, is_moved, basis_indices, *parts)
            )
        has_sites = fit.model.has_latent and not fit.model.data.has_design
        self.sites = _average_sites(fit) if has_sites else None

    def draw_shifts(
        self, rng: np.random.Generator, values: Values, perturbed: PseudoObservations | None = None
    ) -> list[tuple[Array, Array]]:
        """For each block, what to add to one draw: at its profiles, and at the further rows.

        Each is (rows, outputs). The second is relative to the first profile, and so has no U*γ.
        `perturbed` observations already carry a draw of the noise, as a survey design's do.
        """
        if not self.blocks:
            return []
        curved, unit = self._select_sigmoid_columns(values), self.model.family.unit
        sigmoids = unit * np.tanh(2 * self.at_profiles[:, curved])
        projection = self.model.project_columns(
            values, self._get_basis(values, curved), perturbed or self.sites
        )
        information, scores = projection.information, projection.scores
        explained = projection.factorization.compute_moments(self.inputs)[0]
        further = explained[self.profile_count :] - explained[0]
        shifts = []
        for block in self.blocks:
            added = np.flatnonzero(block.is_moved[curved])
            own = np.r_[block.basis_indices, self.basis.shape[1] + added]
            loadings = block_diag(block.loadings, np.eye(len(added)))
            coefficients = _draw_coefficients(
                rng,
                loadings.T @ information[np.ix_(own, own)] @ loadings,
                loadings.T @ scores[own],
                bool(perturbed),
            )
            weights = loadings @ coefficients
            at_profiles = np.hstack([block.at_profiles, sigmoids[block.distinct_indices][:, added]])
            shift = at_profiles @ coefficients
            shift -= explained[np.ix_(block.distinct_indices, own)] @ weights
            shifts.append((shift[block.copies], -further[:, own] @ weights))
        return shifts

    def _get_basis(self, values: Values, curved: Array) -> Array:
        """`basis` and the sigmoids at a draw's rows. A reduced model caches by its identity."""
        at_rows, key = self.at_rows, tuple(curved)
        if self.model.imputation:
            rows = self.model.kernel_term.prepare_rows(self.model.get_rows(values))
            at_rows, self._bases = self.evaluate_columns(rows), {}
        if key not in self._bases:
            sigmoids = self.model.family.unit * np.tanh(2 * at_rows[:, curved])
            self._bases = {key: np.hstack([self.basis if self.is_wide else at_rows, sigmoids])}
        return self._bases[key]

    def _select_sigmoid_columns(self, values: Values) -> Array:
        """Indices, among the moved columns, of those that have a scale of their own."""
        term, specification = self.model.kernel_term, self.model.specification
        if specification.kernel == Linear() and not specification.main_effects:
            return np.zeros(0, dtype=int)  # the user has declared f linear
        scales = term.scale_inputs(term.localize_values(values)).own_scales[self.columns]
        count = min(np.count_nonzero(scales), MAX_SIGMOID_COUNT)
        return np.sort(np.argsort(-scales, kind="stable")[:count])


def _evaluate_columns(scaled: ScaledInputs, columns: Array, modifiers: Array, x: Array) -> Array:
    """The warped `columns` of standardised rows, then their products with each of `modifiers`."""
    warped = scaled.warp_rows(x, columns)
    return np.hstack([warped, *(warped * z[:, None] for z in scaled.warp_rows(x, modifiers).T)])


def _draw_coefficients(
    rng: np.random.Generator, information: Array, scores: Array, has_noise: bool
) -> Array:
    """A draw (k, outputs) from N(Λ⁻¹ scores, Λ⁻¹), with Λ = I + information.

    If the scores already `has_noise`, only the prior's part of the variance is added.
    """
    # With nearly noise-free data, rounding can make `information` indefinite.
    eigenvalues, vectors = np.linalg.eigh(information)
    precision = 1 + np.maximum(eigenvalues, 0)[:, None]
    noise = (1 if has_noise else np.sqrt(precision)) * rng.standard_normal(scores.shape)
    return vectors @ ((vectors.T @ scores + noise) / precision)


def _group_by_moved_variables(
    profiles: Array, groups: Array, is_constant: Array
) -> dict[tuple[int, ...], Array]:
    """For each non-empty set of variables that differ within a group, those groups' profiles."""
    members: dict[tuple[int, ...], list[int]] = {}
    for group in np.unique(groups):
        indices = np.flatnonzero(groups == group)
        is_moved = (profiles[indices] != profiles[indices[0]]).any(axis=0) & ~is_constant
        members.setdefault(tuple(np.flatnonzero(is_moved).tolist()), []).extend(indices)
    return {moved: np.array(indices) for moved, indices in members.items() if moved}


def _build_mean_warp(fit: Draws) -> ScaledInputs:
    """The kernel term's inputs at the posterior mean of the warp's weight."""
    term = fit.model.kernel_term
    weights = [
        term.scale_inputs(term.localize_values(values)).warp_weight
        for values in fit.iterate_values(WARP_DRAW_COUNT)
    ]
    return ScaledInputs(term.inputs, np.zeros(len(fit.variable_names)), 0, float(np.mean(weights)))


def _average_sites(fit: Draws) -> PseudoObservations:
    """Gaussian sites for the likelihood, with their natural parameters averaged over a few draws.

    A draw's `latent` cannot serve: it was imputed under the shrunk model, and so confirms it.
    """
    leave_one_out = build_leave_one_out(fit)
    sites = [leave_one_out.build_sites(values) for values in fit.iterate_values(SITE_DRAW_COUNT)]
    variance = 1 / np.mean([1 / site.variance for site in sites], axis=0)
    z = variance[:, None] * np.mean([site.z / site.variance[:, None] for site in sites], axis=0)
    return PseudoObservations(z, variance, sites[0].nugget)
