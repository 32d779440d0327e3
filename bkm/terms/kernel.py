"""A function of X: kernels with a formula, under one prior and one set of scales."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, ZeroCovariance
from bkm.data import Data, Rows
from bkm.data.encoder import is_constant
from bkm.distributions import Distribution, LogLogistic
from bkm.hyperpriors import collect_hyperpriors
from bkm.inputs import Inputs, RowSubset, ScaledInputs
from bkm.inputs.columns import select_inducing_indices
from bkm.inputs.warp import Warp
from bkm.kernels import Formula
from bkm.linalg.pivoted_cholesky import draw_pivot_priorities
from bkm.parameters import Parameter, Role, Update
from bkm.priors import Prior, UpdateContext
from bkm.scales import Scales
from bkm.scales.parent_priors import integrate_user_priors
from bkm.terms.base import Term, TermPosterior, TermUpdate

WARP_ODDS = "warp_odds"


@dataclass(frozen=True)
class KernelPart:
    """One summand of a kernel. Its amplitude and its learned fields have names with `suffix`."""

    kernel: Formula
    label: str = "kernel"
    suffix: str = ""


class KernelTerm(Term):
    """Σ f_j over the parts, each with an amplitude of its own, and all sharing the scales ν.

    Its parameters' names start with `prefix`, so that a model can have several such terms. The
    prior, the scales and the kernels see the names without it. `saved_arrays` restores the knots
    and pivot priorities of a saved fit. With `warp`, skewed and outlying columns are moved toward
    their normal scores, by a weight λ whose odds are `warp_odds`.
    """

    is_part_of_f = True

    def __init__(
        self,
        data: Data,
        parts: list[KernelPart],
        prior: Prior,
        scales: Scales,
        amplitude_prior: Distribution,
        saved_arrays: Mapping[str, Array],
        prefix: str = "",
        warp: bool = False,
    ) -> None:
        self.parts, self.prior, self.prefix = parts, prior, prefix
        self.variables, labelled = data.schema.variables, data.fitted_rows.values
        if len(data.unlabelled) and not prior.uses_unlabelled:
            self.variables = replace(self.variables, constant=is_constant(labelled))
        self.scales = scales.bind(self.variables, len(labelled))
        unlabelled = data.unlabelled if prior.uses_unlabelled else data.unlabelled[:0]
        # Column by column in memory, so that `Inputs.columns` is no copy.
        x = np.asfortranarray(self.variables.standardise(np.vstack([labelled, unlabelled])))
        self.inputs = self._build_inputs(x, len(labelled), saved_arrays, warp)
        self.max_column_count = len(parts) * min(prior.get_max_rank(len(x)), len(x))
        self.can_select_rows = prior.uses_knots and not prior.uses_unlabelled
        self.has_atoms, self.is_multimodal = prior.has_atoms, prior.is_multimodal

        hyperpriors = collect_hyperpriors(prior, scales)
        scale_parameters = integrate_user_priors(self.scales.parameters, hyperpriors)
        self.scale_parameters = scale_parameters
        self.scale_names = [x.name for x in scale_parameters if x.role is Role.HYPERPARAMETER]
        self.vector_names = vector_names = [x.name for x in scale_parameters if x.dims]
        # Beside a vector of scales the amplitude has a heavy tail along a ridge, and f is stable.
        is_monitored = not (vector_names or self.has_atoms)
        amplitudes = [
            Parameter(f"amplitude{part.suffix}", amplitude_prior, is_monitored=is_monitored)
            for part in parts
        ]
        self.learned_fields = [[x.name for x in part.kernel.declare_parameters()] for part in parts]
        learned = [
            replace(parameter, name=parameter.name + part.suffix)
            for part in parts
            for parameter in part.kernel.declare_parameters()
        ]
        local = [*scale_parameters, *amplitudes, *learned, *prior.declare_parameters(self.inputs)]
        local += self.declare_further_parameters()
        if self.inputs.warp:
            local.append(Parameter(WARP_ODDS, LogLogistic(2.0, 1.2)))
        self.local_names = {parameter.name for parameter in local}
        self.parameters = [parameter.add_prefix(prefix) for parameter in local]
        self.labels = [prefix + part.label for part in parts]
        self.amplitude_names = [prefix + amplitude.name for amplitude in amplitudes]
        self.statistic_names = prior.statistic_names
        if prior.is_differentiable:
            self.gradient_names = [*self.amplitude_names, *(prefix + x for x in vector_names)]

    @property
    def saved_arrays(self) -> dict[str, Array]:
        arrays = {"pivot_priorities": self.inputs.pivot_priorities, "knots": self.inputs.knots}
        return {self.prefix + n: x for n, x in arrays.items() if x.size and self.prior.uses_knots}

    def build_covariances(self, values: Values) -> list[Covariance]:
        values = self.localize_values(values)
        return self.build_local_covariances(self.scale_inputs(values), values)

    def declare_further_parameters(self) -> list[Parameter]:
        """Those of a subclass, without the prefix."""
        return []

    def scale_inputs(self, values: Values) -> ScaledInputs:
        """The inputs at values that have their local names."""
        odds = values[WARP_ODDS] if self.inputs.warp else 0.0
        return ScaledInputs(self.inputs, *self.scales.get_scales(values), odds / (1 + odds))

    def build_local_covariances(self, scaled: ScaledInputs, values: Values) -> list[Covariance]:
        covariances: list[Covariance] = []
        for index, amplitude in enumerate(self.get_part_amplitudes(scaled, values)):
            if not (amplitude and len(scaled.active_columns)):
                covariances.append(ZeroCovariance(self.inputs.labelled_count))
                continue
            kernel = self._get_kernel(index, values)
            covariances.append(self.prior.build_covariance(kernel, scaled, values, amplitude))
        return covariances

    def get_part_amplitudes(self, scaled: ScaledInputs, values: Values) -> list[float]:
        return [values["amplitude" + part.suffix] for part in self.parts]

    def rescale_first_part(self, scaled: ScaledInputs, values: Values, factor: float) -> Values:
        """The values that multiply that part's amplitude alone. In logs the Jacobian is 1."""
        name = "amplitude" + self.parts[0].suffix
        return {name: factor * values[name]}

    def prepare_rows(self, rows: Rows) -> Array:
        return self.variables.standardise(rows.values)

    def replace_rows(self, rows: Rows) -> Self:
        term, inputs = copy(self), self.inputs
        x = np.vstack([self.prepare_rows(rows), inputs.x[inputs.labelled_count :]])
        term.inputs = inputs.replace_values(x)
        return term

    def select_rows(self, subset: RowSubset) -> Self:
        term = copy(self)
        term.inputs = self.inputs.select_rows(subset)
        return term

    def find_used_variables(self, values: Values) -> Array:
        return self.inputs.owner[self.scale_inputs(self.localize_values(values)).active_columns]

    def localize_values(self, values: Values) -> Values:
        """All values, with its own also under their names without the prefix."""
        if not self.prefix:
            return values
        own = (name for name in self.local_names if self.prefix + name in values)
        return values | {name: values[self.prefix + name] for name in own}

    def rename_values(self, values: Values) -> Values:
        return {self.prefix * (name in self.local_names) + name: x for name, x in values.items()}

    def compute_gradient(self, vjps: list[Values]) -> Values:
        gradient: Values = {}
        for part, vjp in zip(self.parts, vjps, strict=True):
            for name, value in self.scales.convert_gradient(vjp).items():
                name += part.suffix * (name == "amplitude")
                if name in self.local_names:
                    gradient[name] = gradient.get(name, 0) + value
        return self.rename_values(gradient)

    def declare_updates(self, noise_name: str | None) -> list[TermUpdate]:
        if not self.parts:
            return []
        on_scales = self.scales.declare_updates(self._compute_first_amplitude, noise_name)
        return [
            *(self._bind_update(x, lambda *_: self.inputs) for x in on_scales),
            *(self._bind_update(x, self._build_context) for x in self.prior.declare_updates()),
        ]

    def get_coordinates(self, values: Values) -> dict[str, Any]:
        values = self.localize_values(values)
        scaled = self.scale_inputs(values)
        return self.rename_values(self.prior.get_coordinates(values, scaled))

    def get_step_size_factor(self, values: Values) -> float:
        return self.prior.get_step_size_factor(self.localize_values(values))

    def draw_initial_values(self, rng: np.random.Generator) -> Values:
        return self.rename_values(self.scales.draw_initial_values(rng))

    def redraw_unused(self, rng: np.random.Generator, values: Values) -> Values:
        values = self.localize_values(values)
        scaled = self.scale_inputs(values)
        return self.rename_values(self.prior.redraw_unused(rng, values, scaled))

    def draw_collapsed(self, rng: np.random.Generator, values: Values) -> Values:
        values = self.localize_values(values)
        drawn = self.scales.draw_collapsed(rng, values)
        for parameter in self.scale_parameters:
            drawn |= parameter.distribution.draw_parents(rng, values[parameter.name])
        return self.rename_values(drawn)

    def compute_screening_weights(self, values: Values, alpha: Array) -> Values:
        values = self.localize_values(values)
        return self.rename_values(self.scales.compute_screening_weights(self.inputs, values, alpha))

    def propose_restarts(self, values: Values, noise_name: str) -> list[Values]:
        if not (restarts := self.scales.propose_restarts(self.localize_values(values))):
            return []
        name = self.amplitude_names[0]
        total_sd = np.hypot(values[noise_name], values[name])
        return [
            self.rename_values(scales) | {noise_name: noise * total_sd, name: signal * total_sd}
            for scales in restarts
            for noise, signal in ((0.95, 0.3), (0.7, 0.7), (0.35, 0.95))
        ]

    def compute_statistics(self, values: Values) -> dict[str, float]:
        return self.prior.compute_statistics(self.localize_values(values))

    def _build_inputs(
        self, x: Array, labelled_count: int, saved: Mapping[str, Array], has_warp: bool
    ) -> Inputs:
        saved = saved if self.prior.uses_knots else {}
        priorities = saved.get(self.prefix + "pivot_priorities")
        if priorities is None:
            priorities = draw_pivot_priorities(np.random.default_rng(len(x)), len(x))
        warp = Warp.fit(x) if has_warp and self.parts else None
        warp = warp if warp and warp.is_warped.any() else None
        knots, max_rank = saved.get(self.prefix + "knots"), self.prior.get_max_rank(len(x))
        if knots is None:
            has_cap = self.parts and self.prior.uses_knots and max_rank < len(x)
            knots = (
                select_inducing_indices(
                    x + warp.compute_displacement(x) if warp else x, max_rank + 1
                )
                if has_cap
                else np.zeros(0)
            )
        owner = self.variables.owner
        weights = self.scales.compute_column_weights(x, owner)
        return Inputs(x, labelled_count, owner, weights, priorities, knots.astype(int), warp)

    def _compute_first_amplitude(self, values: Values) -> float:
        return self.get_part_amplitudes(self.scale_inputs(values), values)[0]

    def _get_kernel(self, index: int, values: Values) -> Formula:
        part, fields = self.parts[index], self.learned_fields[index]
        learned = {name: values[name + part.suffix] for name in fields}
        return replace(part.kernel, **learned) if learned else part.kernel

    def _build_context(self, values: Values, posterior: TermPosterior) -> UpdateContext:
        scaled = self.scale_inputs(values)
        return UpdateContext(
            self._get_kernel(0, values),
            self.get_part_amplitudes(scaled, values)[0],
            partial(self.rescale_first_part, scaled, values),
            scaled,
            self.scale_names,
            posterior.factorization,
            posterior.form_index,
        )

    def _bind_update(self, update: Update[Any], build_context: Callable[..., Any]) -> TermUpdate:
        """A component's update, as one on the model's names."""
        proposers = {"propose": update.propose, "propose_marginally": update.propose_marginally}
        bound: dict[str, Any] = {
            field: partial(self._apply_update, propose, build_context)
            for field, propose in proposers.items()
            if propose
        }
        return replace(update, name=self.prefix + update.name, **bound)

    def _apply_update(
        self,
        propose: Callable[..., Any],
        build_context: Callable[..., Any],
        rng: np.random.Generator,
        values: Values,
        posterior: TermPosterior,
    ) -> Any:
        values = self.localize_values(values)
        proposal = propose(rng, values, build_context(values, posterior))
        return proposal and (self.rename_values(proposal[0]), proposal[1])
