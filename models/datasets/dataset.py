"""The record that every loader and simulator returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Dataset:
    """Inputs X (n, p) and an outcome y (n,), with whatever else is known about them."""

    X: pd.DataFrame
    y: np.ndarray
    family: str = "normal"  # or "probit" (y is 0 or 1), "poisson", "negative_binomial", "softmax"
    covariates: pd.DataFrame | None = None
    clusters: np.ndarray | None = None
    offset: np.ndarray | None = None
    folds: np.ndarray | None = None
    groups: dict[str, list[str]] | None = None
    X_test: pd.DataFrame | None = None
    y_test: np.ndarray | None = None
    f_test: np.ndarray | None = None  # the true E[y | x] at X_test
    true_variables: tuple[str, ...] = ()

    def hold_out(self, train: np.ndarray) -> Self:
        """Train on the rows where the mask `train` (n,) is true, and test on the others."""
        if any(part is not None for part in (self.covariates, self.clusters, self.offset)):
            raise ValueError("Cannot hold out rows of data with covariates, clusters or an offset.")
        X, y = self.X, self.y
        training = replace(self, X=X[train], y=y[train], folds=None)
        return replace(training, X_test=X[~train], y_test=y[~train], f_test=None)

    def split(self, n: int, seed: int = 0) -> Self:
        """Train on n random rows and test on the others."""
        return self.hold_out(np.random.default_rng(seed).permutation(len(self.y)) < n)

    def select_first_rows(self, count: int) -> Self:
        names = "X", "y", "covariates", "clusters", "offset", "folds"
        parts = {name: x for name in names if (x := getattr(self, name)) is not None}
        return replace(self, **{name: x[:count] for name, x in parts.items()})

    def label(self, per_class: int, seed: int = 0) -> Self:
        """Keep the labels of `per_class` random rows of each class, and test on the others."""
        shuffled = pd.Series(self.y).sample(frac=1, random_state=seed)
        order = shuffled.groupby(shuffled).cumcount().sort_index()
        return self.hold_out(order.to_numpy() < per_class)

    def error_rate(self, probability: pd.Series) -> float:
        """The share of test rows on the wrong side of ½, given each one's P(y = 1)."""
        return float(np.mean((probability > 0.5) != self.y_test))

    def varying(self) -> Self:
        """Drop the columns that are constant over the training rows."""
        keep = self.X.columns[self.X.max() > self.X.min()]
        X_test = None if self.X_test is None else self.X_test[keep]
        return replace(self, X=self.X[keep], X_test=X_test)
