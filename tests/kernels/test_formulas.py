"""Kernels against scikit-learn and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as sklearn_kernels
from sklearn.metrics import pairwise

import bkm
from benchmarks.reference.algebra import compute_kernel_matrix
from tests.reference.cases import KERNELS

pytestmark = pytest.mark.parametrize("kernel", KERNELS, ids=repr)


def test_blocks_match_scikit_learn(kernel):
    a, b = np.random.default_rng(0).standard_normal((2, 7, 3))
    match kernel:
        case bkm.RBF():
            sklearn_kernel = sklearn_kernels.RBF(0.5**0.5)
        case bkm.Matern():
            sklearn_kernel = sklearn_kernels.Matern(0.5**0.5, nu=kernel.smoothness)
        case bkm.Linear():
            sklearn_kernel = pairwise.linear_kernel
        case _:
            sklearn_kernel = sklearn_kernels.DotProduct(1.0) ** kernel.degree
    expected, origin = sklearn_kernel(a, b), np.zeros((1, 3))
    actual = kernel.compute_block(a, b) + sklearn_kernel(origin, origin)
    assert_allclose(actual, expected, atol=1e-11)
    assert_allclose(compute_kernel_matrix(kernel, a, b, 1.0), expected, atol=1e-12)


def test_slope_is_the_derivative(kernel):
    s = np.geomspace(1e-3, 60, 30)
    difference = (kernel.profile(s * 1.00001) - kernel.profile(s * 0.99999)) / (2e-5 * s)
    assert_allclose(kernel.slope(s.copy()), difference, rtol=1e-5, atol=1e-9)


def test_profile_keeps_its_precision_at_tiny_scales(kernel):
    s = np.array([1e-11])
    power = 0.5 if kernel == bkm.Matern(0.5) else 1
    assert_allclose(power * kernel.profile(s.copy()), s * kernel.slope(s.copy()), rtol=1e-4)
