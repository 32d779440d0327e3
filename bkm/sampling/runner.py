"""Advancing one chain by a batch of iterations, as a task that any process can run or rerun."""

import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import CompoundStep

from bkm.adaptation import SamplerSettings
from bkm.adaptation.sharing import share_draws
from bkm.arrays import Array
from bkm.pymc_model.internals import assign_step_methods, flatten_steps, instantiate_steppers
from bkm.pymc_model.step import THREADPOOLS, KernelStep, Point, is_claimed
from bkm.reduction import TallApproximation
from bkm.sampling.sparse_records import compress_draw, stack_draws
from bkm.sampling.step_state import dump_step_state, restore_step_state

type Records = dict[str, dict[str, Array]]
"""Arrays with one entry per iteration, by group and name."""

ARVIZ_STATISTIC_NAMES = {
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
    "model_logp": "lp",
    "tree_size": "n_steps",
}
MAX_CACHED_RUNNERS = 4


@dataclass(frozen=True)
class ChainSnapshot:
    """The complete state of a chain, as plain values and arrays that JSON can store."""

    point: Point
    step_state: dict[str, Any]
    iteration_count: int


class ChainRunner:
    """A model's step methods and the variables to record. It holds no chain between calls."""

    def __init__(
        self,
        model: pm.Model,
        step: Any,
        var_names: Any,
        step_options: dict[str, Any],
        compile_kwargs: dict[str, Any],
        settings: SamplerSettings | None,
    ) -> None:
        if not (kernel_variables := [x for x in model.free_RVs if is_claimed(x)]):
            raise ValueError(
                "This model has no bkm variables. Build it with bkm.regression, "
                "bkm.classification or bkm.kernel_term."
            )
        user_steps = list(step) if isinstance(step, list | tuple) else [step] * (step is not None)
        kernel_steps = [method for method in user_steps if isinstance(method, KernelStep)]
        self.kernel_step = (
            kernel_steps[0]
            if kernel_steps
            else KernelStep(
                kernel_variables, model=model, compile_kwargs=compile_kwargs, settings=settings
            )
        )
        steps = [self.kernel_step, *(method for method in user_steps if method not in kernel_steps)]
        steps, selected = assign_step_methods(model, steps, STEP_METHODS)
        if not any(step_class.name == "nuts" for step_class in selected):
            step_options.pop("nuts", None)  # PyMC rejects options for an unused step method
        instantiate_steppers(
            model,
            steps,
            selected,
            step_kwargs=step_options,
            initial_point=self.kernel_step.default_point,
            compile_kwargs=compile_kwargs,
        )
        # bkm's step is last, so that its factorisation is that of the recorded point.
        self.step = CompoundStep([*steps[1:], self.kernel_step])
        self.initial_step_state = self.step.sampling_state

        adapters = self.kernel_step.adapters
        self.records_log_likelihood = not adapters[0].prefix
        self.kernel_variable_names = set[str]().union(*(adapter.names for adapter in adapters))
        self.recorded_names = [x.name for x in model.unobserved_RVs]
        if var_names is not None:
            if unknown := set(var_names) - set(self.recorded_names):
                raise ValueError(f"var_names has {sorted(unknown)}, which the model lacks.")
            requested = {*var_names, *self.kernel_variable_names}
            self.recorded_names = [name for name in self.recorded_names if name in requested]
        derived = set(self.recorded_names) - self.kernel_variable_names
        derived -= set(self.kernel_step.default_point)
        outputs = [x for x in model.unobserved_value_vars if x.name in derived] if derived else []
        self.derived_names = [x.name for x in outputs]
        self.compute_derived = outputs and model.compile_fn(
            outputs, inputs=model.value_vars, on_unused_input="ignore", **compile_kwargs
        )

    def describe_steps(self) -> list[str]:
        """Return each step method with its variables, such as "Metropolis(count)"."""
        return [
            f"{type(method).__name__}({', '.join(sorted(x.name for x in method.vars))})"
            for method in flatten_steps(self.step)
        ]

    def start_chain(self, rng: np.random.Generator, point: Point, tune: int) -> ChainSnapshot:
        self.step.sampling_state = self.initial_step_state
        self.step.setup_chain(rng, tune, 0)
        self.step.reset_tuning()
        return ChainSnapshot(point, dump_step_state(self.step.sampling_state), 0)

    def advance_chain(
        self, chain: ChainSnapshot, batch_size: int, tune: int, stride: int
    ) -> tuple[ChainSnapshot, Records]:
        """Run `batch_size` iterations. LOO terms are recorded for every `stride`-th draw."""
        kernel_step, end = self.kernel_step, chain.iteration_count + batch_size
        self.step.sampling_state = restore_step_state(self.initial_step_state, chain.step_state)
        point = {name: np.array(chain.point[name]) for name in kernel_step.default_point}
        rows: dict[str, list[dict[str, Any]]] = {
            "posterior": [],
            "sample_stats": [],
            "log_likelihood": [],
        }
        with THREADPOOLS.limit(limits=1):
            for iteration in range(chain.iteration_count, end):
                if iteration == tune:
                    self.step.stop_tuning()
                point, statistics = self.step.step(point)
                rows["posterior"].append(compress_draw(self._compute_draw(point)))
                rows["sample_stats"].append(_merge_statistics(statistics))
                if stride and iteration >= tune and (iteration - tune) % stride == 0:
                    terms = kernel_step.adapters[0].sampler.compute_pointwise(kernel_step.values[0])
                    rows["log_likelihood"].append({"y": terms})
        records = {
            group: {name: stack_draws([row[name] for row in table]) for name in table[0]}
            for group, table in rows.items()
            if table
        }
        kernel_step.release_memory()
        snapshot = ChainSnapshot(point, dump_step_state(self.step.sampling_state), end)
        # A step object that the user passes again must not start from this chain's tuning.
        self.step.sampling_state = self.initial_step_state
        return snapshot, records

    def share_warmup(self, chains: list[ChainSnapshot]) -> list[ChainSnapshot]:
        """The same chains, each of which also holds the others' recent warm-up draws."""
        states = [deepcopy(chain.step_state) for chain in chains]
        saved_samplers = [state["methods"][-1]["chain"][1] for state in states]
        for index in range(len(self.kernel_step.adapters)):
            shared = share_draws([samplers[index] for samplers in saved_samplers])
            for samplers, sampler in zip(saved_samplers, shared, strict=True):
                samplers[index] = sampler
        return [replace(x, step_state=state) for x, state in zip(chains, states, strict=True)]

    def _compute_draw(self, point: Point) -> dict[str, Any]:
        draw = dict(point)
        for adapter, values in zip(self.kernel_step.adapters, self.kernel_step.values, strict=True):
            draw = {adapter.prefix + name: value for name, value in values.items()} | draw
            draw |= adapter.group.compute_deterministics(values)
        if self.compute_derived:
            derived = map(np.array, self.compute_derived(point))
            draw |= dict(zip(self.derived_names, derived, strict=True))
        return {name: draw[name] for name in self.recorded_names}


