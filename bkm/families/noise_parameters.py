"""The parameters of `NormalMixture`'s noise."""

from dataclasses import replace

import numpy as np

from bkm.arrays import Array, Values
from bkm.distributions import Categorical, Gaussian, LogLogistic, PointMassMixture
from bkm.families.noise_shape import NoiseShape, build_noise_shape
from bkm.families.variance_design import VarianceDesign
from bkm.parameters import Parameter, declare_auxiliary

TAIL_SPREAD, SKEW, COMPONENT = "tail_spread", "noise_skew", "noise_component"
FEATURE, SLOPE = "noise_feature", "noise_slope"

TAIL_PRIOR = LogLogistic(0.55, 0.25)
"""It has little mass near 0, so that normal data soon settle on exactly 0."""
SKEW_PRIOR, SLOPE_PRIOR = Gaussian(1.5), Gaussian(0.5)
SLOT_COUNT, EMPTY_PROBABILITY = 3, 0.85


def declare_shape_parameters() -> list[Parameter]:
    """σ is the noise's sd, so their mixing shows in σ, which is monitored."""
    tail_spread = declare_auxiliary(TAIL_SPREAD, PointMassMixture(TAIL_PRIOR))
    skew = declare_auxiliary(SKEW, SKEW_PRIOR)
    return [replace(x, accepts_hyperprior=True) for x in (tail_spread, skew)]


def declare_variance_parameters(feature_count: int) -> list[Parameter]:
    """Each slot holds the number of a feature of the `VarianceDesign`, or 0, and its slope."""
    probabilities = np.full(feature_count + 1, (1 - EMPTY_PROBABILITY) / feature_count)
    probabilities[0] = EMPTY_PROBABILITY
    return [
        declare_auxiliary(FEATURE, Categorical(probabilities), noise_slot=SLOT_COUNT),
        declare_auxiliary(SLOPE, SLOPE_PRIOR, noise_slot=SLOT_COUNT),
    ]


def select_noise_values(values: Values) -> Values:
    """All of the noise's parameters but the components."""
    names = ("sigma", TAIL_SPREAD, SKEW, FEATURE, SLOPE)
    return {name: values[name] for name in names if name in values}


def get_shape(values: Values) -> NoiseShape:
    tail_spread = float(values.get(TAIL_SPREAD, 0))
    skew = float(values[SKEW]) if tail_spread else 0.0
    return build_noise_shape(tail_spread, skew, TAIL_SPREAD in values)


def compute_log_sds(design: VarianceDesign, values: Values) -> Array:
    """log σ·s(x) at the design's rows."""
    log_sds = np.empty(len(design.rows))
    log_sds.fill(np.log(values["sigma"]))
    for slot, number in enumerate(values[FEATURE].tolist() if FEATURE in values else ()):
        if number:
            log_sds += values[SLOPE][slot] * design.get_feature(number)
    return log_sds
