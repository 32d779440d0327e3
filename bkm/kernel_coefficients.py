"""The Student-t coefficients of a prior, which the sampler integrates out.

A covariance with precisions τ has features φ_j/√τ_j, so its function is Σ φ_j c_j with
c_j ~ N(0, 1/τ_j). The PyMC model holds c as a variable: y or `latent` is conditional on it there,
and each recorded draw has an exact draw of it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import KnownFeatures
from bkm.model import CollapsedModel, ModelEvaluation
from bkm.parameters import Coefficients
from bkm.solvers import Factorization

NEGLIGIBLE_PRECISION = 2.0**-100
"""Under this τ no feature is light enough to be dropped, so φ does not depend on the true τ."""


def find_precisions(model: CollapsedModel) -> dict[int, tuple[str, Coefficients]]:
    """Each vector of precisions' name and its coefficients, by the index of their covariance."""
    return {
        index: (parameter.name, parameter.coefficients)
        for term, index in zip(model.terms, model.form_indices, strict=False)
        for parameter in term.parameters
        if parameter.coefficients
    }


def condition_on_coefficients(
    model: CollapsedModel, values: Values, y: Array | None = None
) -> tuple[ModelEvaluation, Array | float]:
    """`condition_on_draw` given c too, and the part (n, m) of η that c contributes."""
    evaluation, parts = _evaluate_features(model, values, y)
    if not parts:
        return evaluation, 0.0
    factorization, mean = evaluation.factorization, np.zeros((model.row_count, 1))
    forms = list(factorization.forms)
    for index, (node, used, features) in parts.items():
        coefficients = values[node.name].reshape(len(node.precision_indices), -1)
        mean = mean + features @ coefficients[used]
        forms[index] = KnownFeatures(forms[index].features[:, len(used) :])
    observations = replace(factorization.observations, z=factorization.observations.z - mean)
    conditioned = Factorization(forms, observations, factorization.accuracy)
    return replace(evaluation, factorization=conditioned), mean


def draw_kernel_coefficients(
    rng: np.random.Generator, model: CollapsedModel, values: Values
) -> Values:
    """An exact draw of each c, (k,) or (k, m), given all other values."""
    if not (precisions := find_precisions(model)):
        return {}
    evaluation, parts = _evaluate_features(model, values, None)
    factorization = evaluation.factorization
    forms = list(factorization.forms)
    sds = {i: values[name][x.precision_indices] ** -0.5 for i, (name, x) in precisions.items()}
    for index, (_, used, features) in parts.items():
        gaussian = forms[index].features[:, len(used) :]
        forms[index] = KnownFeatures(np.hstack([features * sds[index][used], gaussian]))
    posterior = Factorization(forms, factorization.observations, factorization.accuracy)
    standardized, drawn = posterior.draw_coefficients(rng), {}
    for index, (_, node) in precisions.items():
        # Entries that f does not use keep their prior.
        scores = rng.standard_normal((len(sds[index]), model.family.output_count))
        if index in parts:
            used = parts[index][1]
            scores[used] = standardized[index][: len(used)]
        drawn[node.name] = (scores * sds[index][:, None]).reshape(-1, *model.latent_shape[1:])
    return drawn


def _evaluate_features(
    model: CollapsedModel, values: Values, y: Array | None
) -> tuple[ModelEvaluation, dict[int, tuple[Coefficients, Array, Array]]]:
    """The evaluation, and for each form with coefficients: c, its entries in use (k,), φ (n, k)."""
    precisions = find_precisions(model)
    negligible = {
        name: np.full(model.parameters[name].shape, NEGLIGIBLE_PRECISION)
        for name, _ in precisions.values()
    }
    evaluation, parts = model.condition_on_draw(values | negligible, y=y), {}
    for index, (_, node) in precisions.items():
        form: Any = evaluation.factorization.forms[index]
        if form.features.size:
            used = form.coefficient_indices
            features = form.features[:, : len(used)] * NEGLIGIBLE_PRECISION**0.5
            parts[index] = node, used, features
    return evaluation, parts
