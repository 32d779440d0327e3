"""The solver for rough functions on tall data, whose cost does not depend on their rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bkm.arrays import Array
from bkm.covariances import Accuracy, Covariance, ExplicitCovariance, KernelCovariance
from bkm.covariances.local import LocalCovariance
from bkm.inputs import ScaledInputs
from bkm.inputs.neighbors import Neighborhoods
from bkm.observations import PseudoObservations
from bkm.solvers.conditional import Conditional
from bkm.solvers.factorization import Factorization
from bkm.solvers.local_predictive import LocalPredictive
from bkm.solvers.low_rank import LowRankSolver
from bkm.solvers.system import GaussianSystem, build_noise
from bkm.solvers.vecchia_noise import VecchiaNoise


@dataclass(frozen=True)
class VecchiaSolver(LowRankSolver):
    """One kernel as a `LocalCovariance`, and the other terms as factors.

    Neighbours are found once, under the scales `nu`, `common_scale` and `warp_weight`. Neighbours
    that followed the hyperparameters would make the marginal likelihood jump.
    """

    nu: Sequence[float] = ()
    common_scale: float = 0.0
    warp_weight: float = 0.0
    neighbor_count: int = 64

    has_gradient = False

    def describe_size(self) -> dict[str, float]:
        return {"neighbor_count": self.neighbor_count}

    def factorize(
        self, covariances: Sequence[Covariance], observations: PseudoObservations
    ) -> Factorization:
        if not (kernels := [x for x in covariances if isinstance(x, KernelCovariance)]):
            return super().factorize(covariances, observations)
        (kernel,) = kernels
        inputs, accuracy = kernel.scaled.inputs, Accuracy(self.tolerance, observations.information)
        metric = ScaledInputs(inputs, np.array(self.nu), self.common_scale, self.warp_weight)
        neighborhoods = inputs.get_cached(
            (*self.nu, self.common_scale, self.warp_weight, self.neighbor_count),
            lambda: Neighborhoods(metric.points, self.neighbor_count),
        )
        local = LocalCovariance(kernel, neighborhoods)
        forms = [local if x is kernel else x.build_factor(accuracy) for x in covariances]
        return VecchiaFactorization(forms, observations, accuracy, metric, neighborhoods)


class VecchiaFactorization(Factorization):
    """Joint draws at all fitted rows at once still come from a factor of capped rank."""

    def __init__(
        self,
        forms: Sequence[ExplicitCovariance],
        observations: PseudoObservations,
        accuracy: Accuracy,
        metric: ScaledInputs,
        neighborhoods: Neighborhoods,
    ) -> None:
        super().__init__(forms, observations, accuracy)
        self.metric, self.neighborhoods = metric, neighborhoods
        self.local = next(form for form in forms if isinstance(form, LocalCovariance))

    @cached_property
    def conditional(self) -> Conditional:
        return self._factored.conditional

    def draw_predictor(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each row from its own posterior, independently. A family's update needs no more."""
        noise = self.observations.variance[:, None]
        variance = np.maximum(noise - noise**2 * self._system.precision_diagonal[:, None], 0)
        mean = self.compute_posterior_mean()
        eta = mean + np.sqrt(variance) * rng.standard_normal(mean.shape)
        return eta, self.draw_coefficients(rng)[0]

    def draw_terms(self, rng: np.random.Generator, inputs: Sequence[Array]) -> list[Array]:
        return self._predictive.draw_terms(rng, inputs, self.accuracy)

    def replace_observations(self, observations: PseudoObservations) -> Factorization:
        geometry = self.metric, self.neighborhoods
        return VecchiaFactorization(self.forms, observations, self.accuracy, *geometry)

    def _compute_loo_precisions(self) -> tuple[Array, Array]:
        return self._predictive.compute_loo_precisions()

    @cached_property
    def _system(self) -> GaussianSystem:
        variance = build_noise(self.forms, self.observations)[1].variance
        whitener = VecchiaNoise(self.local, variance, self.neighborhoods)
        return GaussianSystem(self.forms, self.observations, whitener)

    @cached_property
    def _predictive(self) -> LocalPredictive:
        return LocalPredictive(self._system, self.local, self.metric, self.neighborhoods)
