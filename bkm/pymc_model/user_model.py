"""What a kernel term's sampler reads from the user's model around it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from bkm.arrays import Array, Values
from bkm.distributions import Distribution
from bkm.families.base import LATENT
from bkm.pymc_model.ops import find_terms
from bkm.pymc_model.variable_group import VariableGroup


class ModelLikelihood:
    """The rest of a model's log density, as a function of one term. `point` sets the rest."""

    def __init__(
        self, model: pm.Model, group: VariableGroup, factors: list[Any], **options: Any
    ) -> None:
        latent = model.rvs_to_values[model[group.prefix + LATENT]]
        density = model.logp(vars=factors) if factors else pt.zeros(())
        # Read the latent vector directly: this is only ever asked about the training rows.
        direct = {x: pt.as_tensor(x.owner.inputs[1]) for x in find_terms([density])}
        density = graph_replace(density, direct, strict=False)
        gradient = pt.grad(density, latent, disconnected_inputs="ignore")
        self.function = pm.compile(
            model.value_vars, [density, gradient], on_unused_input="ignore", **options
        )
        self.function.trust_input = True
        self.names, self.latent = [value.name for value in model.value_vars], latent.name
        self.scale, self.point = group.collapsed.family.unit, dict[str, Array]()

    def compute_log_density(self, eta: Array, values: Values) -> float:
        return float(self._evaluate(eta)[0])

    def compute_gradient(self, eta: Array, values: Values) -> Array:
        return self._evaluate(eta)[1][:, None]

    def compute_derivatives(self, eta: Array, values: Values) -> tuple[Array, Array]:
        """One difference along random signs. It is exact when rows enter the likelihood singly."""
        signs = np.where(np.sin(1e6 * eta + np.arange(len(eta))[:, None]) > 0, 1.0, -1.0)
        step = 1e-4 * signs * max(self.scale, eta.std())
        slope = self.compute_gradient(eta, values)
        return slope, ((slope - self.compute_gradient(eta + step, values)) / step)[:, 0]

    def _evaluate(self, eta: Array) -> list[Array]:
        point = {**self.point, self.latent: np.ascontiguousarray(eta[:, 0])}
        return self.function(*(point[name] for name in self.names))


class AmplitudePriors:
    """The priors of a term's amplitudes, whose medians follow the variable given as `scale=`."""

    def __init__(self, model: pm.Model, group: VariableGroup, **options: Any) -> None:
        collapsed = group.collapsed
        self.priors = {n: collapsed.parameters[n].distribution for n in collapsed.amplitude_names}
        nodes = [model[group.prefix + name].owner for name in self.priors]
        medians = model.replace_rvs_by_values([node.op.dist_params(node)[0] for node in nodes])
        self.compute_medians = model.compile_fn(
            medians, inputs=model.value_vars, on_unused_input="ignore", **options
        )

    def evaluate(self, point: dict[str, Array]) -> dict[str, Distribution]:
        medians = list(map(float, self.compute_medians(point)))
        if not all(0 < median < np.inf for median in medians):
            raise ValueError(f"A kernel term's scale must be positive, but it gives {medians}.")
        pairs = zip(self.priors.items(), medians, strict=True)
        return {name: _replace_median(prior, median) for (name, prior), median in pairs}


def _replace_median(prior: Any, median: float) -> Distribution:
    if continuous := getattr(prior, "continuous", None):
        return replace(prior, continuous=_replace_median(continuous, median))
    return replace(prior, median=median)
