"""A `JointDistribution`'s draw and log density as PyTensor graphs."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bkm.arrays import Values
from bkm.joint_distribution import JointDistribution
from bkm.pymc_model.ops import EngineOp


class JointLogDensity(EngineOp):
    def __init__(self, prior: JointDistribution, names: list[str]) -> None:
        self.prior, self.names = prior, ["value", *names]

    def compute_outputs(self, values: Values) -> list[Any]:
        return [self.prior.compute_joint_log_density(values["value"], values)]


class JointDraw(EngineOp):
    def __init__(self, prior: JointDistribution, names: list[str]) -> None:
        self.prior, self.names = prior, ["seed", *names]

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.tensor(dtype="float64", shape=self.prior.get_support_point().shape)]

    def compute_outputs(self, values: Values) -> list[Any]:
        return [self.prior.draw_joint(np.random.default_rng(values["seed"]), values)]


def build_joint_graphs(prior: JointDistribution, parents: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of `declare_custom` that follow the name."""
    inputs = parents or {"unused": np.float64(0)}  # a custom variable needs at least one input
    draw = JointDraw(prior, list(inputs))

    def build_draw(*arguments: Any) -> Any:
        return draw((pm.Uniform.dist() * 2**53).astype("int64"), *arguments)

    log_density = JointLogDensity(prior, list(inputs))
    return list(inputs.values()), build_draw, lambda *x: log_density(*x), prior.get_support_point()
