"""The reference model with censored or missing cells, drawn from their prior given the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from benchmarks.calibration.designs import DesignReference
from benchmarks.reference.algebra import standardize_columns
from bkm.data import read_data

PROPOSAL_COUNT = 60_000


@dataclass
class IncompleteReference(DesignReference):
    """X has two columns, of which the second may have `limit` and both may have NaN.

    The one covariate is 0 or 1, or NaN. Only fitted constants come from the engine: the columns'
    standardisation and their normal scales.
    """

    limit: float = -np.inf

    def __post_init__(self):
        self.given = np.hstack([self.X, self.covariates])
        self.is_censored = self.given < [-np.inf, self.limit, -np.inf]
        self.is_unknown = np.isnan(self.given) | self.is_censored
        self.keywords = {"detection_limits": {"x2": self.limit}, "missing": "impute"}
        y = np.arange(len(self.X)) + 0.5
        data = read_data(self.X, y, kind="real", covariates=self.covariates, **self.keywords)
        self.X, self.covariates = data.rows.values, data.rows.covariates
        self.normal_scales = data.incomplete_table.model.scales
        super().__post_init__()

    def build_arguments(self):
        options = super().build_arguments()[1] | self.keywords
        return self.given[:, :2], options | {"covariates": self.given[:, 2:]}

    @cached_property
    def weighted_tables(self):
        """Completed tables (N, n, 3), and their importance weights under the matrix-t prior."""
        rng, n = np.random.default_rng(0), self.n
        tables = np.tile(self.given, (PROPOSAL_COUNT, 1, 1))
        scores, log_weights = np.empty((PROPOSAL_COUNT, n, 2)), np.zeros(PROPOSAL_COUNT)
        proposal = stats.t(4, scale=1.2)
        for j, scale in self.normal_scales.items():
            scores[..., j] = scale.transform(np.nan_to_num(self.given[:, j], nan=1))
            for i in np.flatnonzero(self.is_unknown[:, j]):
                mass = proposal.cdf(scale.transform(self.limit)) if self.is_censored[i, j] else 1
                scores[:, i, j] = proposal.ppf(mass * rng.random(PROPOSAL_COUNT))
                tables[:, i, j] = scale.invert(scores[:, i, j].clip(-30, 30))
                log_weights -= proposal.logpdf(scores[:, i, j])
        codes = tables[..., 2]
        codes[np.isnan(codes)] = rng.integers(2, size=np.isnan(codes).sum())
        row_covariance = np.eye(n) + 1 + (codes[:, :, None] == codes[:, None])
        scatter = np.eye(2) + scores.mT @ np.linalg.solve(row_covariance, scores)
        log_weights -= (
            np.linalg.slogdet(row_covariance)[1] + (n + 4) / 2 * np.linalg.slogdet(scatter)[1]
        )
        log_weights += special.betaln(1 + codes.sum(axis=1), 1 + n - codes.sum(axis=1))
        return tables, special.softmax(log_weights)

    def draw_completion(self, rng):
        """The reference model at one draw of the cells, and those cells."""
        tables, weights = self.weighted_tables
        table, completed = (
            tables[rng.choice(len(tables), p=weights)],
            DesignReference.__new__(DesignReference),
        )
        covariate = standardize_columns(table[:, 2:], self.covariates)
        design_matrix = np.column_stack([np.ones(self.n), covariate])
        vars(completed).update(vars(self), X=table[:, :2], design_matrix=design_matrix)
        return completed, table[self.is_unknown]

    def draw_joint(self, rng, count):
        """`count` draws that share one draw of the cells."""
        completed, cells = self.draw_completion(rng)
        return completed.draw_joint(rng, count) | {"imputed": np.tile(cells, (count, 1))}
