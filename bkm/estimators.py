"""scikit-learn estimators over `regression`, `classification`, `sample` and `predict`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.errors import format_list
from bkm.data.outcome import has_class_order
from bkm.data.tables import Table
from bkm.posterior.inclusion import inclusion
from bkm.posterior.prediction import predict
from bkm.priors import Prior
from bkm.pymc_model import classification, regression
from bkm.sampling.sample import sample


class KernelEstimator(BaseEstimator):
    """What the regressor and the classifier share.

    Parameters
    ----------
    kernel, prior, scales, family, warp, main_effects, curved_covariates, dense_linear
        As in `bkm.regression` and `bkm.classification`. None takes the default.
    covariates
        The columns of X that have linear effects and stay out of the kernel: a name or a list of
        names. Integers are column indices, as an array needs.
    clusters
        The name or index of the column of X that holds cluster labels. In `predict`, a label that
        `fit` did not see is a new cluster.
    draws, tune, chains, cores
        As in `bkm.sample`, but on one core by default, since searches run fits in parallel.
    random_state
        An integer makes the fit reproducible.

    Attributes
    ----------
    idata_
        The fit, for ArviZ and for every function of bkm.
    inclusion_
        `bkm.inclusion(idata_)`: each feature's `pip` and `mcse`. Reading it raises `FitError`
        if the scales select no variables.
    n_features_in_, feature_names_in_
        As elsewhere in scikit-learn. A table with named columns may hold text and categories.
    """

    # Defaults for estimators that were pickled without these attributes.
    covariates: Any = None
    clusters: Any = None
    warp: bool | None = None
    main_effects: bool | None = None
    curved_covariates: bool | None = None
    dense_linear: bool = False
    _column_indices: dict[str, list[int]] | None = None

    def __init__(
        self,
        kernel: Any = None,
        prior: Any = None,
        scales: Any = None,
        *,
        family: Any = None,
        covariates: Any = None,
        clusters: Any = None,
        warp: bool | None = None,
        main_effects: bool | None = None,
        curved_covariates: bool | None = None,
        dense_linear: bool = False,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = 1,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.prior, self.scales, self.family = kernel, prior, scales, family
        self.draws, self.tune, self.chains, self.cores = draws, tune, chains, cores
        self.covariates, self.clusters, self.random_state = covariates, clusters, random_state
        self.warp, self.main_effects, self.curved_covariates = warp, main_effects, curved_covariates
        self.dense_linear = dense_linear

    @property
    def inclusion_(self) -> pd.DataFrame:
        check_is_fitted(self, "idata_")
        return inclusion(self.idata_)

    def _validate_rows(self, X: Any, reset: bool) -> Any:
        """A table with named columns stays one, so that bkm encodes it and keeps its names."""
        rows = X
        if not hasattr(X, "columns"):
            rows = check_array(X, estimator=self, ensure_min_samples=3 if reset else 1)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return rows if hasattr(self, "feature_names_in_") else check_array(rows, estimator=self)

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Array]:
        X, y = self._validate_rows(X, reset=True), column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_consistent_length(X, y)
        self._column_indices = self._assign_columns()
        return X, y

    def _assign_columns(self) -> dict[str, list[int]] | None:
        """The column indices of "X", "covariates" and "clusters", or None if all belong to X."""
        covariates, clusters = self._find_columns("covariates"), self._find_columns("clusters")
        if len(clusters) > 1:
            raise ValueError(f"clusters must be one column, not {self.clusters!r}.")
        adjusted = {*covariates, *clusters}
        if len(adjusted) < len(covariates) + len(clusters):
            raise ValueError(
                f"covariates={self.covariates!r} and clusters={self.clusters!r} repeat a column."
            )
        variables = [index for index in range(self.n_features_in_) if index not in adjusted]
        if not variables:
            raise ValueError("covariates and clusters leave no column of X for the kernel.")
        return (
            {"X": variables, "covariates": covariates, "clusters": clusters} if adjusted else None
        )

    def _find_columns(self, parameter: str) -> list[int]:
        """The indices of the columns that the parameter "covariates" or "clusters" names."""
        keys, names = getattr(self, parameter), list(getattr(self, "feature_names_in_", []))
        if keys is None:
            return []
        if np.ndim(keys) > 1:
            raise ValueError(f"{parameter} takes names or indices of columns of X, not a table.")
        indices, count = [], self.n_features_in_
        for key in keys if pd.api.types.is_list_like(keys) else [keys]:
            if isinstance(key, str) and key in names:
                indices.append(names.index(key))
            elif pd.api.types.is_integer(key) and -count <= key < count:
                indices.append(int(key) % count)
            elif names:
                raise ValueError(
                    f"{parameter} names {key!r}, which is not a column of X: {format_list(names)}."
                )
            else:
                raise ValueError(
                    f"{parameter} names {key!r}, but X has {count} unnamed columns. Pass column "
                    'indices, or keep the names with set_output(transform="pandas") in a pipeline.'
                )
        return indices

    def _split_columns(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """The kernel's columns of X, and the keywords `covariates` and `clusters` for the rest."""
        if self._column_indices is None:
            return X, {}
        if isinstance(X, np.ndarray):
            # bkm's default names, assigned before the split so that they count the columns of X.
            X = pd.DataFrame(X, columns=[f"x{index + 1}" for index in range(X.shape[1])])
        parts = {
            role: _safe_indexing(X, indices[0] if role == "clusters" else indices, axis=1)
            for role, indices in self._column_indices.items()
            if indices
        }
        return parts.pop("X"), parts

    def _fit(self, build: Callable[..., Any], X: Any, y: Any, family: Any, **data: Any) -> Self:
        X, adjustments = self._split_columns(X)
        switches = "warp", "main_effects", "curved_covariates", "dense_linear"
        names = "kernel", "prior", "scales", *switches
        options = {name: getattr(self, name) for name in names}
        model = build(X, y, family=family, **options, **data, **adjustments)
        self.idata_ = sample(
            model,
            self.draws,
            tune=self.tune,
            chains=self.chains,
            cores=self.cores,
            random_seed=check_random_state(self.random_state).randint(2**31 - 1),
            progressbar=False,
        )
        return self

    def _predict(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "idata_")
        X, adjustments = self._split_columns(self._validate_rows(X, reset=False))
        return predict(self.idata_, X, **adjustments)


