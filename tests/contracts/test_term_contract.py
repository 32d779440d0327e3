"""What every `Term` must satisfy, under every prior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from bkm.covariances import ClusterCovariance
from bkm.families import Family
from bkm.kernels import Formula
from bkm.priors import Prior
from bkm.terms import PrecomputedTerm, Term
from tests.contracts import dense
from tests.contracts.cases import FAMILIES, KERNELS, MODELS, get_model

every_model = pytest.mark.parametrize("name", MODELS)


def build_forms(covariance, accuracy):
    return [
        covariance.build_matrix(accuracy),
        covariance.build_factor(accuracy),
        covariance.build_matrix(accuracy).build_factor(accuracy),
        *(covariance.build_cheapest(accuracy, rank) for rank in (0, 35, 1000)),
    ]


def test_every_built_in_implementation_has_a_case():
    models = [get_model(name)[0] for name in MODELS]
    components = [*KERNELS, *FAMILIES, *(model.specification.prior for model in models)]
    components += [term for model in models for term in model.terms]
    exported = [x for module in (bkm, bkm.terms) for x in vars(module).values()]
    bases = (Formula, Family, Prior, Term)
    expected = {x for x in exported if isinstance(x, type) and issubclass(x, bases)} - {*bases}
    assert expected <= set(map(type, components))


@every_model
def test_declared_names_are_consistent(name):
    model, values = get_model(name)
    labels = [label for term in model.terms for label in term.labels]
    assert len(set(labels)) == len(labels)
    for term in model.terms:
        assert len(term.build_covariances(values)) == len(term.labels)
        assert {*term.amplitude_names, *term.gradient_names} <= {x.name for x in term.parameters}
        assert set(term.compute_statistics(values)) == set(term.statistic_names)
        assert all(np.shape(values[x.name]) == x.shape for x in term.parameters)


@every_model
def test_all_forms_agree_at_fitted_and_new_rows(name):
    model, values = get_model(name)
    n, accuracy = model.row_count, dense.get_accuracy(model, values)
    inputs = dense.prepare_inputs(model, is_new=True)
    for covariance, x in zip(model.build_covariances(values), inputs, strict=True):
        expected = dense.compute_joint_covariance(covariance, x, accuracy)
        for form in build_forms(covariance, accuracy):
            assert_allclose(dense.convert_to_matrix(form), expected[:n, :n], atol=1e-7)
            cross, variance = compute_extension_moments(form, x)
            assert_allclose(cross, expected[n:, :n], atol=1e-5)
            assert_allclose(variance, expected.diagonal()[n:], atol=1e-4)
        assert covariance.build_factor(accuracy).matrix is None


@every_model
def test_extension_to_the_fitted_rows_reproduces_the_covariance(name):
    model, values = get_model(name)
    accuracy, inputs = dense.get_accuracy(model, values), dense.prepare_inputs(model, is_new=False)
    for covariance, x in zip(model.build_covariances(values), inputs, strict=True):
        for form in covariance.build_matrix(accuracy), covariance.build_factor(accuracy):
            expected = dense.convert_to_matrix(form)
            cross, variance = compute_extension_moments(form, x)
            # A capped factor's diagonal part is independent between rows, even equal ones.
            assert_allclose(cross + form.diagonal * np.eye(len(x)), expected, atol=1e-6)
            assert_allclose(variance, expected.diagonal(), atol=1e-6)


@every_model
def test_f_is_centred_over_the_fitted_rows(name):
    model, values = get_model(name)
    for term, covariance in zip(model.form_terms, model.build_covariances(values), strict=True):
        # The graph term is centred over the unlabelled rows too.
        if term.is_part_of_f and "graph" not in term.labels:
            features = covariance.build_factor(dense.get_accuracy(model, values)).features
            assert_allclose(features.mean(axis=0), 0, atol=1e-9)


def test_a_precomputed_covariance_is_the_centred_and_scaled_matrix():
    model, values = get_model("precomputed")
    term = next(term for term in model.terms if isinstance(term, PrecomputedTerm))
    n, accuracy = model.row_count, dense.get_accuracy(model, values)
    centring = np.eye(n) - 1 / n
    expected = centring @ term.kernel.matrix[:n, :n] @ centring
    expected *= values["amplitude"] ** 2 / expected.diagonal().mean()
    assert_allclose(
        term.build_covariances(values)[0].build_matrix(accuracy).matrix, expected, atol=1e-9
    )


def compute_extension_moments(form, x):
    """The prior covariance (m, n) of the rows x with the fitted rows, and their variance (m,)."""
    extension = form.extend(x)
    cross = extension.features @ form.features.T
    if isinstance(form, ClusterCovariance):
        cross += form.sd**2 * (x[:, None] == form.clusters.codes)
    elif extension.cross is not None:
        cross += extension.cross
    return cross, (extension.features**2).sum(axis=1) + extension.variance
