"""Each transition leaves the posterior invariant, and does not once it is broken on purpose."""

import pytest

from tests.reference.drift import measure_drifts
from tests.reference.drift_cases import CASES, DISTINCT_CASES, MODELS
from tests.reference.monte_carlo import MAX_Z_SCORE


@pytest.mark.parametrize("case", DISTINCT_CASES, ids=str)
def test_the_transition_does_not_drift(case):
    *_, drift = measure_drifts(case, MODELS[case.model])
    print(f"{case}: {drift:.1f} standard errors")
    assert drift < MAX_Z_SCORE


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_fault_is_detected(case):
    with case.fault():
        assert any(drift > MAX_Z_SCORE for drift in measure_drifts(case, MODELS[case.model]))
