"""The heat kernel of a neighbour graph over all rows, labelled or not."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, FeatureCovariance
from bkm.data import Data
from bkm.distributions import LogLogistic
from bkm.inputs import Inputs, ScaledInputs
from bkm.kernels import RBF, Formula, Kernel
from bkm.parameters import Parameter
from bkm.priors.base import Prior
from bkm.scales import Fixed, Scales

MAX_CACHED_BYTES = 300e6
ONE_WAY_WEIGHT = 0.02
"""The share of its weight that an edge keeps if only one end counts the other as a neighbour.
Such edges are the usual bridges between clusters."""


@dataclass(frozen=True)
class Diffusion(Prior):
    """f = Σ_j exp(−t λ_j / 2) a_j φ_j, over the eigenpairs of a graph's random-walk Laplacian.

    Rows i and j are joined with weight max(exp(−d_ij² / (h_i h_j)), e^−5) when each is among the
    other's nearest neighbours, and 2% of that if just one is. h_i is the distance from row i to
    its `width_neighbour`-th. Distances are between columns scaled to their range, times any
    `Fixed` scales. Modes with λ_j ≥ 0.75 are dropped, and the diffusion time t is learned.

    A new row takes one step of the walk: φ_j(x) = Σ_i P(x, i) φ_j(x_i) / (1 − λ_j).

    Parameters
    ----------
    neighbours, width_neighbour
        As above.
    rank
        The number of eigenpairs kept, at most.
    time
        The prior median of t, whose logarithm is logistic with scale 1; or a PyMC distribution.
    """

    neighbours: int = 12
    width_neighbour: int = 7
    rank: int = 100
    time: float = 100.0

    uses_unlabelled = True
    uses_kernel = False
    prior_fields: ClassVar = {"time": "diffusion_time"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("neighbours", "width_neighbour", "rank", whole=True)
        self.require_positive("time")

    def get_default_scales(self, data: Data) -> Scales:
        return Fixed()

    def check_compatibility(self, kernel: Kernel, scales: Scales, row_count: int) -> None:
        if not isinstance(scales, Fixed):
            raise ValueError(
                f"Diffusion builds its graph once, so it cannot learn {type(scales).__name__} "
                "scales. Leave scales out, or pass Fixed."
            )
        if not isinstance(kernel, RBF):
            raise ValueError(f"Diffusion has a kernel of its own, so it cannot use {kernel!r}.")

    def declare_parameters(self, inputs: Inputs) -> list[Parameter]:
        return [Parameter("diffusion_time", LogLogistic(self.time, 1.0))]

    def build_covariance(
        self, kernel: Formula, scaled: ScaledInputs, values: Values, amplitude: float
    ) -> Covariance:
        graph = scaled.inputs.get_cached(self, lambda: Graph(self, scaled))
        heat = np.exp(-values["diffusion_time"] * (graph.rates - graph.rates.min()))
        loadings = amplitude * np.sqrt(heat / (heat @ graph.variances))
        features = graph.vectors[: scaled.inputs.labelled_count] * loadings
        return FeatureCovariance(features, lambda x: graph.extend(x) * loadings)


class Graph:
    """The walk's leading eigenpairs: `rates` λ (r,) and centred `vectors` φ (N, r)."""

    def __init__(self, spec: Diffusion, scaled: ScaledInputs) -> None:
        # scikit-learn takes a second to import, and no other prior needs it.
        from sklearn.neighbors import NearestNeighbors

        self.scaled = scaled
        self.extent = np.ptp(scaled.inputs.x[:, scaled.active_columns], axis=0)
        # Copies of a row are one node, so that f is a function of x.
        nodes, node_of = np.unique(scaled.points / self.extent, axis=0, return_inverse=True)
        count = min(spec.neighbours, len(nodes) - 1)
        self.width_index = min(spec.width_neighbour, count) - 1
        self.nodes, self.search = nodes, NearestNeighbors(n_neighbors=count).fit(nodes)
        distances, neighbours = self.search.kneighbors()
        self.widths = np.maximum(distances[:, self.width_index], 1e-12)
        # The floor keeps an outlier attached; alone, it would be a slow mode of its own.
        weights = self._build_transition_matrix(
            np.exp(np.maximum(self._compute_log_affinity(distances, neighbours), -5)), neighbours
        )
        weights = ONE_WAY_WEIGHT * weights.maximum(weights.T) + (
            1 - ONE_WAY_WEIGHT
        ) * weights.minimum(weights.T)
        walk, vectors = _compute_walk_spectrum(weights, spec.rank)
        self.mean = vectors[node_of].mean(axis=0)
        variances = vectors[node_of].var(axis=0)
        kept = variances > 1e-12 * (variances + self.mean**2)  # the constant is the intercept's
        self.rates, self.variances, self.mean = 1 - walk[kept], variances[kept], self.mean[kept]
        self.at_nodes = vectors[:, kept]
        self.vectors = self.at_nodes[node_of] - self.mean
        self._cache: dict[bytes, Array] = {}

    def extend(self, x: Array) -> Array:
        """φ at new rows (m, r). Every draw asks for the same rows, so results are cached."""
        key = x.tobytes()
        if (vectors := self._cache.get(key)) is None:
            points = self.scaled.scale_rows(x) / self.extent
            distances, neighbours = self.search.kneighbors(points)
            affinity = self._compute_log_affinity(distances, neighbours)
            weights = np.exp(affinity - affinity.max(axis=1, keepdims=True))
            steps = self._build_transition_matrix(
                weights / weights.sum(axis=1, keepdims=True), neighbours
            )
            vectors = steps @ self.at_nodes / (1 - self.rates)
            is_node = np.abs(points - self.nodes[neighbours[:, 0]]).max(axis=1) < 1e-9
            vectors[is_node] = self.at_nodes[neighbours[is_node, 0]]
            if sum(len(k) + v.nbytes for k, v in self._cache.items()) > MAX_CACHED_BYTES:
                self._cache.clear()
            self._cache[key] = vectors
        return vectors - self.mean

    def _compute_log_affinity(self, distances: Array, neighbours: Array) -> Array:
        widths = np.maximum(distances[:, [self.width_index]], 1e-12)
        return -(distances**2) / (widths * self.widths[neighbours])

    def _build_transition_matrix(self, weights: Array, neighbours: Array) -> sparse.csr_array:
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        shape = len(weights), len(self.widths)
        return sparse.csr_array((weights.ravel(), neighbours.ravel(), starts), shape)


