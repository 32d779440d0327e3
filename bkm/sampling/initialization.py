"""Initial points of the chains."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pymc.exceptions import SamplingError

from bkm.pymc_model.internals import convert_str_to_rv_dict, make_initial_point_fn
from bkm.pymc_model.step import Point
from bkm.sampling.runner import ChainRunner


def draw_initial_points(
    model: pm.Model,
    runner: ChainRunner,
    rngs: list[np.random.Generator],
    initvals: Any,
    jitter_attempts: int,
) -> list[Point]:
    """Return one initial point for each generator in `rngs`.

    The user's continuous variables without an initial value get U(−1, 1) jitter. It is redrawn
    while the log density is not finite, and omitted after `jitter_attempts` attempts.
    bkm's step disperses its own variables.
    """
    user_variables = [x for x in model.free_RVs if x.name not in runner.kernel_variable_names]
    if not user_variables and not initvals:
        return [runner.kernel_step.default_point] * len(rngs)
    is_shared = initvals is None or isinstance(initvals, Mapping)
    overrides = [initvals] if is_shared else list(initvals)
    if not is_shared and len(overrides) != len(rngs):
        raise ValueError(f"initvals has {len(overrides)} entries, but chains={len(rngs)}.")

    @cache
    def compile_initializer(index: int, jitter: bool) -> Any:
        explicit = model.rvs_to_initial_values | convert_str_to_rv_dict(
            model, overrides[index] or {}
        )
        jittered = {
            x
            for x in user_variables
            if jitter and x.dtype.startswith("float") and explicit.get(x) is None
        }
        return make_initial_point_fn(model=model, overrides=overrides[index], jitter_rvs=jittered)

    factors = [*user_variables, *model.potentials]
    factors += [] if runner.records_log_likelihood else model.observed_RVs
    # A few evaluations do not repay Numba's compilation time.
    compute_logp = user_variables and model.compile_fn(
        model.logp(vars=factors),
        inputs=model.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )

    def draw_point(index: int, rng: np.random.Generator) -> Point:
        for attempt in range(jitter_attempts + 1):
            point = compile_initializer(index, attempt < jitter_attempts)(rng.integers(2**30))
            with np.errstate(all="ignore"):
                if not compute_logp or np.isfinite(compute_logp(point)):
                    return point
        raise SamplingError(
            "The model's log density is not finite at the initial point. Pass valid initvals; "
            "model.debug() names the variable."
        )

    return [draw_point(0 if is_shared else index, rng) for index, rng in enumerate(rngs)]
