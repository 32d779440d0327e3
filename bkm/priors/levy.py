"""The Lévy prior: a compound Poisson measure, sampled by birth and death."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import stats
from scipy.special import gammaln

from bkm.arrays import Array, Values
from bkm.distributions import Categorical, Gaussian, HalfNormal
from bkm.inputs import Inputs, ScaledInputs
from bkm.parameters import Parameter, Proposal, Update, declare_auxiliary
from bkm.priors.atom_updates import select_atoms
from bkm.priors.atoms import LOCATION, Atomic, step_normal
from bkm.priors.base import PriorUpdate, UpdateContext
from bkm.priors.heavy_tailed import PRECISION
from bkm.priors.measure import Measure

COUNT, SCORE, SPREAD = "atom_count", "atom_sharpness", "sharpness_spread"


@dataclass(frozen=True)
class Levy(Atomic):
    """f(x) = Σ_{h ≤ J} w_h K(x, u_h), with J Poisson, Student-t jumps w_h and a width per kernel.

    Kernel h has scales ν·exp(sharpness_spread · atom_sharpness_h), with standard normal scores.
    Entries past `atom_count` are unused draws from the prior.

    Parameters
    ----------
    kernels, kernels_shape
        The Poisson rate has a gamma prior with this mean and shape.
    max_kernels
        The capacity of the trace. By default the prior puts under 1e-6 beyond it, and a fit that
        comes near it is reported as not converged.
    width_spread
        The scale of the half-normal prior on sharpness_spread, or a PyMC distribution for it.
    """

    kernels: float = 30.0
    kernels_shape: float = 3.0
    max_kernels: int | None = None
    width_spread: float = 1.5

    prior_fields: ClassVar = {"width_spread": SPREAD}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("kernels", "kernels_shape", "width_spread")
        self.require_positive("max_kernels", whole=True)

    @cached_property
    def count_probabilities(self) -> Array:
        """With the rate integrated out, J is negative binomial."""
        distribution = stats.nbinom(self.kernels_shape, 1 / (1 + self.kernels / self.kernels_shape))
        mass = distribution.pmf(np.arange((self.max_kernels or int(distribution.isf(1e-6))) + 1))
        return mass / mass.sum()

    @property
    def capacity(self) -> int:
        return len(self.count_probabilities) - 1

    def declare_parameters(self, inputs: Inputs) -> list[Parameter]:
        return [
            declare_auxiliary(COUNT, Categorical(self.count_probabilities)),
            Parameter(SPREAD, HalfNormal(self.width_spread), is_monitored=False),
            declare_auxiliary(SCORE, Gaussian(), atom=self.capacity),
            self.declare_locations(self.capacity, inputs),
            self.declare_precisions(self.capacity),
        ]

    def build_measure(self, scaled: ScaledInputs, values: Values) -> Measure:
        count = values[COUNT]
        sharpness = np.exp(values[SPREAD] * values[SCORE][:count])
        return Measure(values[LOCATION][:count], np.ones(count), sharpness)

    def compute_vjp(self, values: Values, adjoint: Measure) -> Values:
        scores = values[SPREAD] * adjoint.sharpness
        spread = scores @ values[SCORE][: values[COUNT]]
        return {LOCATION: adjoint.locations, SCORE: scores, SPREAD: spread}

    def get_coordinates(self, values: Values, scaled: ScaledInputs) -> dict[str, Any]:
        used = slice(values[COUNT])
        return {LOCATION: (used, scaled.active_columns), SCORE: used, SPREAD: ...}

    def get_step_size_factor(self, values: Values) -> float:
        # The fewer the kernels, the more of f each one carries, and the tighter it is held.
        return float(min((1 + values[COUNT]) / (1 + self.kernels), 1.3))

    def redraw_unused(
        self, rng: np.random.Generator, values: Values, scaled: ScaledInputs
    ) -> Values:
        count = values[COUNT]
        scores = np.r_[values[SCORE][:count], rng.standard_normal(self.capacity - count)]
        unused = self.precision_prior.draw(rng, self.capacity - count)
        redrawn = {SCORE: scores, PRECISION: np.r_[values[PRECISION][:count], unused]}
        return super().redraw_unused(rng, values, scaled) | redrawn

    def declare_updates(self) -> list[PriorUpdate]:
        return [
            *super().declare_updates(),
            Update("birth_death", self._propose_births_and_deaths, rate=1.2),
            Update("rescale_widths", self._propose_rescaled_widths, rate=0.7),
        ]

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return ("room_left",)

    def compute_statistics(self, values: Values) -> dict[str, float]:
        return {"room_left": self.capacity - values[COUNT]}

    def get_truncation_warnings(self, statistics: dict[str, Array]) -> list[str]:
        if statistics["room_left"].min() > 0:
            return []
        return [f"the number of kernels reached its cap of {self.capacity} (raise max_kernels)"]

    def draw_candidates(
        self, rng: np.random.Generator, values: Values, scaled: ScaledInputs, sharpness: Array
    ) -> Values:
        """Either a location or a width, since the location's step depends on the width."""
        count, scores = len(sharpness), values[SCORE].copy()
        locations = super().draw_candidates(rng, values, scaled, sharpness)[LOCATION]
        resized = np.flatnonzero(rng.random(count) < 0.5)
        locations[resized] = values[LOCATION][resized]
        scores[resized] = step_normal(rng, scores[resized], rng.lognormal(-1, 1.3, len(resized)))
        return {LOCATION: locations, SCORE: scores}

    def _propose_births_and_deaths(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Proposal:
        """Pool the J atoms with Poisson(λ) more from the prior, and toggle each in turn.

        Given the pool, a set of J of them has prior weight P(J)·J! / λ^J.
        """
        count, rate = values[COUNT], self.kernels * rng.uniform(0.5, 3)
        added_count = rng.poisson(rate)
        added = {
            LOCATION: rng.standard_normal((added_count, values[LOCATION].shape[1])),
            SCORE: rng.standard_normal(added_count),
            PRECISION: self.precision_prior.draw(rng, added_count),
        }
        pool = {name: np.concatenate([values[name][:count], x]) for name, x in added.items()}
        size, counts = count + added_count, np.arange(self.capacity + 1)
        log_weights = np.log(self.count_probabilities) + gammaln(counts + 1) - counts * np.log(rate)
        selected, changed, log_ratio = select_atoms(
            rng,
            context,
            self.build_measure(context.scaled, values | pool | {COUNT: size}),
            pool[PRECISION],
            np.arange(size) < count,
            np.arange(size)[:, None],
            np.append(log_weights, -np.inf),
        )
        kept = rng.permutation(np.flatnonzero(selected))
        for name, array in pool.items():
            changed[name] = np.concatenate([array[kept], values[name][len(kept) :]])
        return changed | {COUNT: len(kept)}, log_ratio

    def _propose_rescaled_widths(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Proposal | None:
        """Move ν and the spread while every kernel keeps its width, so that f does not change."""
        count = values[COUNT]
        step = 1.5 / np.sqrt(count + 1)
        stretch = np.exp(0.7 * step * rng.standard_normal())
        spread = values[SPREAD] * stretch
        scales = context.scale_names
        # Symmetric in the two spreads, so that the reverse shift is equally likely.
        shift = step * np.sqrt(spread * values[SPREAD]) * rng.standard_normal() * bool(scales)
        scores = values[SCORE].copy()
        scores[:count] = (values[SPREAD] * scores[:count] - shift) / spread
        changed: Values = {name: values[name] * np.exp(shift) for name in scales}
        prior = -0.5 * (scores @ scores - values[SCORE] @ values[SCORE])
        return {**changed, SCORE: scores, SPREAD: spread}, prior - count * np.log(stretch)
