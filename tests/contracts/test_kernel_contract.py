"""What every `Formula` kernel must satisfy."""

from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bkm.spec import from_json, to_json
from tests.contracts.cases import KERNELS

pytestmark = pytest.mark.parametrize("kernel", KERNELS, ids=repr)
A, B = np.split(0.6 * np.random.default_rng(0).normal(size=(20, 3)), [12])


def test_the_profile_is_0_at_0_and_precise_nearby(kernel):
    assert kernel.profile(np.zeros(1)) == 0
    s = np.array([1e-11])
    ratio = kernel.profile(s.copy()) / (s * kernel.slope(s.copy()))
    # A profile that starts as s^q has the ratio 1/q. Cancellation would leave five digits.
    assert_allclose(ratio, ratio.round(), rtol=5e-6)


def test_the_slope_is_the_derivative_of_the_profile(kernel):
    s = np.geomspace(0.01, 5, 12).reshape(3, 4)
    expected = (kernel.profile(s + 1e-6) - kernel.profile(s - 1e-6)) / 2e-6
    assert_allclose(kernel.slope(s.copy()), expected, rtol=1e-5, atol=1e-8)


def test_the_centred_matrix_is_symmetric_and_positive_semidefinite(kernel):
    matrix, centring = kernel.compute_block(A, A), np.eye(len(A)) - 1 / len(A)
    assert_allclose(matrix, matrix.T, atol=1e-7)
    assert np.linalg.eigvalsh(centring @ matrix @ centring).min() > -1e-9


def test_blocks_and_the_diagonal_agree_with_the_full_matrix(kernel):
    matrix = kernel.compute_block(*[np.vstack([A, B])] * 2)
    assert_allclose(kernel.compute_block(A, B), matrix[: len(A), len(A) :], atol=1e-12)
    assert_allclose(kernel.compute_diagonal(A), matrix.diagonal()[: len(A)], atol=1e-7)


def test_the_vjp_agrees_with_finite_differences(kernel):
    rng = np.random.default_rng(1)
    adjoint = rng.normal(size=(len(A), len(B)))
    step_a, step_b = 1e-6 * rng.normal(size=A.shape), 1e-6 * rng.normal(size=B.shape)
    change = kernel.compute_block(A + step_a, B + step_b)
    change -= kernel.compute_block(A - step_a, B - step_b)
    at_a, at_b = kernel.compute_vjp(adjoint * kernel.slope(kernel.compute_argument(A, B)), A, B)
    actual = np.vdot(at_a, step_a) + np.vdot(at_b, step_b)
    assert_allclose(actual, np.vdot(adjoint, change) / 2, rtol=1e-6)


def test_learned_parameters_are_scalar_fields(kernel):
    for parameter in kernel.declare_parameters():
        assert parameter.name in [field.name for field in fields(kernel)]
        assert parameter.shape == ()


def test_json_round_trip(kernel):
    assert repr(from_json(to_json(kernel))) == repr(kernel)
