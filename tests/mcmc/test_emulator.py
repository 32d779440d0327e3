import numpy as np
import pytest

from bkm.adaptation.emulator_fit import fit_emulator


def draw_points(rng, count):
    """The amplitude, a scale that is always active, and one that is small and often inactive."""
    points = np.exp(rng.normal([0, 0, -5], [0.3, 0.3, 2.0], (count, 3)))
    points[:, 2] *= rng.random(count) < 0.5
    return points


def compute_log_likelihood(points):
    return -5 * (np.log(points[:, :2]) ** 2).sum(axis=1) - 2 * np.log1p(points[:, 2] / 5e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_scale_far_below_its_typical_value_is_distinguished_from_zero(seed):
    rng = np.random.default_rng(seed)
    training, test = draw_points(rng, 200), draw_points(rng, 500)
    results = np.c_[compute_log_likelihood(training), np.zeros((200, 2))]
    emulator = fit_emulator(training, results, training, scalar_count=1, max_size=200)
    plausible = test[compute_log_likelihood(test) > -6]
    assert np.std(emulator.predict(plausible) - compute_log_likelihood(plausible)) < 0.03
