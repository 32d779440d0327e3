"""What a term gives a solver.

A `Covariance` is lazy: creating it computes nothing. A solver asks it for a matrix or a factor,
and gets an `ExplicitCovariance`. One that has exact features is explicit from the start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bkm.arrays import Array, Values
from bkm.observations import PseudoObservations
from bkm.parameters import Proposal

DEFAULT_TOLERANCE = 0.04
"""The variance that a factor may drop, summed over rows, in units of the noise variance."""


@dataclass(frozen=True)
class Accuracy:
    """A solver's `tolerance`, and the observations' `information`, which gives it a unit."""

    tolerance: float
    information: float

    def get_relative_tolerance(self, amplitude: float) -> float:
        """The share of the prior variance amplitude² that may be dropped."""
        return min(self.tolerance / (self.information * amplitude**2), 0.1)

    def get_relative_norm_tolerance(self, amplitude: float) -> float:
        """The Frobenius norm that may be dropped, over the trace.

        In noise variances, that norm over √2 is the sd of the log marginal likelihood's error.
        """
        return 0.4 * self.tolerance / (self.information * amplitude**2)


@dataclass(frozen=True)
class Adjoints:
    """Gradients of the log marginal likelihood in the parts of an `ExplicitCovariance`."""

    features: Array
    diagonal: Array
    matrix: Array


@dataclass(frozen=True)
class Extension:
    """A term at m new rows: features·a, for its coefficients a, plus a part that they leave out.

    That part has prior `variance` (m,), and covariance `cross` (m, n) with the fitted rows.
    """

    features: Array
    variance: Array | float = 0.0
    cross: Array | None = None


class Covariance:
    """The prior covariance of one Gaussian function at the n labelled rows.

    `is_transported` says that its explicit form implements `transport`.
    """

    is_transported = False

    @property
    def has_high_rank(self) -> bool:
        """Whether an accurate factor is expected to have nearly full rank."""
        return False

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        """An explicit form with no n × n matrix."""
        raise NotImplementedError

    def build_matrix(self, accuracy: Accuracy) -> ExplicitCovariance:
        """An explicit form that is a full matrix, if that is more exact than a factor."""
        return self.build_factor(accuracy)

    def build_cheapest(self, accuracy: Accuracy, break_even_rank: int) -> ExplicitCovariance:
        """A factor, unless its rank would exceed the one at which a matrix costs the same."""
        return self.build_factor(accuracy)


class ExplicitCovariance(Covariance):
    """Cov = F F' + diag(diagonal) + matrix, with F = features (n, r) and matrix (n, n) or None.

    The function is F a plus an independent rest, with coefficients a ~ N(0, I). If it
    `has_fixed_features`, a coefficient means the same at all parameter values. At new rows it
    depends only on the `active_columns` of their inputs.
    """

    features: Array
    diagonal: Array | float = 0.0
    matrix: Array | None = None
    active_columns: Any = slice(None)
    has_fixed_features = False
    is_rank_capped = False
    scale: float = 0.0  # if the function is centred and scaled over the rows, that factor

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self

    def extend(self, x: Array) -> Extension:
        """The function at new rows, given as its term's `prepare_rows` returns them."""
        raise NotImplementedError

    def apply_features(self, x: Array, coefficients: Array) -> Array:
        """The features at new rows times coefficients (r, m)."""
        return self.extend(x).features @ coefficients

    def compute_vjp(self, adjoints: Adjoints) -> Values:
        """The gradient in the unconstrained coordinates of its parameters. Those omitted are 0."""
        return {}

    def draw_residual(
        self, rng: np.random.Generator, x: Array, extension: Extension, accuracy: Accuracy, m: int
    ) -> Array | float:
        """A joint draw (rows, m), at distinct new rows, of what the features leave out."""
        return 0.0

    def transport(
        self,
        observations: PseudoObservations,
        origin: ExplicitCovariance,
        origin_observations: PseudoObservations,
        basis: Array,
    ) -> tuple[ExplicitCovariance, Proposal]:
        """Move auxiliary parameters deterministically, along with a proposal made from `origin`.

        The map must be its own inverse. `basis` (n, q) spans the linear term, orthonormally.
        """
        return self, ({}, 0.0)


class KnownFeatures(ExplicitCovariance):
    """Cov = F F' at the fitted rows alone."""

    def __init__(self, features: Array) -> None:
        self.features = features


class FeatureCovariance(ExplicitCovariance):
    """f(x) = compute_features(x)·a. `features` (n, r) is that function at the labelled rows."""

    def __init__(self, features: Array, compute_features: Callable[[Array], Array]) -> None:
        self.features, self.compute_features = features, compute_features

    def extend(self, x: Array) -> Extension:
        return Extension(self.compute_features(x))


class FeatureMatrix(ExplicitCovariance):
    """A form that has features alone, as the matrix F F'."""

    def __init__(self, factor: ExplicitCovariance) -> None:
        self.factor, self.matrix = factor, factor.features @ factor.features.T
        self.features, self.scale = factor.features[:, :0], factor.scale

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.factor

    def extend(self, x: Array) -> Extension:
        features = self.factor.extend(x).features
        variance = np.einsum("ij,ij->i", features, features)
        return Extension(features[:, :0], variance, features @ self.factor.features.T)

    def compute_vjp(self, adjoints: Adjoints) -> Values:
        features = 2 * adjoints.matrix @ self.factor.features
        return self.factor.compute_vjp(replace(adjoints, features=features))


class ZeroCovariance(ExplicitCovariance):
    """f = 0."""

    active_columns = slice(0)

    def __init__(self, row_count: int) -> None:
        self.features = np.zeros((row_count, 0))

    def extend(self, x: Array) -> Extension:
        return Extension(np.zeros((len(x), 0)))
