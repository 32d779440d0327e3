"""Whether interaction shares find an interacting pair, and stay small under an additive truth.

Each data set has 150 rows and 8 columns: independent, correlated at 0.7, or log-normal and
correlated at 0.5. Four random columns have main effects of random shapes. Each data set is fitted
twice: as it is, and with a product of two of those columns' functions added.
"""

import argparse

import numpy as np
import pandas as pd

import bkm
from benchmarks.fits import sample_short_chain
from benchmarks.markdown import print_table
from benchmarks.metrics import Row

ROW_COUNT, COLUMN_COUNT = 150, 8
CORRELATIONS = {"independent": 0.0, "correlated": 0.7, "log-normal": 0.5}
SHAPES = [lambda z: z, lambda z: np.tanh(1.5 * z), lambda z: np.sin(1.3 * z), np.abs, np.square]
INTERACTION_SD = 1.0
"""Beside four main effects of sd 1, the pair's share is about 0.2."""


def score_data_set(
    seed: int, has_interaction: bool, noise_ratio: float, draws: int, tune: int
) -> Row:
    """The shares of one fit beside the true one. `noise_ratio` is the noise's sd over f's."""
    rng, design = np.random.default_rng(seed), list(CORRELATIONS)[seed % len(CORRELATIONS)]
    rho, shared = CORRELATIONS[design], rng.normal(size=(ROW_COUNT, 1))
    z = rho**0.5 * shared + (1 - rho) ** 0.5 * rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    signals = rng.choice(COLUMN_COUNT, 4, replace=False)
    shapes = rng.integers(len(SHAPES), size=6)
    columns = [SHAPES[s](z[:, k]) for s, k in zip(shapes, [*signals, *signals[:2]], strict=True)]
    *main_effects, left, right = ((x - x.mean()) / x.std() for x in columns)
    coefficient = INTERACTION_SD * has_interaction
    f = rng.choice([-1, 1], 4) @ main_effects + coefficient * left * right
    y = f + noise_ratio * f.std() * rng.normal(size=ROW_COUNT)
    # With independent columns these five standardised terms are uncorrelated.
    true_share = coefficient**2 / (4 + coefficient**2)

    X = pd.DataFrame(np.exp(z) if design == "log-normal" else z).add_prefix("x")
    fit = sample_short_chain(
        bkm.regression(X, y), seed, tune, draws, compute_convergence_checks=False
    )
    shares, pair = (
        bkm.compute_interaction_shares(fit, draws=draws // 2),
        set(X.columns[signals[:2]]),
    )
    is_pair = (shares["first"].isin(pair) & shares["second"].isin(pair)) & has_interaction
    row = {"design": design, "largest null share": shares["mean"][~is_pair].max()}
    if has_interaction:
        found = shares[is_pair].iloc[0]
        row["pair is first"] = is_pair.iloc[0] and found["mean"] > shares["mean"].iloc[1]
        row["pair's share"] = found["mean"]
        row["covered"] = found["lower"] <= true_share <= found["upper"]
    return row


def summarize_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Means by design and over all, with the worst of the largest null shares."""
    groups = pd.concat([scores, scores.assign(design="all")]).groupby("design", sort=False)
    table = groups.mean().assign(worst=groups["largest null share"].max(), count=groups.size())
    return table.reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100, help="data sets (default 100)")
    parser.add_argument("--noise", type=float, default=0.5, help="noise sd over f's (default 0.5)")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed (default 1000)")
    parser.add_argument("--draws", type=int, default=150, help="draws per fit (default 150)")
    parser.add_argument("--tune", type=int, default=100, help="warm-up iterations (default 100)")
    options = parser.parse_args()
    settings = options.noise, options.draws, options.tune
    for title, has_interaction in ("One interacting pair", True), ("Additive truth", False):
        seeds = range(options.seed, options.seed + options.replicates)
        scores = pd.DataFrame(score_data_set(x, has_interaction, *settings) for x in seeds)
        print_table(title, summarize_scores(scores))


if __name__ == "__main__":
    main()
