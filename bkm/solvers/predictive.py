"""The Gaussian posterior of each term at new rows."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from bkm.arrays import Array
from bkm.covariances import Accuracy, ClusterCovariance, ExplicitCovariance
from bkm.linalg.triangular import multiply_transposed
from bkm.solvers.noise import ClusteredNoise, CorrelatedNoise
from bkm.solvers.system import GaussianSystem


class Predictive:
    """At a new row the terms sum to φ·a + g, where g has variance k and covariance c with N's part.

    In the notation of `GaussianSystem`, with h = φ − c N⁻¹G, its posterior has

        mean φ·E[a] + c α,      variance k − c N⁻¹c' + h Λ⁻¹h'.

    `inputs` holds the new rows once for each form, as its term prepared them.
    """

    def __init__(self, system: GaussianSystem) -> None:
        self.system, self.forms = system, system.forms

    def compute_moments(self, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """The mean (rows, m) and variance (rows, 1) of the sum of the terms."""
        system, pairs = self.system, list(zip(self.forms, inputs, strict=True))
        extensions = [form.extend(x) for form, x in pairs]
        blocks = [extension.features for extension in extensions]
        filled = [block for block in blocks if block.size]
        features = filled[0] if len(filled) == 1 else np.hstack(blocks)
        variance = sum(extension.variance for extension in extensions)
        mean = features @ system.coefficient_mean
        codes = [x for form, x in pairs if isinstance(form, ClusterCovariance)]
        crosses = [extension.cross for extension in extensions if extension.cross is not None]
        if crosses and isinstance(system.whitener, CorrelatedNoise):
            if isinstance(noise := system.noise, ClusteredNoise):
                crosses.append(noise.sd**2 * (codes[0][:, None] == noise.clusters.codes))
            cross = reduce(np.add, crosses)
            mean += cross @ system.alpha
            white_cross = system.whitener.whiten_rows(cross)
            variance = variance - np.einsum("ij,ij->i", white_cross, white_cross)
            features = features - white_cross @ system.white_features
        elif isinstance(noise := system.noise, ClusteredNoise):
            offset, loading, effect_variance = self._get_cluster_conditional(codes[0])
            mean += offset - loading @ system.coefficient_mean
            features, variance = features - loading, variance + effect_variance - noise.sd**2
        white = multiply_transposed(features, system.coefficient_root, overwrite=True)
        return mean, (np.maximum(variance, 0) + np.einsum("ij,ij->i", white, white))[:, None]

    def draw_terms(
        self, rng: np.random.Generator, inputs: Sequence[Array], accuracy: Accuracy
    ) -> list[Array]:
        """A joint draw (rows, m) of each form, none of which may have a matrix."""
        coefficients = self.system.draw_coefficients(rng)
        return [self.draw_form(rng, i, x, coefficients, accuracy) for i, x in enumerate(inputs)]

    def draw_form(
        self,
        rng: np.random.Generator,
        index: int,
        x: Array,
        coefficients: Array,
        accuracy: Accuracy,
    ) -> Array:
        """One form's function at its inputs x, given the coefficients of all."""
        form, own = self.forms[index], coefficients[self.system.slices[index]]
        # Equal rows must get exactly equal values, so that their contrast is exactly 0.
        distinct, copies = find_distinct_rows(form, x)
        if isinstance(form, ClusterCovariance):
            offset, loading, variance = self._get_cluster_conditional(distinct)
            noise = np.sqrt(variance)[:, None] * rng.standard_normal(offset.shape)
            return (offset - loading @ coefficients + noise)[copies]
        extension = form.extend(distinct)
        residual = form.draw_residual(rng, distinct, extension, accuracy, coefficients.shape[1])
        return (extension.features @ own + residual)[copies]

    @cached_property
    def _cluster_tables(self) -> tuple[Array, Array, Array]:
        """u_g | a ~ N(offset_g − loading_g·a, variance_g), with a last row for new clusters."""
        noise, z = self.system.noise, self.system.observations.z
        assert isinstance(noise, ClusteredNoise)
        columns = np.hstack([z, *(form.features for form in self.forms)])
        means = np.pad(noise.compute_effect_means(columns), ((0, 1), (0, 0)))
        offset, loading = np.hsplit(means, [z.shape[1]])
        return offset, loading, np.r_[noise.effect_variance, noise.sd**2]

    def _get_cluster_conditional(self, codes: Array) -> tuple[Array, Array, Array]:
        offset, loading, variance = self._cluster_tables
        indices = np.minimum(codes, len(variance) - 1)
        return offset[indices], loading[indices], variance[indices]


def find_distinct_rows(form: ExplicitCovariance, x: Array) -> tuple[Array, Array]:
    """The rows of x that the form can tell apart, and each row's index among them."""
    keys = x
    if x.ndim == 2:
        # One key per row sorts much faster than np.unique(axis=0). Adding zero turns −0 into 0.
        active = np.ascontiguousarray(x[:, form.active_columns] + 0.0)
        key_size = active.itemsize * active.shape[1]
        keys = active.view(f"V{key_size}")[:, 0] if key_size else np.zeros(len(x))
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    return x[first], copies
