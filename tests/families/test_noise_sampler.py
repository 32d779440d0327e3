"""Under a flat likelihood the noise sampler's draws must follow the prior.

This sees errors in the prior ratios that are too small for the drift tests.
"""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from bkm.distributions import HalfNormal
from bkm.families.noise_parameters import SKEW_PRIOR, TAIL_PRIOR
from bkm.families.noise_sampler import NoiseSampler, NoiseState
from bkm.families.noise_shape import RowScores
from tests.reference.cases import MIXTURE, build_collapsed_model, build_default_reference
from tests.reference.faults import drop_scoring_prior, tilt_feature_swap
from tests.reference.monte_carlo import (
    MAX_Z_SCORE,
    assert_agreement,
    compute_z_score,
    estimate_chain_mean,
)

ROW_COUNT, SWEEP_COUNT = 12, 2000


def compute_z_scores():
    """Of the mean and the spread of each parameter's prior quantile, while it is in use."""
    design = build_collapsed_model(*build_default_reference(MIXTURE, ROW_COUNT)).family.design
    priors = {"sigma": HalfNormal(1.0), "tail_spread": TAIL_PRIOR, "noise_skew": SKEW_PRIOR}
    flat = RowScores(0.0, *np.zeros((4, ROW_COUNT)))
    sampler = NoiseSampler(design, priors, partial(NoiseState, scores=flat))
    values = {"sigma": 1.0, "tail_spread": 0.0, "noise_skew": 0.0}
    values |= {"noise_feature": np.zeros(3, dtype=int), "noise_slope": np.zeros(3)}
    rng = np.random.default_rng(1)
    chain = [values := sampler.draw_values(rng, values) for _ in range(SWEEP_COUNT)]
    draws = {name: np.array([x[name] for x in chain]) for name in values}
    has_tails, is_full = draws["tail_spread"] > 0, draws["noise_feature"].T > 0
    features = draws["noise_feature"].T[is_full]
    quantiles = {
        "sigma": stats.halfnorm.cdf(draws["sigma"]),
        "tail_spread": stats.fisk.cdf(draws["tail_spread"][has_tails], 4, scale=0.55),
        "noise_skew": stats.norm.cdf(draws["noise_skew"][has_tails], 0, 1.5),
        "noise_slope": stats.norm.cdf(draws["noise_slope"].T[is_full], 0, 0.5),
        "noise_feature": (features - rng.random(len(features))) / design.feature_count,
    }
    return {
        (name, moment): compute_z_score(estimate_chain_mean(statistic), (expected, 0))
        for name, x in quantiles.items()
        for moment, statistic, expected in [("mean", x, 0.5), ("spread", abs(x - 0.5), 0.25)]
    }


def test_draws_follow_the_prior():
    assert_agreement(compute_z_scores())


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *((name, drop_scoring_prior(name)) for name in ("sigma", "tail_spread", "noise_skew")),
        ("noise_feature", tilt_feature_swap),
    ],
)
def test_the_fault_is_detected(name, fault):
    with fault(), np.errstate(all="ignore"):
        scores = compute_z_scores()
    assert max(abs(scores[name, moment]) for moment in ("mean", "spread")) > MAX_Z_SCORE
