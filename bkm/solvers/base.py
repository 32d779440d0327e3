"""What every solver offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bkm.covariances import DEFAULT_TOLERANCE, Accuracy, Covariance, ExplicitCovariance
from bkm.observations import PseudoObservations
from bkm.solvers.factorization import Factorization
from bkm.spec import Spec


@dataclass(frozen=True)
class Solver(Spec):
    """Base of all solvers. A subclass chooses each covariance's form, or overrides `factorize`.

    `tolerance` is the variance that a factor may drop, summed over rows, in units of the noise
    variance. A larger one gives a cheaper surrogate of the same model.
    """

    tolerance: float = field(default=DEFAULT_TOLERANCE, kw_only=True)

    has_gradient = True

    def factorize(
        self, covariances: Sequence[Covariance], observations: PseudoObservations
    ) -> Factorization:
        """Factorise z ~ N(0, Σ covariances + noise)."""
        accuracy, n = Accuracy(self.tolerance, observations.information), len(observations.z)
        forms = [self.build_explicit(covariance, accuracy, n) for covariance in covariances]
        return Factorization(forms, observations, accuracy)

    def build_explicit(
        self, covariance: Covariance, accuracy: Accuracy, row_count: int
    ) -> ExplicitCovariance:
        raise NotImplementedError

    def describe_size(self) -> dict[str, float]:
        """What sets its accuracy, for a fit's attributes."""
        return {"tolerance": self.tolerance}

    def specialize_for_prediction(self, covariances: Sequence[Covariance]) -> Solver:
        """The solver for new rows, given the covariances of all terms but the linear one."""
        return self

    def specialize(self, dense_share: float) -> Solver:
        """The solver for a chain in whose warm-up this share of the factorisations were dense."""
        return self
