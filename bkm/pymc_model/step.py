"""The PyMC step method: a thin adapter between points and `Sampler`s."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from threadpoolctl import ThreadpoolController

from bkm.adaptation import Sampler, SamplerSettings
from bkm.adaptation.sampler import STATISTIC_TYPES
from bkm.adaptation.tall_fit import fit_tall_approximation
from bkm.arrays import Array, Values
from bkm.parameters import convert_to_recorded, convert_to_sampled
from bkm.pymc_model.checks import FROZEN, find_outside_factors, require_intact
from bkm.pymc_model.internals import StepMethodState, dataclass_state
from bkm.pymc_model.user_model import AmplitudePriors, ModelLikelihood
from bkm.pymc_model.variable_group import VariableGroup, is_bkm_variable
from bkm.reduction import TallApproximation
from bkm.reduction.row_pass import TaskMapper

type Point = dict[str, Array]

TUNE = 300
THREADPOOLS = ThreadpoolController()


class Adapter:
    """One group's sampler, and the mapping between its values and a PyMC point."""

    def __init__(
        self,
        model: pm.Model,
        group: VariableGroup,
        options: dict[str, Any],
        settings: SamplerSettings,
    ) -> None:
        require_intact(model, group)
        self.group, self.collapsed, self.prefix = group, group.collapsed, group.prefix
        owned = {name: model[x.name] for name, x in group.variables.items()}
        self.point_entries = {
            name: (model.rvs_to_values[x].name, x.dtype, model.rvs_to_transforms[x] is not None)
            for name, x in owned.items()
        }
        factors = find_outside_factors(model, group, owned)
        self.likelihood = (
            ModelLikelihood(model, group, factors, **options) if group.local_prefix else None
        )
        has_median = group.amplitude_median is not None
        self.amplitude_priors = AmplitudePriors(model, group, **options) if has_median else None
        self.sampler = Sampler(
            self.collapsed, settings, self.likelihood, bool(group.external_names)
        )
        self.is_prepared = False
        self.statistics = STATISTIC_TYPES | {
            name: float for term in self.collapsed.terms for name in term.statistic_names
        }
        if not group.external_names:
            self.statistics["diverging"] = bool
        # ArviZ's name, unless another step's statistic would have it too.
        is_alone = self.prefix or all(map(is_bkm_variable, model.free_RVs))
        renamed = {"accept": "acceptance_rate" if is_alone else "kernel_acceptance_rate"}
        self.statistic_names = {n: self.prefix + renamed.get(n, n) for n in self.statistics}

    @property
    def names(self) -> set[str]:
        """The variables that the step reports itself, and that a fit needs in order to predict."""
        own = (*self.point_entries, *self.group.derived, "nu", "included")
        return {self.prefix + name for name in own}

    def find_reduction(self, map_tasks: TaskMapper | None = None) -> TallApproximation | None:
        with THREADPOOLS.limit(limits=1):
            return fit_tall_approximation(self.collapsed, self.sampler.problem.settings, map_tasks)

    def set_reduction(self, reduction: TallApproximation | None) -> None:
        """Sample on this approximation of tall data, or on all rows."""
        problem, self.is_prepared = self.sampler.problem, True
        model = reduction.build_model(self.collapsed) if reduction else self.collapsed
        if model is not problem.model:
            self.sampler = Sampler(model, problem.settings)

    def read_values(self, point: Point, names: Any) -> Values:
        """The sampler's values of these variables."""
        recorded = {
            n: np.exp(point[key]) if is_log else point[key].copy()[()]
            for n, (key, _, is_log) in self.point_entries.items()
        }
        values = convert_to_sampled(self.collapsed.parameters.values(), recorded)
        return {name: values[name] for name in names}

    def build_point(self, values: Values) -> Point:
        values = convert_to_recorded(self.collapsed.parameters.values(), values)
        return {
            key: np.array(np.log(values[name]) if is_log else values[name], dtype=dtype)
            for name, (key, dtype, is_log) in self.point_entries.items()
        }


@dataclass_state
class KernelStepState(StepMethodState):
    chain: Any


