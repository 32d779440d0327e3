"""Priors that reweight the spectrum of the kernel matrix over all rows, labelled or not.

With H K H = U Δ U', they put f = U β with independent β_j of variance d_j. That is the
representer form f = Σ w_i K(·, x_i) with w = U Δ⁻¹ β, which is how new rows are reached.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, ExplicitCovariance
from bkm.data import Data
from bkm.inputs import Inputs, ScaledInputs
from bkm.kernels import Formula
from bkm.kernels.stationary import Stationary
from bkm.parameters import Parameter, Proposal
from bkm.priors.base import Prior, PriorUpdate, UpdateContext
from bkm.priors.density import find_local_scale
from bkm.priors.heavy_tailed import PRECISION, HeavyTailed
from bkm.priors.spectral_features import (
    SpectralCovariance,
    SpectralFeatures,
    Spectrum,
    StudentTFeatures,
)
from bkm.scales import Scales, Shared

MAX_HEAVY_TAILED_DIRECTIONS = 100
"""Directions after this many have Gaussian coefficients, so that no draw stores an n-vector."""
BAND_STARTS = np.array([6, 18, 42])
"""The first directions of the second, third and fourth bands."""
COARSE_TOLERANCE = 2e-4


@dataclass(frozen=True)
class GaussianMeasure(Prior):
    """f = ∫ K(·, u) Z(du) for Gaussian white noise Z on the rows: independent w, d_j = Δ_j²."""

    uses_unlabelled = True
    uses_knots = True

    def build_covariance(
        self, kernel: Formula, scaled: ScaledInputs, values: Values, amplitude: float
    ) -> Covariance:
        return SpectralCovariance(partial(self._build_features, kernel, scaled), amplitude)

    def _build_features(
        self, kernel: Formula, scaled: ScaledInputs, amplitude: float, relative_tolerance: float
    ) -> ExplicitCovariance:
        # Squaring shrinks the tail of the spectrum, so more of it may be dropped.
        spectrum = Spectrum(kernel, scaled, 0.01 * np.sqrt(relative_tolerance))
        variances = spectrum.values**2
        kept = variances[variances > 0.05 * relative_tolerance]
        return SpectralFeatures(spectrum, kept, amplitude)


@dataclass(frozen=True)
class GPrior(HeavyTailed):
    """The generalised g-prior: Student-t β_j, with d_j = Δ_j / (Δ_j + taper·Δ_1).

    Parameters
    ----------
    taper
        Directions whose eigenvalue is below this share of the largest fade out. 0 gives the
        literal prior, d_j = 1, which needs a `rank`.
    rank
        Keep only this many leading directions. With unlabelled rows the default is one fewer
        than there are labels, so that the labels pick among the rows' main directions.
    banded
        Whether neighbouring directions share a gamma scale, in four bands. Each β_j is Student-t
        either way. With a scale each, the marginal likelihood has many narrow modes in ν, since
        directions trade places as it changes. The default is True, unless `taper` is 0.
    normalised
        Whether, with unlabelled rows and a stationary kernel, the directions are those of the
        kernel divided by the rows' density. They then follow clusters, and not the density's
        peaks. The default is True, unless `taper` is 0.
    """

    taper: float = 0.01
    rank: int | None = None
    banded: bool | None = field(default=None, kw_only=True)
    normalised: bool | None = field(default=None, kw_only=True)

    uses_unlabelled = True
    uses_knots = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("rank", whole=True)
        if self.taper != 0:
            self.require_positive("taper")
        elif self.rank is None:
            raise ValueError("GPrior: taper=0 needs a rank; at full rank f is white noise.")
        for name in "banded", "normalised":
            if (switch := getattr(self, name)) not in (None, True, False):
                raise ValueError(f"GPrior: {name} takes True, False or None, not {switch!r}.")

    @property
    def is_banded(self) -> bool:
        return self.taper > 0 if self.banded is None else self.banded

    @property
    def is_normalised(self) -> bool:
        return self.taper > 0 if self.normalised is None else self.normalised

    @property
    def is_multimodal(self) -> bool:  # type: ignore[override]
        return not self.is_banded

    def get_default_scales(self, data: Data) -> Scales:
        scales, variables = super().get_default_scales(data), data.schema.variables
        if not (self.is_normalised and isinstance(scales, Shared) and data.schema.classes):
            return scales
        x = variables.standardise(np.vstack([data.fitted_rows.values, data.unlabelled]))
        # A few labels are often separable by a smooth function, and would otherwise choose one.
        return Shared(find_local_scale(x, int((~variables.constant).sum())), spread=0.2)

    def get_precision_indices(self, coefficient_indices: Array) -> Array:
        if not self.is_banded:
            return coefficient_indices
        return BAND_STARTS.searchsorted(coefficient_indices, side="right")

    def declare_parameters(self, inputs: Inputs) -> list[Parameter]:
        dim = "band" if self.is_banded else "coefficient"
        return [self.declare_precisions(self._count_coefficients(inputs), dim)]

    def declare_updates(self) -> list[PriorUpdate]:
        propose = self._propose_band if self.is_banded else None
        return [replace(x, propose_marginally=propose) for x in super().declare_updates()]

    def build_covariance(
        self, kernel: Formula, scaled: ScaledInputs, values: Values, amplitude: float
    ) -> Covariance:
        build_features = partial(self._build_features, kernel, scaled, values[PRECISION])
        return SpectralCovariance(build_features, amplitude, is_transported=True)

    def _build_features(
        self,
        kernel: Formula,
        scaled: ScaledInputs,
        precision: Array,
        amplitude: float,
        relative_tolerance: float,
    ) -> ExplicitCovariance:
        # The taper lifts the tail of the spectrum, so less of it may be dropped.
        fine, inputs = max(relative_tolerance * min(1, 4 * self.taper), 1e-12), scaled.inputs
        rank = self.rank or inputs.labelled_count - 1
        # With unlabelled rows only a few leading directions are kept, and a coarse factor finds
        # them, so long as what it drops is small beside the last of them.
        coarse = max(fine, COARSE_TOLERANCE) if len(inputs.x) > 4 * inputs.labelled_count else fine
        is_semi_supervised = len(inputs.x) > inputs.labelled_count
        is_normalised = self.is_normalised and is_semi_supervised and isinstance(kernel, Stationary)
        spectrum = Spectrum(kernel, scaled, coarse, rank, is_normalised)
        if coarse > fine and spectrum.smallest_share < 50 * coarse:
            spectrum = Spectrum(kernel, scaled, fine, rank, is_normalised)
        variances = spectrum.values / (spectrum.values + self.taper)
        count = min(self._count_coefficients(inputs), len(variances))
        indices, prior = self.get_precision_indices(np.arange(count)), self.precision_prior
        return StudentTFeatures(spectrum, variances, amplitude, precision, indices, prior)

    def _propose_band(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Proposal:
        """Redraw one band's τ from its prior."""
        precision = values[PRECISION].copy()
        precision[rng.integers(len(precision))] = self.precision_prior.draw(rng)
        return {PRECISION: precision}, 0.0

    def _count_coefficients(self, inputs: Inputs) -> int:
        count = self.rank or min(MAX_HEAVY_TAILED_DIRECTIONS, inputs.labelled_count - 1)
        return min(count, len(inputs.x))
