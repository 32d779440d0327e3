"""Student-t coefficients through gamma scales."""

from dataclasses import dataclass, field, replace
from typing import Protocol, cast

import numpy as np

from bkm.arrays import Array, Values
from bkm.distributions import Gamma
from bkm.parameters import Coefficients, Parameter, Proposal, Update, UpdateKind, declare_auxiliary
from bkm.priors.base import Prior, PriorUpdate, UpdateContext

PRECISION, COEFFICIENT = "coefficient_precision", "kernel_coefficient"


class HeavyTailedFeatures(Protocol):
    """Features whose leading columns belong to the coefficients `coefficient_indices`."""

    coefficient_indices: Array


@dataclass(frozen=True)
class HeavyTailed(Prior):
    """Coefficient j is N(0, 1/τ_j) with τ_j ~ Gamma(df/2, df/2), which is Student-t."""

    df: float = field(default=4.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("df")

    @property
    def precision_prior(self) -> Gamma:
        return Gamma(self.df / 2, self.df / 2)

    def get_precision_indices(self, coefficient_indices: Array) -> Array:
        """Each coefficient's entry of τ."""
        return coefficient_indices

    def declare_precisions(self, coefficient_count: int, dim: str = "coefficient") -> Parameter:
        indices = self.get_precision_indices(np.arange(coefficient_count)).tolist()
        precisions = declare_auxiliary(PRECISION, self.precision_prior, **{dim: len(set(indices))})
        return replace(precisions, coefficients=Coefficients(COEFFICIENT, "coefficient", indices))

    def declare_updates(self) -> list[PriorUpdate]:
        return [Update("precisions", self.draw_precisions, UpdateKind.GIBBS, rate=0.8)]

    def draw_precisions(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Proposal:
        """Draw b given τ, then each τ ~ Gamma((df + k)/2, (df + Σ b²)/2) over its k entries."""
        factorization, precision = context.factorization, values[PRECISION]
        shape, rate = np.full((2, len(precision)), self.df / 2)
        form = factorization.forms[context.form_index]
        if form.features.size:
            used = self.get_precision_indices(cast(HeavyTailedFeatures, form).coefficient_indices)
            standardized = factorization.draw_coefficients(rng)[context.form_index][: len(used)]
            np.add.at(shape, used, standardized.shape[1] / 2)
            np.add.at(rate, used, (standardized**2).sum(axis=1) / precision[used] / 2)
        return {PRECISION: rng.gamma(shape) / rate}, 0.0