class KernelStep(BlockedStep):
    """The step method for bkm's variables. `pm.sample` assigns it automatically."""

    name = "bkm"
    default_tune_steps = TUNE
    _state_class = KernelStepState

    def __init__(
        self,
        vars: list[Any],
        *,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
        settings: SamplerSettings | None = None,
    ) -> None:
        model = pm.modelcontext(model)
        variables = [model.values_to_rvs.get(var, var) for var in vars]
        if not all(map(is_bkm_variable, variables)):
            raise ValueError(FROZEN)
        self.vars = [model.rvs_to_values[var] for var in variables]
        groups = {var.tag.group.prefix: var.tag.group for var in variables}
        self.settings = settings or SamplerSettings()
        self.adapters = [
            Adapter(model, group, compile_kwargs or {}, self.settings) for group in groups.values()
        ]
        if unassigned := [
            x.name for x in model.free_RVs if is_bkm_variable(x) and x not in variables
        ]:
            raise ValueError(
                f"bkm samples its variables together, so {unassigned} need its step too."
            )
        dtypes = {
            a.statistic_names[name]: dtype
            for a in self.adapters
            for name, dtype in a.statistics.items()
        }
        self.stats_dtypes = [dtypes]
        self.stats_dtypes_shapes: dict[str, Any] = {n: (dtype, []) for n, dtype in dtypes.items()}
        # Values that differ from these were set by the user, through initvals.
        self.default_point = model.initial_point(0)
        self.rng, self.tune, self.warmup_length, self.is_started = (
            np.random.default_rng(),
            True,
            0,
            False,
        )
        self.saved_samplers: list[Any] | None = None
        self.values: list[Values] = []

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if is_claimed(var) else Competence.INCOMPATIBLE

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.chain = [tune, None]

    @property
    def chain(self) -> list[Any]:
        """The chain's whole state, which PyMC's `sampling_state` reads and sets."""
        saved = (
            [a.sampler.save() for a in self.adapters] if self.is_started else self.saved_samplers
        )
        return [self.warmup_length, saved]

    @chain.setter
    def chain(self, state: list[Any]) -> None:
        (self.warmup_length, self.saved_samplers), self.is_started = state, False

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        statistics: dict[str, Any] = {}
        self.values = []
        # One BLAS thread per chain is fastest, and PyMC's own limit does nothing under fork.
        with THREADPOOLS.limit(limits=1):
            for i, adapter in enumerate(self.adapters):
                self._synchronize(i, adapter, point)
                values, recorded = adapter.sampler.step(self.rng)
                values = adapter.group.complete_draw(self.rng, values)
                point = {**point, **adapter.build_point(values)}
                statistics |= {key: recorded[name] for name, key in adapter.statistic_names.items()}
                self.values.append(values)
        self.is_started, self.saved_samplers = True, None
        return point, [statistics]

    def release_memory(self) -> None:
        """Free the factorisations. The next step rebuilds them from the saved state."""
        self.chain = self.chain
        for adapter in self.adapters:
            del adapter.sampler.state

    def _synchronize(self, i: int, adapter: Adapter, point: Point) -> None:
        """Start or restore the sampler if need be, and tell it what other steps have changed."""
        if not adapter.is_prepared:  # under `pm.sample`
            adapter.set_reduction(adapter.find_reduction())
        sampler = adapter.sampler
        if adapter.likelihood:
            adapter.likelihood.point = point
        priors = adapter.amplitude_priors.evaluate(point) if adapter.amplitude_priors else {}
        sampler.problem.index.scalars |= priors
        if not self.is_started and self.saved_samplers:
            sampler.load(self.saved_samplers[i])
        elif not self.is_started:
            keys = {name: adapter.point_entries[name][0] for name in adapter.collapsed.parameters}
            given_names = [
                n
                for n, key in keys.items()
                if not np.array_equal(point[key], self.default_point[key])
            ]
            given = {n: x.typical_value * self.rng.lognormal(0, 0.5) for n, x in priors.items()}
            given |= adapter.read_values(point, given_names)
            sampler.start(self.rng, self.warmup_length, given)
            return
        if adapter.group.external_names:
            sampler.set_values(adapter.read_values(point, adapter.group.external_names))
        if adapter.likelihood:
            sampler.recenter_sites(self.rng)


def is_claimed(variable: Any) -> bool:
    """Whether it is bkm's, or was until the model was frozen. Other steps would get it wrong."""
    return is_bkm_variable(variable) or hasattr(variable.owner.op, "needs_kernel_step")


# Ties in competence go to the earlier entry.
STEP_METHODS.insert(0, KernelStep)
