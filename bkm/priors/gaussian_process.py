"""The Gaussian process prior."""

from dataclasses import dataclass

from bkm.arrays import Values
from bkm.covariances import Covariance, KernelCovariance
from bkm.covariances.nystrom import get_default_max_rank
from bkm.inputs import ScaledInputs
from bkm.kernels import Formula, Kernel
from bkm.priors.base import Prior
from bkm.scales import Fixed, Scales


@dataclass(frozen=True)
class GaussianProcess(Prior):
    """f ~ GP(0, λK), with λ set by the amplitude. Its mode is kernel ridge regression.

    The rank follows a tolerance on the log marginal likelihood. Past 3,000 rows it is capped, by
    default at between 1,200 and 128 as the rows grow, or at `max_rank`. A cap that binds uses that
    many fixed knots, and carries the variance that they leave out on the diagonal.
    """

    max_rank: int | None = None

    has_main_effects = True
    uses_knots = True
    is_differentiable = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("max_rank", whole=True)

    def check_compatibility(self, kernel: Kernel, scales: Scales, row_count: int) -> None:
        if not kernel.has_scales and not isinstance(scales, Fixed):
            raise ValueError(
                f"A precomputed kernel has no scales for {type(scales).__name__} to learn. "
                "Leave scales out, or add a kernel such as bkm.RBF() to it."
            )

    @property
    def is_reducible(self) -> bool:
        return self.max_rank is None

    def get_max_rank(self, row_count: int) -> int:
        return self.max_rank or get_default_max_rank(row_count)

    def build_covariance(
        self, kernel: Formula, scaled: ScaledInputs, values: Values, amplitude: float
    ) -> Covariance:
        row_count = scaled.inputs.labelled_count
        max_rank = self.get_max_rank(row_count)
        has_cap = self.max_rank is not None or max_rank < row_count
        return KernelCovariance(kernel, scaled, amplitude, max_rank if has_cap else None)
