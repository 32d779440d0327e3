"""Discrete random measures: f(x) = Σ_h weight_h · w_h · K(x, u_h), with Student-t w_h."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import (
    DEFAULT_TOLERANCE,
    Accuracy,
    Adjoints,
    Covariance,
    ExplicitCovariance,
    Extension,
    ZeroCovariance,
)
from bkm.distributions import Gaussian
from bkm.inputs import Inputs, ScaledInputs
from bkm.kernels import Formula
from bkm.parameters import Parameter, Proposal, Update, declare_auxiliary
from bkm.priors.atom_updates import select_atoms
from bkm.priors.base import PriorUpdate, UpdateContext
from bkm.priors.heavy_tailed import PRECISION, HeavyTailed
from bkm.priors.measure import AtomColumns, Measure

LOCATION = "atom_location"


@dataclass(frozen=True)
class Atomic(HeavyTailed):
    """Base of priors with atoms, whose free locations are N(0, I) on the standardised columns."""

    is_differentiable = True
    has_atoms = True

    def declare_locations(self, count: int, inputs: Inputs) -> Parameter:
        return declare_auxiliary(LOCATION, Gaussian(), atom=count, column=inputs.x.shape[1])

    def build_measure(self, scaled: ScaledInputs, values: Values) -> Measure:
        raise NotImplementedError

    def compute_vjp(self, values: Values, adjoint: Measure) -> Values:
        """From gradients in the locations, log weights and log sharpness to the parameters."""
        raise NotImplementedError

    def build_covariance(
        self, kernel: Formula, scaled: ScaledInputs, values: Values, amplitude: float
    ) -> Covariance:
        measure = self.build_measure(scaled, values)
        if not len(measure.weights):
            return ZeroCovariance(scaled.inputs.labelled_count)
        return AtomCovariance(self, measure, kernel, scaled, values, amplitude)

    def redraw_unused(
        self, rng: np.random.Generator, values: Values, scaled: ScaledInputs
    ) -> Values:
        locations = rng.standard_normal(values[LOCATION].shape)
        used = self.get_coordinates(values, scaled)[LOCATION]
        locations[used] = values[LOCATION][used]
        return {LOCATION: locations}

    def declare_updates(self) -> list[PriorUpdate]:
        shift = Update("atom_shift", self._propose_shifted_atoms, rate=1.2)
        return [*super().declare_updates(), shift]

    def draw_candidates(
        self, rng: np.random.Generator, values: Values, scaled: ScaledInputs, sharpness: Array
    ) -> Values:
        """New values for each of the free atoms in use, by steps that keep their normal prior.

        A location's step is a random fraction of the kernel's own width.
        """
        locations, used = values[LOCATION].copy(), (slice(len(sharpness)), scaled.active_columns)
        sizes = rng.lognormal(-1.2, 1.2, len(sharpness)) / np.sqrt(sharpness)
        locations[used] = step_normal(rng, locations[used], sizes[:, None] / scaled.root_scales)
        return {LOCATION: locations}

    def _propose_shifted_atoms(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Proposal | None:
        """Every free atom in turn chooses between itself and its candidate."""
        scaled, measure = context.scaled, self.build_measure(context.scaled, values)
        total_count = len(measure.weights)
        free = np.arange(min(total_count, len(values[LOCATION])))
        if not (len(free) and len(scaled.active_columns)):
            return None
        candidates = self.draw_candidates(rng, values, scaled, measure.sharpness[free])
        moved = self.build_measure(scaled, values | candidates).select_atoms(free)
        selected, changed, log_ratio = select_atoms(
            rng,
            context,
            measure.concatenate(moved),
            values[PRECISION][np.r_[:total_count, free]],
            np.arange(total_count + len(free)) < total_count,
            np.column_stack([free, total_count + free]),
            np.zeros(len(free) + 1),
        )
        unmoved = free[selected[free]]
        for name, array in candidates.items():
            array[unmoved] = values[name][unmoved]
        return changed | candidates, log_ratio


def step_normal(rng: np.random.Generator, x: Array, sizes: Array) -> Array:
    """A step of about these sizes from x that is reversible for N(0, 1)."""
    return (x + sizes * rng.standard_normal(x.shape)) / np.hypot(1, sizes)


@dataclass(frozen=True, eq=False)
class AtomCovariance(Covariance):
    prior: Atomic
    measure: Measure
    kernel: Formula
    scaled: ScaledInputs
    values: Values
    amplitude: float

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        # Dropping heavier atoms would put discontinuities into NUTS's trajectories.
        strict = Accuracy(min(accuracy.tolerance, DEFAULT_TOLERANCE), accuracy.information)
        return AtomFeatures(self, strict.get_relative_tolerance(self.amplitude))


class AtomFeatures(ExplicitCovariance):
    """Columns c·weight_h·(k_h − m_h)/√τ_h, where k_h is atom h's kernel at the rows, of mean m_h.

    c² = n·amplitude² / Σ weight_h² (|k_h − m_h|² + m_h²). Atoms too light for the tolerance are
    dropped, and `coefficient_indices` lists the rest.
    """

    def __init__(self, source: AtomCovariance, relative_tolerance: float) -> None:
        self.source, measure, scaled = source, source.measure, source.scaled
        self.active_columns = scaled.active_columns
        weights = measure.weights / measure.weights.max()
        precision = source.values[PRECISION][: len(weights)]
        kept = np.flatnonzero(weights**2 > 0.01 * relative_tolerance * np.minimum(precision, 1))
        self.coefficient_indices = kept
        self.columns = columns = AtomColumns(source.kernel, scaled, measure.select_atoms(kept))
        self.squared_weights = weights[kept] ** 2
        self.normaliser = self.squared_weights @ columns.squared_norms
        share = self.squared_weights / precision[kept] / self.normaliser
        self.loadings = source.amplitude * np.sqrt(len(columns.points) * share)
        self.features = columns.centred * self.loadings

    def extend(self, x: Array) -> Extension:
        argument = self.columns.compute_argument(self.source.scaled.scale_rows(x))
        return Extension((self.source.kernel.profile(argument) - self.columns.mean) * self.loadings)

    def compute_kernel_weights(self, coefficients: Array) -> tuple[str, Array]:
        """Each atom's w (H, m) in f = constant + Σ w_h K(·, u_h), and its dimension's name."""
        weights = np.zeros((len(self.source.values[PRECISION]), coefficients.shape[1]))
        weights[self.coefficient_indices] = self.loadings[:, None] * coefficients
        return "coefficient", weights

    def compute_vjp(self, adjoints: Adjoints) -> Values:
        source, columns, kept = self.source, self.columns, self.coefficient_indices
        kernel, scaled, count = source.kernel, source.scaled, len(source.measure.weights)
        by_atom = np.einsum("ij,ij->j", adjoints.features, columns.centred) * self.loadings
        via_normaliser = by_atom.sum() * self.squared_weights / self.normaliser
        adjoint = adjoints.features * self.loadings - via_normaliser * columns.centred
        adjoint -= adjoint.mean(axis=0) + via_normaliser * columns.mean / len(adjoint)
        argument = columns.compute_argument(columns.points)
        adjoint *= kernel.slope(argument.copy())
        at_points, at_atoms = kernel.compute_vjp(
            adjoint * source.measure.sharpness[kept], columns.points, columns.locations
        )
        by_measure = Measure(np.zeros(source.measure.locations.shape), *np.zeros((2, count)))
        by_measure.locations[np.ix_(kept, self.active_columns)] = at_atoms * scaled.root_scales
        by_measure.weights[kept] = by_atom - via_normaliser * columns.squared_norms
        by_measure.sharpness[kept] = np.einsum("ij,ij->j", adjoint, argument)
        return {
            "amplitude": by_atom.sum(),
            "nu": scaled.compute_vjp((columns.points, at_points), (columns.locations, at_atoms)),
            **source.prior.compute_vjp(source.values, by_measure),
        }