def _merge_statistics(statistics: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        ARVIZ_STATISTIC_NAMES.get(name, name): value
        for step_statistics in statistics
        for name, value in step_statistics.items()
        if name != "warning"
    }


_THREAD_LOCAL = threading.local()


def advance_reduced_chain(
    runner: ChainRunner, reduction: TallApproximation | None, *arguments: Any
) -> tuple[ChainSnapshot, Records]:
    """`advance_chain`, on a runner that may have been sent before its rows were reduced."""
    if not (adapter := runner.kernel_step.adapters[0]).is_prepared:
        adapter.set_reduction(reduction)
    return runner.advance_chain(*arguments)


def call_with_model(runner: ChainRunner, task: Callable[..., Any], *arguments: Any) -> Any:
    with THREADPOOLS.limit(limits=1):
        return task(runner.kernel_step.adapters[0].collapsed, *arguments)


def call_in_worker(
    key: str, pickled_runner: bytes | None, task: Callable[..., Any], *arguments: Any
) -> Any:
    """Return `task(runner, *arguments)`, or None if this worker must be sent the runner.

    Each thread caches its unpickled runners by `key`.
    """
    runners = vars(_THREAD_LOCAL).setdefault("runners", {})
    if key not in runners:
        if pickled_runner is None:
            return None
        while len(runners) >= MAX_CACHED_RUNNERS:
            runners.pop(next(iter(runners)))
        runners[key] = cloudpickle.loads(pickled_runner)
    return task(runners[key], *arguments)
