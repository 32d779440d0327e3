"""Random intercepts."""

import re

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import (
    Accuracy,
    ClusterCovariance,
    Clusters,
    Covariance,
    ExplicitCovariance,
    Extension,
    ZeroCovariance,
)
from bkm.data import Data, DataError, Rows
from bkm.distributions import HalfNormal
from bkm.inputs import RowSubset
from bkm.parameters import Parameter
from bkm.terms.base import Term

MAX_FEATURE_CLUSTERS = 2000
"""Of all columns but the one with the most clusters, since each cluster takes a dense column."""


class ClusterFeatures(ExplicitCovariance):
    """sd² Z Z' through its features sd·Z. Solvers take only one column of clusters as noise."""

    def __init__(self, clusters: Clusters, sd: float) -> None:
        self.count, self.sd = clusters.count, sd
        self.features = self.extend(clusters.codes).features

    def extend(self, x: Array) -> Extension:
        features = self.sd * (x[:, None] == np.arange(self.count))
        return Extension(features, self.sd**2 * (x >= self.count))

    def draw_residual(
        self, rng: np.random.Generator, x: Array, extension: Extension, accuracy: Accuracy, m: int
    ) -> Array:
        return self.sd * (x >= self.count)[:, None] * rng.standard_normal((len(x), m))


class ZeroTerm(Term):
    """What remains of clusters at knots, where they are part of the noise."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count

    def build_covariances(self, values: Values) -> list[Covariance]:
        return [ZeroCovariance(self.row_count)]


class ClusterTerm(Term):
    """An effect N(0, sd²) for each cluster of one column, with sd ~ HalfNormal(`prior_scale`).

    The sd is `cluster_sd`, or with several columns `cluster_sd_<column>`.
    """

    def __init__(self, data: Data, index: int, prior_scale: float) -> None:
        columns = data.schema.clusters
        self.index, self.column = index, list(columns)[index]
        counts = [len(labels) for labels in columns.values()]
        self.clusters = Clusters(data.rows.clusters[data.observed, index], counts[index])
        self.is_noise = self.can_select_rows = index == np.argmax(counts)
        self.max_column_count = 0 if self.is_noise else counts[index]
        self.sd_name, self.labels = "cluster_sd", ["clusters"]
        if len(columns) > 1:
            self.sd_name += "_" + re.sub(r"\W", "_", self.column)  # netCDF refuses some characters
            self.labels = [f"clusters[{self.column}]"]
        self.parameters = [Parameter(self.sd_name, HalfNormal(prior_scale))]

    def build_covariances(self, values: Values) -> list[Covariance]:
        build = ClusterCovariance if self.is_noise else ClusterFeatures
        return [build(self.clusters, values[self.sd_name])]

    def select_rows(self, subset: RowSubset) -> Term:
        return ZeroTerm(len(subset.indices))

    def compute_variances(self, values: Values, draws: list[Array]) -> dict[str, float]:
        return {self.labels[0]: values[self.sd_name] ** 2}

    def prepare_rows(self, rows: Rows) -> Array:
        """Cluster codes. Rows with no cluster each belong to a new one."""
        if not rows.clusters.shape[1]:
            return self.clusters.count + np.arange(len(rows))
        return rows.clusters[:, self.index]


def build_cluster_terms(data: Data, prior_scale: float) -> list[ClusterTerm]:
    terms = [ClusterTerm(data, index, prior_scale) for index in range(len(data.schema.clusters))]
    if len({term.sd_name for term in terms}) < len(terms):
        raise DataError(
            f"The cluster columns {list(data.schema.clusters)} differ only by punctuation, so "
            "their sds would share a name. Rename them."
        )
    if (count := sum(term.max_column_count for term in terms)) > MAX_FEATURE_CLUSTERS:
        raise DataError(
            f"Apart from the column with the most, clusters has {count:,} clusters, and at most "
            f"{MAX_FEATURE_CLUSTERS:,} are supported. Drop a column, or merge clusters."
        )
    return terms
