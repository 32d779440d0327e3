"""Scales with at most one unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bkm.arrays import Array, Values
from bkm.data import DataError, Encoder
from bkm.distributions import LogLogistic
from bkm.parameters import Parameter
from bkm.scales.base import ScalePrior, Scales


@dataclass(frozen=True)
class Fixed(Scales):
    """Known scales, for standardised columns: one number, one per variable, or a dict by name."""

    nu: Any = 1.0

    is_learned = False

    def __post_init__(self) -> None:
        super().__post_init__()
        by_name = isinstance(self.nu, Mapping | pd.Series)
        nu = np.array(list(dict(self.nu).values()) if by_name else self.nu, dtype=float)
        if nu.ndim > 1 or not (np.isfinite(nu) & (nu >= 0)).all():
            raise ValueError(f"Fixed: nu must be finite and not negative, not {self.nu!r}.")
        stored_nu = nu.tolist()
        if by_name:
            stored_nu = dict(zip(map(str, self.nu.keys()), stored_nu, strict=True))
        object.__setattr__(self, "nu", stored_nu)

    def bind(self, variables: Encoder, row_count: int) -> ScalePrior:
        nu, names = self.nu, variables.names
        if isinstance(nu, dict):
            if unmatched := sorted(set(nu) ^ set(names)):
                raise DataError(f"Fixed: nu and the columns of X differ in {unmatched}.")
            nu = [nu[name] for name in names]
        if np.size(nu) not in (1, len(names)):
            raise DataError(f"Fixed: nu has {len(nu)} values and X has {len(names)} variables.")
        return ScalePrior(np.where(variables.constant, 0.0, nu))


@dataclass(frozen=True)
class Shared(Scales):
    """One scale for all p variables: ν_k = total_nu / p, with log total_nu logistic.

    `median` and `spread` are the prior median of total_nu and the logistic scale of its log.
    A PyMC distribution as `median` replaces that prior.
    """

    median: float = 0.5
    spread: float = 1.0

    prior_fields: ClassVar = {"median": "total_nu"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("median", "spread")

    def bind(self, variables: Encoder, row_count: int) -> ScalePrior:
        return SharedPrior(self, ~variables.constant)


class SharedPrior(ScalePrior):
    def __init__(self, spec: Shared, is_varying: Array) -> None:
        super().__init__(np.zeros(len(is_varying)))
        self.share = is_varying / max(is_varying.sum(), 1)
        self.parameters = [Parameter("total_nu", LogLogistic(spec.median, spec.spread))]

    def compute_column_weights(self, x: Array, owner: Array) -> Array:
        return self.share[owner]

    def get_scales(self, values: Values) -> tuple[Array, float]:
        return self.nu, values["total_nu"]

    def get_nu(self, values: Values) -> Array:
        return values["total_nu"] * self.share
