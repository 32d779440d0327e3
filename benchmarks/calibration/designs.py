"""The study designs, written independently of the engine on top of the reference model."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special, stats

import bkm
from benchmarks.reference import ReferenceModel
from benchmarks.reference.model import SWITCHES

FOLLOW_UP = 2.0
"""The time at which every row that has had no event is censored."""


def draw_grouped_scales(rng, scales, count):
    """ν (count, p), where `scales.groups` lists each variable's group as 0, 1, …"""
    groups = np.array(scales.groups, dtype=int)
    group_count, sizes = groups.max() + 1, np.bincount(groups)
    rate = rng.exponential(1 / scales.slab_scale, (count, 1))
    is_active = rng.random((count, group_count)) < rng.beta(1, group_count / 3, (count, 1))
    if scales.within_group == "all":
        return (is_active * rng.exponential(size=is_active.shape) / rate / sizes)[:, groups]
    nu = is_active[:, groups] * rng.exponential(size=(count, len(groups))) / rate
    for group, size in enumerate(sizes):
        member_count = rng.integers(1, size + 1, (count, 1)) if scales.within_group == "any" else 1
        nu[:, groups == group] *= rng.random((count, size)).argsort(axis=1) < member_count
    return nu


def build_baseline(family, increments):
    """Cell edges (M + 1,) and log hazards (N, M), with eight cells between two knots."""
    knots = np.array(family.knots)
    inner = [np.geomspace(a, b, 9)[1:] for a, b in pairwise(knots)]
    edges = np.concatenate([[0, knots[0]], *inner, [np.inf]])
    at_knots = np.column_stack([np.zeros(len(increments)), increments.cumsum(axis=1)])
    centres = np.r_[knots[0], np.sqrt(edges[1:-2] * edges[2:-1]), knots[-1]]
    log_hazards = np.array([np.interp(np.log(centres), np.log(knots), x) for x in at_knots])
    return edges, log_hazards - log_hazards.mean(axis=1, keepdims=True)


