"""The resumable state of a run, and its stored form in a fit's `sampler_state` group."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from xarray import DataTree

from bkm import storage
from bkm.reduction import TallApproximation
from bkm.sampling.runner import ChainSnapshot, Records
from bkm.sampling.sparse_records import concatenate_draws
from bkm.sampling.trace import assemble_fit
from bkm.spec import from_json, to_json
from bkm.storage import FitError

STATE_GROUP = "sampler_state"
DATA_GROUPS = ("constant_data", "observed_data", storage.REDUCTION_GROUP)


@dataclass
class RunSettings:
    """What a resumed run inherits. `stride` is 0 when LOO terms are not recorded."""

    tune: int
    draws: int
    stride: int
    seed_fingerprint: str | None
    step_methods: list[str]
    elapsed_seconds: float = 0.0


@dataclass(frozen=True)
class RunState:
    """Equally long chains, and the records of their batches over (chain, draw, …)."""

    settings: RunSettings
    chains: list[ChainSnapshot]
    batches: list[Records]
    reduction: TallApproximation | None = None

    @property
    def iteration_count(self) -> int:
        return self.chains[0].iteration_count

    @property
    def draw_count(self) -> int:
        return max(self.iteration_count - self.settings.tune, 0)

    def concatenate_batches(self) -> Records:
        """Return all records. They replace the batches, which frees their memory."""
        records: Records = {}
        for group in dict.fromkeys(name for batch in self.batches for name in batch):
            parts = [batch[group] for batch in self.batches if group in batch]
            records[group] = {
                name: concatenate_draws(name, [part[name] for part in parts]) for name in parts[0]
            }
        self.batches[:] = [records]
        return records

    def is_same_run(self, other: RunState) -> bool:
        """Whether the shorter of the two runs is a prefix of the longer."""
        identities = [
            (len(state.chains), state.settings.tune, state.settings.seed_fingerprint)
            for state in (self, other)
        ]
        if identities[0] != identities[1]:
            return False
        count = min(self.draw_count, other.draw_count)
        if not count:
            return True
        first, second = (state.concatenate_batches()["posterior"] for state in (self, other))
        return first.keys() == second.keys() and all(
            np.array_equal(x[:, :count], second[name][:, :count], equal_nan=True)
            for name, x in first.items()
        )


def build_fit(model: pm.Model, state: RunState) -> DataTree:
    """Return the draws so far, with the `sampler_state` group that resumes them."""
    settings = state.settings
    fit = assemble_fit(model, state.concatenate_batches(), settings.stride)
    if state.draw_count:
        timing = {"sampling_time": settings.elapsed_seconds, "tuning_steps": settings.tune}
        fit["posterior"].attrs.update(timing)
    if state.reduction:
        fit[storage.REDUCTION_GROUP] = storage.encode_reduction(state.reduction)
    names = {group: list(node.data_vars) for group, node in fit.children.items()}
    snapshots = np.array([to_json(vars(chain)) for chain in state.chains], dtype=object)
    fit[STATE_GROUP] = xr.Dataset(
        {"state": ("chain", snapshots)},
        attrs={"settings": to_json(vars(settings)), "variable_names": to_json(names)},
    )
    return fit


def get_sampler_variable_names(fit: DataTree) -> dict[str, list[str]]:
    """Return the variables that `build_fit` wrote, by group. The rest are the user's."""
    return from_json(fit[STATE_GROUP].attrs["variable_names"]) | {STATE_GROUP: ["state"]}


def read_run_state(model: pm.Model, fit: DataTree) -> RunState:
    """Invert `build_fit`. Raise `FitError` unless `fit` is a complete run of `model`."""
    storage.require_resumable(fit)
    if STATE_GROUP not in fit.children or "constant_data" not in fit.children:
        raise FitError("Only a fit made by bkm.sample can be resumed.")
    constants = fit["constant_data"].dataset
    for prefix in storage.find_prefixes(constants):
        storage.decode_model(constants, prefix)
    try:
        settings = RunSettings(**from_json(fit[STATE_GROUP].attrs["settings"]))
        names = get_sampler_variable_names(fit)
        chains = [ChainSnapshot(**from_json(str(x))) for x in fit[STATE_GROUP]["state"].values]
    except (KeyError, TypeError, ValueError) as error:
        raise FitError(
            f"This fit cannot be resumed: its {STATE_GROUP} is damaged, or is from another "
            f"release of bkm ({error!r})."
        ) from error
    _require_same_data(model, fit, names)
    if set(chains[0].point) != {x.name for x in model.value_vars}:
        raise FitError("That fit has other variables than this model, so it cannot be resumed.")

    records = {
        group: {name: fit[group][name].values for name in names[group]}
        for group in names
        if group not in (*DATA_GROUPS, STATE_GROUP) and _has_variables(fit, group, names[group])
    }
    state = RunState(settings, chains, [records], storage.read_reduction(fit))
    if _get_shapes(records, "log_likelihood") == {(len(chains), state.draw_count)}:
        settings.stride = 1 if state.draw_count > 1 else settings.stride  # bkm.log_likelihood
    strides = {"posterior": 1, "sample_stats": 1, "log_likelihood": settings.stride}
    for group, stride in strides.items():
        if state.draw_count and stride:
            expected_shape = len(chains), math.ceil(state.draw_count / stride)
            if _get_shapes(records, group) != {expected_shape}:
                raise FitError(
                    f"That fit's {group} was sliced or removed, so it cannot be resumed."
                )
    return state


def _get_shapes(records: Records, group: str) -> set[Any]:
    return {x.shape[:2] for x in records.get(group, {}).values()}


def _has_variables(fit: DataTree, group: str, names: list[str]) -> bool:
    return group in fit.children and set(names) <= set(fit[group].data_vars)


def _require_same_data(model: pm.Model, fit: DataTree, names: dict[str, list[str]]) -> None:
    expected = assemble_fit(model, {})
    for group, node in expected.children.items():
        if not (
            set(names.get(group, ())) == set(node.data_vars)
            and _has_variables(fit, group, names[group])
            and all(x.equals(fit[group][n].reset_coords(drop=True)) for n, x in node.items())
        ):
            raise FitError(
                "That fit was made from other data or another model, so it cannot be resumed."
            )
