"""The prior covariance of a term: lazy, and in the explicit forms that solvers ask for."""

from bkm.covariances.base import (
    DEFAULT_TOLERANCE,
    Accuracy,
    Adjoints,
    Covariance,
    ExplicitCovariance,
    Extension,
    FeatureCovariance,
    KnownFeatures,
    ZeroCovariance,
)
from bkm.covariances.clusters import ClusterCovariance, Clusters
from bkm.covariances.kernel import KernelCovariance

__all__ = [
    "DEFAULT_TOLERANCE",
    "Accuracy",
    "Adjoints",
    "ClusterCovariance",
    "Clusters",
    "Covariance",
    "ExplicitCovariance",
    "Extension",
    "FeatureCovariance",
    "KernelCovariance",
    "KnownFeatures",
    "ZeroCovariance",
]