@dataclass
class DesignReference(ReferenceModel):
    """`modifier_count` last columns of X are modifiers, and `scales.always` must name them.

    `crossed_clusters` is a second column of clusters, and `entry` the times of delayed entry. A
    survival outcome is its time, negated if it is censored.
    """

    modifier_count: int = 0
    crossed_clusters: np.ndarray | None = None
    entry: np.ndarray | None = None

    def build_arguments(self):
        """X, and the builder's keywords."""
        names = (
            "family",
            "prior",
            "scales",
            "kernel",
            "covariates",
            "clusters",
            "unlabelled",
            *SWITCHES,
        )
        options = {name: getattr(self, name) for name in names}
        X = pd.DataFrame(self.X, columns=[f"x{k + 1}" for k in range(self.p)])
        if self.graph:
            del options["prior"]
        else:
            del options["unlabelled"]
        if self.modifier_count:
            X, modifiers = X.iloc[:, : -self.modifier_count], X.iloc[:, -self.modifier_count :]
            options |= {"modifiers": modifiers, "covariates": None}
            options["scales"] = replace(self.scales, always=None)
        if self.crossed_clusters is not None:
            options["clusters"] = {"first": self.clusters, "second": self.crossed_clusters}
        return X, options

    def build_pymc_model(self, y):
        X, options = self.build_arguments()
        if self.family.kind == "time":
            return bkm.survival(X, np.abs(y), y > 0, self.entry, **options)
        return (bkm.classification if self.family.kind == "class" else bkm.regression)(
            X, y, **options
        )

    def draw_hyperparameters(self, rng, count):
        draws, family = super().draw_hyperparameters(rng, count), self.family
        if getattr(self.scales, "groups", None):
            draws["nu"] = draw_grouped_scales(rng, self.scales, count)
        if self.crossed_clusters is not None:
            sd = family.cluster_sd * family.scale
            draws["cluster_sd_second"] = np.abs(rng.normal(0, sd, count))
        if isinstance(family, bkm.OrderedProbit):
            draws["cutpoint_gap"] = rng.exponential(2.5, (count, family.classes - 2))
        if isinstance(family, bkm.ProportionalHazards):
            shape = count, len(family.knots) - 1
            draws["baseline_increment"] = rng.normal(0, family.increment_sd, shape)
        return draws

    def compute_predictor_covariance(self, draws):
        matrix = super().compute_predictor_covariance(draws)
        if self.crossed_clusters is None:
            return matrix
        is_same_cluster = self.crossed_clusters[:, None] == self.crossed_clusters
        return matrix + draws["cluster_sd_second"][:, None, None] ** 2 * is_same_cluster

    def draw_joint(self, rng, count):
        draws = super().draw_joint(rng, count)
        if self.crossed_clusters is not None:
            effects = rng.standard_normal(
                (count, self.crossed_clusters.max() + 1, self.output_count)
            )
            draws["eta"] += (
                draws["cluster_sd_second"][:, None, None] * effects[:, self.crossed_clusters]
            )
            draws["cluster_sd_first"] = draws.pop("cluster_sd")
        return draws

    def draw_outcomes(self, rng, draws):
        eta = draws["eta"][..., 0]
        if isinstance(self.family, bkm.OrderedProbit):
            latent = eta + rng.standard_normal(eta.shape)
            return (latent[..., None] > self._compute_edges(draws)[:, None, 1:-1]).sum(axis=-1)
        if self.family.kind != "time":
            return super().draw_outcomes(rng, draws)
        # In each cell in turn, an exponential time that counts if it falls within the cell.
        edges, log_hazards = build_baseline(self.family, draws["baseline_increment"])
        starts = np.maximum(edges[:-1], self.entry[:, None])
        rates = np.exp(np.clip(eta[..., None] + log_hazards[:, None], -50, 50))
        times = starts + rng.exponential(size=rates.shape) / rates
        times = np.where(times <= edges[1:], times, np.inf).min(axis=-1)
        return np.where(times < FOLLOW_UP, times, -FOLLOW_UP)

    def compute_log_likelihood(self, draws, y):
        """log p(y_i | η_i, the family's parameters), (N, n)."""
        eta = draws["eta"][..., 0]
        if isinstance(self.family, bkm.OrderedProbit):
            edges = self._compute_edges(draws)
            mass = special.ndtr(edges[:, y + 1] - eta) - special.ndtr(edges[:, y] - eta)
            return np.log(np.maximum(mass, 1e-300))
        if self.family.kind == "time":
            edges, log_hazards = build_baseline(self.family, draws["baseline_increment"])
            ends = np.minimum(edges[1:], np.abs(y)[:, None])
            durations = np.maximum(ends - np.maximum(edges[:-1], self.entry[:, None]), 0)
            at_event = eta + log_hazards[:, np.digitize(np.abs(y), edges, right=True) - 1]
            return (y > 0) * at_event - np.exp(np.minimum(eta, 50)) * (
                np.exp(log_hazards) @ durations.T
            )
        if self.family.kind == "real":
            return stats.norm.logpdf(y, eta, draws["sigma"][:, None])
        return self.build_outcome_distribution(draws).logpmf(y)

    def is_usable(self, y):
        """Whether the builder accepts y, and finds all of the family's classes in it."""
        if self.family.kind == "time":
            return (y > 0).any() and (np.abs(y) > self.entry).all() and len(set(np.abs(y))) > 1
        if self.covariates is not None and (self.covariates == y[:, None]).all(axis=0).any():
            return False
        class_count = getattr(self.family, "classes", 2)
        return len(set(y)) >= class_count and np.abs(y).max() < 1000

    def _compute_edges(self, draws):
        """The cutpoints (N, classes + 1), between −∞ and ∞."""
        gaps = draws["cutpoint_gap"]
        cutpoints = np.column_stack([np.zeros(len(gaps)), gaps.cumsum(axis=1)])
        cutpoints -= cutpoints[:, [self.family.reference]]
        return np.pad(cutpoints, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
