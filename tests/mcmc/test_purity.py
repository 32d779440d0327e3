"""A transition changes no argument but the generator, and has no hidden state."""

from copy import deepcopy
from dataclasses import astuple
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_equal

from bkm.records import dump_records
from tests.reference.drift import generate_starts
from tests.reference.drift_cases import DISTINCT_CASES, MODELS


def copy_state(state):
    """Everything in a state that a later transition reads, as plain data."""
    if state is None:
        return None
    factorization = state.evaluation.factorization
    return deepcopy(
        {
            "values": state.values,
            "hyperparameters": state.hyperparameters,
            "log_density": state.log_density,
            "white_noise": state.white_noise,
            "queue": dump_records(state.queue),
            "forms": [(x.features, x.diagonal, x.matrix) for x in factorization.forms],
            "observations": astuple(factorization.observations),
            "alpha": factorization.alpha,
            "surrogate_state": copy_state(state.surrogate_state),
        }
    )


@pytest.mark.parametrize("case", DISTINCT_CASES, ids=str)
@np.errstate(all="ignore")
def test_the_transition_is_pure(case):
    starts = generate_starts(np.random.default_rng(1), case, MODELS[case.model])
    for start_index, (transition, target, state, tuning) in enumerate(islice(starts, 3)):
        for step in range(3):  # later steps start with a queue and a cached surrogate state
            expected = copy_state(state), dump_records(tuning)
            (first, first_info), (second, second_info) = (
                transition(np.random.default_rng([start_index, step]), target, state, tuning)
                for _ in range(2)
            )
            assert_equal((copy_state(state), dump_records(tuning)), expected)
            assert_equal(copy_state(second), copy_state(first))
            assert second_info == first_info
            state = second
