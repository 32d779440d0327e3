"""A kernel as a factor on a few knots, plus a remainder that is evaluated between neighbours."""

import numpy as np

from bkm.arrays import Array
from bkm.covariances.base import Accuracy, ExplicitCovariance
from bkm.covariances.kernel import KernelCovariance, KernelFactor
from bkm.covariances.nystrom import Nystrom
from bkm.inputs.neighbors import Neighborhoods

KNOT_COUNT = 32


class LocalCovariance(KernelFactor):
    """Cov = F F' + R. F carries the long-range part, which neighbours alone would miss in noise.

    `diagonal` is 0, since the solver takes all of R from `compute_remainder`.
    """

    def __init__(self, source: KernelCovariance, neighborhoods: Neighborhoods) -> None:
        order = neighborhoods.order
        knots = order[np.unique(np.linspace(0, len(order) - 1, KNOT_COUNT + 1).astype(int))]
        nystrom = Nystrom(source.kernel, source.scaled, 0.0, KNOT_COUNT, knots=knots)
        self.source = source
        self.fitted = self._build_rows(nystrom, source.scaled.points, nystrom.features)
        super().__init__(nystrom, source.amplitude)
        self.diagonal, self.is_rank_capped = 0.0, False

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.source.build_factor(accuracy)

    def prepare_rows(self, x: Array, features: Array) -> tuple[Array, Array]:
        """New standardised rows with their `features`, in the form of `fitted`."""
        return self._build_rows(
            self.nystrom, self.source.scaled.scale_rows(x), features / self.scale
        )

    def compute_remainder(self, left: Array, right: Array) -> Array:
        """R (…, a, b) / scale², between rows (…, a, ·) and (…, b, ·) of `fitted`'s two arrays."""
        width, right = len(self.active_columns) + 2, right.swapaxes(-1, -2)
        block = self.source.kernel.profile(left[..., :width] @ right[..., :width, :])
        block -= left[..., width:] @ right[..., width:, :]
        return block

    @staticmethod
    def _build_rows(nystrom: Nystrom, points: Array, features: Array) -> tuple[Array, Array]:
        """Two arrays whose products are the kernel's argument, and what to subtract from it."""
        kernel, anchor = nystrom.kernel, nystrom.inducing_points[:1]
        to_anchor = kernel.compute_block(points, anchor) - 0.5 * kernel.compute_block(
            anchor, anchor
        )
        left, right = kernel.augment_points(points)
        explained, ones = features + nystrom.mean, np.ones_like(to_anchor)
        halves = (left, explained, to_anchor, ones), (right, explained, ones, to_anchor)
        left, right = (np.ascontiguousarray(np.hstack(parts)) for parts in halves)
        return left, right