def _compute_walk_spectrum(weights: sparse.csr_array, rank: int) -> tuple[Array, Array]:
    """The largest eigenvalues of D⁻¹W, and their right eigenvectors."""
    scale = 1 / np.sqrt(weights.sum(axis=1))
    symmetric = (weights * scale * scale[:, None]).tocsr()
    _, component = connected_components(weights)
    pairs = []
    # Lanczos can miss repeated eigenvalues, and each component repeats the eigenvalue 1.
    for members in (np.flatnonzero(component == label) for label in np.unique(component)):
        block = symmetric[members][:, members]
        if len(members) <= 12 * rank:
            values, vectors = eigh(block.toarray(), driver="evd")
        else:
            start = np.random.default_rng(0).standard_normal(len(members))
            values, vectors = eigsh(block, rank, which="LA", v0=start, tol=1e-9)
        pairs += [(value, members, vector) for value, vector in zip(values, vectors.T, strict=True)]
    pairs.sort(key=lambda pair: -pair[0])
    # Extension divides by the eigenvalue, so the roughest modes are left out.
    kept = max(2, int(component.max()) + 1, sum(pair[0] > 0.25 for pair in pairs[:rank]))
    result = np.zeros((len(scale), kept))
    for column, (_, members, vector) in zip(result.T, pairs, strict=False):
        column[members] = vector * scale[members]
    values = np.array([pair[0] for pair in pairs[:kept]])
    return np.maximum(values, 0.25), result
