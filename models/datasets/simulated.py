"""Simulated data sets, each drawn from a seed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn import datasets as bundled

from models.datasets.dataset import Dataset

TEST_ROWS, MAX_TEST_CELLS, MIN_TEST_ROWS = 1000, 2_000_000, 100
"""Wide tables get fewer test rows, which would otherwise take more memory than the fit."""


def _build_table(x: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x, columns=[f"x{k + 1}" for k in range(x.shape[1])])


def _simulate(
    draw_x: Callable,
    mean: Callable,
    observe: Callable,
    n: int,
    p: int,
    active: list[int],
    **known: Any,
) -> Dataset:
    """Draw training X and y, then test X and y, with y = observe(mean(X))."""
    if p < max(active):
        raise ValueError(f"This task depends on x{max(active)}, but p is {p}.")

    def draw(rows: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        X = _build_table(draw_x(size=(rows, p)))
        f = mean(X).to_numpy()
        return X, observe(f), f

    X, y, _ = draw(n)
    X_test, y_test, f_test = draw(min(TEST_ROWS, max(MAX_TEST_CELLS // p, MIN_TEST_ROWS)))
    names = tuple(f"x{k}" for k in active)
    return Dataset(X, y, X_test=X_test, y_test=y_test, f_test=f_test, true_variables=names, **known)


def friedman(n: int = 200, p: int = 20, seed: int = 0, noise_df: float = 0) -> Dataset:
    """y = 10 sin(π x1 x2) + 20 (x3 − ½)² + 10 x4 + 5 x5 + N(0, 1), x uniform (Friedman 1991).

    With `noise_df`, the noise is Student-t.
    """

    def mean(X: pd.DataFrame) -> pd.Series:
        return 10 * np.sin(np.pi * X.x1 * X.x2) + 20 * (X.x3 - 0.5) ** 2 + 10 * X.x4 + 5 * X.x5

    rng = np.random.default_rng(seed)
    add_noise = (lambda f: f + rng.standard_t(noise_df, len(f))) if noise_df else rng.normal
    return _simulate(rng.uniform, mean, add_noise, n, p, [1, 2, 3, 4, 5])


def smooth(n: int = 200, p: int = 20, seed: int = 0) -> Dataset:
    """y = 8 exp(−(x2² + x5²)/2) + 4 tanh(x7) + x7 x10 + N(0, 1), x standard normal."""

    def mean(X: pd.DataFrame) -> pd.Series:
        return 8 * np.exp(-(X.x2**2 + X.x5**2) / 2) + 4 * np.tanh(X.x7) + X.x7 * X.x10

    rng = np.random.default_rng(seed)
    return _simulate(rng.normal, mean, rng.normal, n, p, [2, 5, 7, 10])


def probit(n: int = 200, p: int = 10, seed: int = 0) -> Dataset:
    """y = 1 when 2 (x1² + x2² − 1.4) + N(0, 1) > 0, x standard normal."""

    def latent(X: pd.DataFrame) -> pd.Series:
        return 2 * (X.x1**2 + X.x2**2 - 1.4)

    rng = np.random.default_rng(seed)
    data = _simulate(
        rng.normal, latent, lambda f: (rng.normal(f) > 0).astype(int), n, p, [1, 2], family="probit"
    )
    return replace(data, f_test=ndtr(data.f_test))


def counts(n: int = 300, p: int = 10, seed: int = 0, family: str = "poisson") -> Dataset:
    """Counts with log E[y] = 1 + sin(2π x1) + 2 x2 x3, x uniform.

    The negative binomial has variance μ + μ²/5.
    """
    rng = np.random.default_rng(seed)
    samplers = {
        "poisson": rng.poisson,
        "negative_binomial": lambda mu: rng.negative_binomial(5, 5 / (5 + mu)),
    }
    if family not in samplers:
        raise ValueError(f"family must be one of {list(samplers)}, not {family!r}.")

    def mean(X: pd.DataFrame) -> pd.Series:
        return np.exp(1 + np.sin(2 * np.pi * X.x1) + 2 * X.x2 * X.x3)

    return _simulate(rng.uniform, mean, samplers[family], n, p, [1, 2, 3], family=family)


def _add_noise(t: np.ndarray, signal: np.ndarray, seed: int) -> Dataset:
    """The signal scaled to sd 7, plus noise of sd 1. Error is judged on the same grid."""
    f = 7 * signal / signal.std()
    y, y_test = np.random.default_rng(seed).normal(f, size=(2, len(f)))
    X = pd.DataFrame({"t": t})
    return Dataset(X, y, X_test=X, y_test=y_test, f_test=f, true_variables=("t",))


def bumps(n: int = 512, seed: int = 0) -> Dataset:
    """Eleven spikes, Σ h_j (1 + |t − t_j| / w_j)⁻⁴ (Donoho and Johnstone 1994)."""
    t = np.arange(1, n + 1) / n
    centers = np.array([10, 13, 15, 23, 25, 40, 44, 65, 76, 78, 81]) / 100
    heights = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
    widths = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
    return _add_noise(t, (1 + np.abs(t[:, None] - centers) / widths) ** -4 @ heights, seed)


def doppler(n: int = 512, seed: int = 0) -> Dataset:
    """A chirp, √(t (1 − t)) sin(2.1π / (t + 0.05)) (Donoho and Johnstone 1994)."""
    t = np.arange(1, n + 1) / n
    return _add_noise(t, np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.05)), seed)


def spikes(n: int = 100, seed: int = 0) -> Dataset:
    """One period of a sine wave, with a narrow peak at 0.3 and a narrow dip at 0.6."""
    t = np.arange(1, n + 1) / n
    peaks = np.exp(-(((t[:, None] - [0.3, 0.6]) / 0.025) ** 2)) @ [3, -3]
    return _add_noise(t, np.sin(2 * np.pi * t) + peaks, seed)


def moons(n: int = 300, seed: int = 0, noise: float = 0.1) -> Dataset:
    """Two interleaved half circles, one per class."""
    x, y = bundled.make_moons(n, noise=noise, random_state=seed)
    return Dataset(_build_table(x), y, "probit")


def circles(n: int = 300, seed: int = 0, noise: float = 0.05) -> Dataset:
    """Concentric circles of radius 1 and ½, one per class."""
    x, y = bundled.make_circles(n, noise=noise, factor=0.5, random_state=seed)
    return Dataset(_build_table(x), y, "probit")


def make_single_index(n: int = 250, p: int = 10, seed: int = 0) -> Dataset:
    """y = 2 sin(1.5 u) + u + N(0, 0.5²) with u = (x1 + x2 − x3 + x4) / 2, x standard normal."""

    def compute_mean(X: pd.DataFrame) -> pd.Series:
        index = (X.x1 + X.x2 - X.x3 + X.x4) / 2
        return 2 * np.sin(1.5 * index) + index

    rng = np.random.default_rng(seed)
    return _simulate(rng.normal, compute_mean, lambda f: rng.normal(f, 0.5), n, p, [1, 2, 3, 4])


def make_lognormal_exposures(n: int = 250, p: int = 10, seed: int = 0) -> Dataset:
    """y = log x1 + 2 x2 / (1 + x2) − ½ log(1 + x3) + N(0, 0.5²).

    log x is standard normal, with correlation 0.5 between columns.
    """

    def draw_exposures(size: tuple[int, int]) -> np.ndarray:
        return np.exp(np.sqrt(0.5) * (rng.normal(size=(size[0], 1)) + rng.normal(size=size)))

    def compute_mean(X: pd.DataFrame) -> pd.Series:
        return np.log(X.x1) + 2 * X.x2 / (1 + X.x2) - 0.5 * np.log1p(X.x3)

    rng = np.random.default_rng(seed)
    return _simulate(draw_exposures, compute_mean, lambda f: rng.normal(f, 0.5), n, p, [1, 2, 3])


def make_weak_linear(n: int = 250, p: int = 40, seed: int = 0) -> Dataset:
    """y = x·β + N(0, 1) with each β_k = ±1/√p, x standard normal."""
    rng = np.random.default_rng(seed)
    coefficients = rng.choice([-1, 1], p) / np.sqrt(p)
    active = list(range(1, p + 1))
    return _simulate(rng.normal, lambda X: X @ coefficients, rng.normal, n, p, active)


def _compute_scores(X: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([2 * X.x1, 2 * np.sin(2 * X.x2), X.x3**2 - 1], axis=1)


def make_heavy_tailed(n: int = 300, p: int = 10, seed: int = 0) -> Dataset:
    """y = 2 x1 + 2 sin(2 x2) + x3² − 1 + Student-t noise with df = 2, x standard normal."""

    def add_noise(f: np.ndarray) -> np.ndarray:
        return f + rng.standard_t(2, len(f))

    rng = np.random.default_rng(seed)
    return _simulate(
        rng.normal, lambda X: _compute_scores(X).sum(axis=1), add_noise, n, p, [1, 2, 3]
    )


def make_three_classes(n: int = 300, p: int = 10, seed: int = 0) -> Dataset:
    """Softmax labels with scores 2 x1, 2 sin(2 x2) and x3² − 1, x standard normal."""
    rng = np.random.default_rng(seed)
    X = _build_table(rng.normal(size=(n, p)))
    y = (_compute_scores(X).to_numpy() + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return Dataset(X, y, "softmax", true_variables=("x1", "x2", "x3"))


def make_clustered_probit(
    n: int = 5000, p: int = 10, seed: int = 0, cluster_count: int = 1200
) -> Dataset:
    """y = 1 when sin x1 + x2 / 2 + b + N(0, 1) > 0, with cluster intercepts b ~ N(0, 0.7²)."""
    rng = np.random.default_rng(seed)
    X, clusters = _build_table(rng.normal(size=(n, p))), rng.integers(cluster_count, size=n)
    latent = np.sin(X.x1) + 0.5 * X.x2 + rng.normal(0, 0.7, cluster_count)[clusters]
    y = (rng.normal(latent) > 0).astype(int)
    return Dataset(X, y, "probit", clusters=clusters, true_variables=("x1", "x2"))
