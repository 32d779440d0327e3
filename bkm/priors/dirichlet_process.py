"""The Dirichlet process prior, by truncated stick-breaking."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from bkm.arrays import Array, Values
from bkm.distributions import Beta, Gamma
from bkm.inputs import Inputs, ScaledInputs
from bkm.kernels import Kernel
from bkm.parameters import Parameter, Proposal, Update, declare_auxiliary
from bkm.priors.atoms import LOCATION, Atomic
from bkm.priors.base import PriorUpdate, UpdateContext
from bkm.priors.measure import Measure
from bkm.priors.sticks import declare_sticks
from bkm.scales import Scales

MAX_DATA_ATOMS = MAX_DEFAULT_ATOMS = 2000


@dataclass(frozen=True)
class DirichletProcess(Atomic):
    """f(x) = ∫ K(x, u) w(u) F(du), with F ~ DP(α, F₀) and Student-t w.

    Atom h takes the share `stick`[h] ~ Beta(1, α) of what is left, and the last the leftover. That
    gives `atom_weight`. The methods below see each stick as −α log(1 − stick) ~ Exp(1).

    Parameters
    ----------
    alpha
        The concentration, or a PyMC distribution for it. By default it is learned.
    alpha_prior
        Shape and rate of the gamma prior on a learned α.
    truncation
        The number of free atoms. By default the prior expects a leftover under 1e-4.
    data_atoms
        Make F the law of X too. Given X, F = Σ D_i δ(x_i) + D₀ F', with D ~ Dirichlet(α, 1, …, 1)
        and F' as above. As α → 0 only the rows remain: the Bayesian representer theorem.
    """

    alpha: float | None = None
    alpha_prior: tuple[float, float] = (4.0, 0.4)
    truncation: int | None = None
    data_atoms: bool = False

    uses_unlabelled = True
    prior_fields: ClassVar = {"alpha": "alpha", "alpha_prior": "alpha"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("alpha")
        self.require_positive("truncation", whole=True)
        if np.shape(self.alpha_prior) != (2,) or not min(self.alpha_prior) > 0:
            raise ValueError("DirichletProcess: alpha_prior is two positive numbers.")

    @cached_property
    def atom_count(self) -> int:
        if self.truncation:
            return max(self.truncation, 2)
        shape, rate = self.alpha_prior
        prior = (self.hyperpriors or {}).get("alpha")
        compute_quantile = prior.compute_quantile if prior else stats.gamma(shape, 0, 1 / rate).ppf
        alphas = self.alpha or compute_quantile((np.arange(2000) + 0.5) / 2000)
        count = 2
        while np.mean((alphas / (1 + alphas)) ** (count - 1)) > 1e-4:
            count += 1 + count // 20
            if prior and count > MAX_DEFAULT_ATOMS:
                raise ValueError(
                    f"DirichletProcess: this prior on alpha needs over {MAX_DEFAULT_ATOMS:,} "
                    "atoms. Give it lighter tails, or set truncation."
                )
        return count

    def check_compatibility(self, kernel: Kernel, scales: Scales, row_count: int) -> None:
        super().check_compatibility(kernel, scales, row_count)
        if self.data_atoms and row_count > MAX_DATA_ATOMS:
            raise ValueError(
                f"data_atoms=True takes at most {MAX_DATA_ATOMS:,} rows, not {row_count:,}: "
                "each has a weight of its own. GaussianMeasure scales to more rows."
            )

    def declare_parameters(self, inputs: Inputs) -> list[Parameter]:
        data_atom_count = len(inputs.x) * self.data_atoms
        parameters = [self.declare_locations(self.atom_count, inputs)]
        if self.alpha is None:
            parameters.append(Parameter("alpha", Gamma(*self.alpha_prior), is_monitored=False))
        parameters.append(declare_sticks(self.atom_count, self.alpha, self.data_atoms))
        parameters.append(self.declare_precisions(self.atom_count + data_atom_count))
        if self.data_atoms:
            # D₀ enters by its quantile, which stays representable as α → 0.
            parameters.append(declare_auxiliary("off_data_quantile", Beta(1, 1)))
            parameters.append(
                declare_auxiliary("data_weight", Gamma(1, 1), data_atom=data_atom_count)
            )
        return parameters

    def build_measure(self, scaled: ScaledInputs, values: Values) -> Measure:
        lengths = self._compute_log_lengths(values)
        weights = np.exp(-np.r_[0, lengths.cumsum()]) * np.r_[-np.expm1(-lengths), 1]
        locations = values[LOCATION]
        if self.data_atoms:
            off, shares = self._compute_off_data_mass(values), values["data_weight"]
            weights = np.r_[off * weights, (1 - off) * shares / shares.sum()]
            locations = np.vstack([locations, scaled.warp_rows(scaled.inputs.x)])
        return Measure(locations, weights, np.ones(len(weights)))

    def compute_vjp(self, values: Values, adjoint: Measure) -> Values:
        lengths, free = self._compute_log_lengths(values), adjoint.weights[: self.atom_count]
        later = free[:0:-1].cumsum()[::-1]
        sticks = free[:-1] / special.exprel(lengths) - lengths * later
        gradient = {LOCATION: adjoint.locations[: self.atom_count], "stick": sticks}
        if not self.data_atoms:
            return {**gradient, "alpha": -sticks.sum()}
        rows, shares = adjoint.weights[self.atom_count :], values["data_weight"]
        return {**gradient, "data_weight": rows - rows.sum() * shares / shares.sum()}

    def get_coordinates(self, values: Values, scaled: ScaledInputs) -> dict[str, Any]:
        coordinates: dict[str, Any] = {LOCATION: (slice(None), scaled.active_columns), "stick": ...}
        if self.data_atoms:
            coordinates["data_weight"] = ...
        elif self.alpha is None:
            coordinates["alpha"] = ...
        return coordinates

    def declare_updates(self) -> list[PriorUpdate]:
        own = [Update("off_data", _propose_off_data)] if self.data_atoms else []
        return [*super().declare_updates(), *own]

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return ("leftover", "off_data_mass") if self.data_atoms else ("leftover",)

    def compute_statistics(self, values: Values) -> dict[str, float]:
        leftover = float(np.exp(-self._compute_log_lengths(values).sum()))
        if not self.data_atoms:
            return {"leftover": leftover}
        off = self._compute_off_data_mass(values)
        return {"leftover": off * leftover, "off_data_mass": off}

    def get_truncation_warnings(self, statistics: dict[str, Array]) -> list[str]:
        if (leftover := statistics["leftover"].mean()) < 0.01:
            return []
        return [
            f"the last of {self.atom_count} atoms holds {leftover:.0%} of the mass "
            "(raise truncation)"
        ]

    def _compute_log_lengths(self, values: Values) -> Array:
        return values["stick"] / values.get("alpha", self.alpha)

    def _compute_off_data_mass(self, values: Values) -> float:
        """D₀ ~ Beta(α, rows)."""
        alpha, rows = values.get("alpha", self.alpha), len(values["data_weight"])
        return float(special.betaincinv(alpha, rows, values["off_data_quantile"]))


def _propose_off_data(rng: np.random.Generator, values: Values, context: UpdateContext) -> Proposal:
    """Propose D₀ from its prior."""
    return {"off_data_quantile": rng.random()}, 0.0