class KernelRegressor(RegressorMixin, KernelEstimator):
    """Bayesian kernel regression with variable selection. See `KernelEstimator` for arguments."""

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior given X (n, p) and y (n,)."""
        return self._fit(regression, *self._validate_training_data(X, y), self.family)

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean (m,) of E[y | x], and if asked its sd, which leaves out the noise."""
        mean, sd = self._predict(X)[["mean", "sd"]].to_numpy(copy=True).T
        return (mean, sd) if return_std else mean


class KernelClassifier(ClassifierMixin, KernelEstimator):
    """Bayesian kernel classification: probit or softmax. See `KernelEstimator` for arguments."""

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior given X (n, p) and labels y (n,).

        Under a prior that learns from unlabelled rows, the label −1 marks one, provided that two
        other classes remain. `classes_` is sorted; `idata_` keeps a categorical's declared order.
        """
        X, labels = self._validate_training_data(X, y)
        if labels.dtype.kind == "f":
            labels = cells.round_near_integers(labels)
        unlabelled, is_unlabelled = None, pd.Series(labels).isin([-1, "-1"]).to_numpy()
        is_semi_supervised = isinstance(self.prior, Prior) and self.prior.uses_unlabelled
        if is_semi_supervised and is_unlabelled.any() and len(set(labels[~is_unlabelled])) > 1:
            unlabelled, _ = self._split_columns(_safe_indexing(X, np.flatnonzero(is_unlabelled)))
            X, labels = _safe_indexing(X, np.flatnonzero(~is_unlabelled)), labels[~is_unlabelled]
            if labels.dtype == object:
                labels = pd.Series(labels).infer_objects().to_numpy()
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        names = [cells.convert_label(label) for label in self.classes_]
        declared = cells.get_declared_labels(Table.from_source(y, "y").get_column())
        order = [names.index(name) for name in cells.sort_labels(names, declared)]
        self._class_columns = np.argsort(order)
        outcome = pd.Categorical(labels, self.classes_[order], ordered=has_class_order(y))
        return self._fit(classification, X, outcome, self.family, unlabelled=unlabelled)

    def predict_proba(self, X: Any) -> Array:
        """Each class's posterior probability (m, classes), in the order of `classes_`."""
        table = self._predict(X)
        probabilities = table.to_numpy()
        if len(self.classes_) == 2:
            probabilities = np.column_stack([1 - table["mean"], table["mean"]])
        return probabilities[:, self._class_columns]

    def predict(self, X: Any) -> Array:
        """The most probable label (m,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
