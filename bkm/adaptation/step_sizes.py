"""Robbins–Monro adaptation of the transitions' step sizes."""

from typing import NamedTuple

import numpy as np

from bkm.adaptation.history import WarmupHistory
from bkm.mcmc.state import TransitionInfo


class StepSizeRule(NamedTuple):
    initial: float
    target_acceptance: float
    maximum: float
    minimum: float = 1e-4


RULES = {
    "pcn": StepSizeRule(0.3, 0.28, 1.95),
    "add_delete": StepSizeRule(0.5, 0.3, 12.0, minimum=0.4),
    "nuts": StepSizeRule(0.1, 0.9, 1.0),
    "latent": StepSizeRule(0.4, 0.75, np.pi / 4),
    "noncentered": StepSizeRule(0.3, 0.4, 2.0),
    "imputation": StepSizeRule(1.0, 0.4, 1.0),
}
INITIAL_STEP_SIZES = {name: rule.initial for name, rule in RULES.items()}


def adapt_step_sizes(
    step_sizes: dict[str, float], info: TransitionInfo, history: WarmupHistory
) -> dict[str, float]:
    """Record a draw's acceptance probabilities, and move each log step size toward its target.

    Within a window the gain falls as 1/√count, then as 1/count, so that the result reflects the
    whole window and not a last stay in the posterior's tail.
    """
    changes = dict.fromkeys(RULES, 0.0)
    for name, probability in info.acceptance_probabilities:
        history.record_statistic(name, probability)
        if name in RULES:
            count = 1 + history.statistics[name][0]
            gain = min(count**-0.5, 6 / count)
            changes[name] += gain * (probability - RULES[name].target_acceptance)
    adapted = {}
    for name, change in changes.items():
        # A draw's proposals all used one step size, so their sum could overshoot.
        step_size = step_sizes[name] * np.exp(min(max(change, -1), 1))
        adapted[name] = float(min(max(step_size, RULES[name].minimum), RULES[name].maximum))
    return adapted
