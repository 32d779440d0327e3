"""The No-U-Turn sampler on whatever is differentiable and in use.

The dimension changes as variables and atoms are added and deleted, which PyMC's NUTS cannot follow.
This is the multinomial form, with the U-turn criterion on summed momenta.
"""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array
from bkm.mcmc.hyperparameters import MAX_ABS_LOG_VALUE
from bkm.mcmc.metropolis import compute_acceptance_probability
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import FittedProposal, Tuning

MAX_TREE_DEPTH = 5
MAX_ENERGY_ERROR = 1000.0
HYPERPARAMETER_STEP_RATIO = 2.5
"""Atoms that are nearly collinear limit the step size, so hyperparameters take longer steps."""


def step_nuts(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """One transition. Its acceptance probability is the mean over the trajectory."""
    factor = target.model.get_step_size_factor(state.values) * rng.uniform(0.7, 1.2)
    parameterization = UnconstrainedParameterization(target, state, tuning.proposal)
    trajectory = Trajectory(rng, parameterization, tuning.step_sizes["nuts"] * factor)
    state = trajectory.draw_state()
    probability = float(np.mean(trajectory.acceptance_probabilities))
    return state, TransitionInfo((("nuts", probability),), trajectory.is_divergent)


class UnconstrainedParameterization:
    """Flat coordinates, 0 at `origin`: whitened log hyperparameters, then auxiliary parameters."""

    def __init__(self, target: Target, origin: ChainState, fitted: FittedProposal) -> None:
        self.target, self.origin, model = target, origin, target.model
        coordinates = model.get_coordinates(origin.values)
        has_gradient = target.index.pack_subset(
            dict.fromkeys([*model.gradient_names, *coordinates], 1)
        )
        self.indices = np.flatnonzero(has_gradient * origin.hyperparameters)
        self.auxiliary = [
            (name, entries, model.parameters[name].distribution)
            for name, entries in coordinates.items()
            if name not in target.index.scalars
        ]
        blocks = [np.log(origin.hyperparameters[self.indices])]
        for name, entries, prior in self.auxiliary:
            block = origin.values[name][entries]
            blocks.append(np.log(block) if prior.is_positive else block)
        self.shapes = [block.shape for block in blocks]
        self.edges = np.cumsum([block.size for block in blocks])[:-1]
        self.offset = np.concatenate([block.ravel() for block in blocks])
        ratio = HYPERPARAMETER_STEP_RATIO if coordinates else 1.0
        self.root = ratio * fitted.compute_covariance_root(self.indices)

    def evaluate(self, position: Array) -> ChainState | None:
        logs, *blocks = self._split_blocks(position)
        if not np.abs(logs).max() < MAX_ABS_LOG_VALUE:
            return None
        changed = self.target.replace_entries(self.origin, self.indices, np.exp(logs))
        for (name, entries, prior), block in zip(self.auxiliary, blocks, strict=True):
            changed[name] = self.origin.values[name].copy()
            changed[name][entries] = np.exp(block) if prior.is_positive else block
        return self.target.evaluate(changed, self.origin)

    def compute_log_density(self, position: Array, state: ChainState) -> tuple[float, Array]:
        """The log density with the auxiliary parameters' priors, and its gradient."""
        index, gradient = self.target.index, self.target.model.compute_gradient(state.evaluation)
        packed = index.pack_subset(gradient) + index.compute_prior_gradient(state.hyperparameters)
        log_density, blocks = state.log_density, self._split_blocks(position)[1:]
        parts = [packed[self.indices] @ self.root]
        for (name, entries, prior), block in zip(self.auxiliary, blocks, strict=True):
            log_density += prior.compute_log_density(block).sum()
            from_likelihood = gradient[name][entries] if name in gradient else 0
            parts.append(prior.compute_gradient(block) + from_likelihood)
        return log_density, np.concatenate([part.ravel() for part in parts])

    def _split_blocks(self, position: Array) -> list[Array]:
        point, count = self.offset + position, len(self.indices)
        point[:count] = self.offset[:count] + self.root @ position[:count]
        parts = np.split(point, self.edges)
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


@dataclass(frozen=True)
class IntegratorState:
    position: Array
    momentum: Array
    gradient: Array


@dataclass(frozen=True)
class Tree:
    """A segment of the trajectory, from `first` to `last` in the direction of growth."""

    first: IntegratorState
    last: IntegratorState
    selected: ChainState
    log_weight: float
    momentum_sum: Array

    @property
    def is_turning(self) -> bool:
        return any(self.momentum_sum @ end.momentum < 0 for end in (self.first, self.last))


class Trajectory:
    """One trajectory, from a fresh momentum."""

    def __init__(
        self,
        rng: np.random.Generator,
        parameterization: UnconstrainedParameterization,
        step_size: float,
    ) -> None:
        self.rng, self.parameterization, self.step_size = rng, parameterization, step_size
        position = np.zeros(len(parameterization.offset))
        momentum, origin = rng.standard_normal(len(position)), parameterization.origin
        log_density, gradient = parameterization.compute_log_density(position, origin)
        self.initial_energy = 0.5 * momentum @ momentum - log_density
        self.start = IntegratorState(position, momentum, gradient)
        self.acceptance_probabilities: list[float] = []
        self.is_divergent = False

    def draw_state(self) -> ChainState:
        """Double the trajectory until it turns, and draw one of its states by their weights."""
        ends = {-1: self.start, 1: self.start}
        tree = Tree(self.start, self.start, self.parameterization.origin, 0.0, self.start.momentum)
        for depth in range(MAX_TREE_DEPTH):
            direction = 1 if self.rng.random() < 0.5 else -1
            if (new := self._build_tree(ends[direction], direction, depth)) is None:
                break
            ends[direction] = new.last
            tree = self._merge_trees(ends[-direction], tree, new, new.log_weight - tree.log_weight)
            if tree.is_turning:
                break
        return tree.selected

    def _build_tree(self, start: IntegratorState, direction: int, depth: int) -> Tree | None:
        """2^depth leapfrog steps, or None if they turn or diverge."""
        if depth == 0:
            return self._step_leapfrog(start, direction * self.step_size)
        inner = self._build_tree(start, direction, depth - 1)
        outer = inner and self._build_tree(inner.last, direction, depth - 1)
        if not (inner and outer):
            return None
        log_share = outer.log_weight - np.logaddexp(inner.log_weight, outer.log_weight)
        tree = self._merge_trees(inner.first, inner, outer, log_share)
        return None if tree.is_turning else tree

    def _merge_trees(self, first: IntegratorState, old: Tree, new: Tree, log_ratio: float) -> Tree:
        selects_new = self.rng.random() < compute_acceptance_probability(log_ratio)
        log_weight = np.logaddexp(old.log_weight, new.log_weight)
        selected = new.selected if selects_new else old.selected
        return Tree(first, new.last, selected, log_weight, old.momentum_sum + new.momentum_sum)

    def _step_leapfrog(self, start: IntegratorState, step_size: float) -> Tree | None:
        momentum = start.momentum + step_size / 2 * start.gradient
        position = start.position + step_size * momentum
        state, log_weight = self.parameterization.evaluate(position), -np.inf
        if state:
            log_density, gradient = self.parameterization.compute_log_density(position, state)
            momentum = momentum + step_size / 2 * gradient
            log_weight = float(self.initial_energy - (0.5 * momentum @ momentum - log_density))
        self.acceptance_probabilities.append(compute_acceptance_probability(log_weight))
        if state is None or not log_weight > -MAX_ENERGY_ERROR:
            self.is_divergent = True
            return None
        end = IntegratorState(position, momentum, gradient)
        return Tree(end, end, state, log_weight, momentum)
