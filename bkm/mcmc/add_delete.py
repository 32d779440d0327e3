"""The proposal that changes which hyperparameters are active."""

from bisect import bisect
from itertools import accumulate
from math import exp, log, sumprod

import numpy as np

from bkm.arrays import Array, find_nonzero
from bkm.distributions import compute_logistic_log_density
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.mcmc.metropolis import build_proposal
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import BROAD_CENTRE, BROAD_SPREAD, FittedProposal, Tuning
from bkm.parameters import Proposal

COMPONENT_WEIGHTS = (0.55, 0.35, 0.1)


def propose_add_delete(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> Proposal | None:
    """A geometric number of switches in a row, each of a group drawn by its fitted rate.

    Half of the paths only add or only delete, so that m switches change the model size by m and
    not by √m. The reverse is the same path backward, and the Hastings ratio is a product over the
    switches. The cost does not depend on the number of inactive groups.
    """
    path = SwitchPath(target.index, tuning.proposal, state.hyperparameters)
    length = rng.geometric(1 / (1 + tuning.step_sizes["add_delete"]))
    direction = (-1, 0, 0, 1)[rng.integers(4)] if length > 1 else 0
    if not all(path.append_switch(rng, direction) for _ in range(length)):
        return None
    indices, log_values = np.array(list(path.changed)), np.array(list(path.changed.values()))
    if not tuning.is_exact:  # early sites underrate a large amplitude, and would then keep it out
        is_amplitude = target.index.pack_subset(dict.fromkeys(target.model.amplitude_names, 1))
        if is_amplitude[indices[log_values == -np.inf]].any():
            return None
    return build_proposal(target, state, indices, log_values, path.log_ratio)


class SwitchPath:
    """Switches of selection groups, with the `changed` log values and their log Hastings ratio.

    An active group is deleted at its `delete_rates`. An inactive one is added at its `add_rates`
    times (1 + active groups) / (1 + `mean_size`), as its prior odds grow. Each step switches a
    group with probability rate / max(1, total rate). An addition picks a member, and draws its
    log value from an `AdditionProposal`.
    """

    def __init__(self, index: HyperparameterIndex, fitted: FittedProposal, vector: Array) -> None:
        self.index, self.fitted = index, fitted
        indices = find_nonzero(vector)
        self.values = dict(zip(indices.tolist(), vector[indices].tolist(), strict=True))
        self.active = {int(index.groups[k]): k for k in self.values if index.groups[k] >= 0}
        self.changed: dict[int, float] = {}
        self.log_ratio = 0.0

    def append_switch(self, rng: np.random.Generator, direction: int) -> bool:
        """Add (`direction` 1), delete (−1) or do either (0). Return whether a group switched."""
        rates = self._get_rates(direction)
        choice = bisect(list(accumulate(rates)), rng.random() * max(sum(rates), 1))
        if choice == len(rates):
            return False
        if choice < len(self.active):
            k = self.active.pop(list(self.active)[choice])
            log_value, self.changed[k] = log(self.values.pop(k)), -np.inf
            q = AdditionProposal(self.index, self.fitted, k, self.values)
            self.log_ratio += q.compute_log_density(log_value) - self._compute_log_odds(k)
        else:
            group = self._draw_inactive_group(rng)
            members = self.index.members[group]
            weights = self.fitted.member_probability[members]
            k = int(rng.choice(members, p=weights) if len(members) > 1 else members[0])
            q = AdditionProposal(self.index, self.fitted, k, self.values)
            log_value = q.draw_log_value(rng)
            self.log_ratio += self._compute_log_odds(k) - q.compute_log_density(log_value)
            self.active[group], self.values[k], self.changed[k] = k, exp(log_value), log_value
        self.log_ratio += log(max(sum(rates), 1) / max(sum(self._get_rates(-direction)), 1))
        return True

    def _get_rates(self, direction: int) -> list[float]:
        """The active groups' rates, followed by the sum of all the others'."""
        fitted, can_add = self.fitted, direction >= 0 and len(self.active) < self.index.group_count
        inactive_rate = self._compute_inactive_rate() * self._get_add_factor() * can_add
        return [
            *(fitted.delete_rates.item(x) * (direction <= 0) for x in self.active),
            inactive_rate,
        ]

    def _compute_inactive_rate(self) -> float:
        fitted = self.fitted
        return fitted.cumulative_add_rates.item(-1) - sum(map(fitted.add_rates.item, self.active))

    def _get_add_factor(self) -> float:
        return (1 + len(self.active)) / (1 + self.fitted.mean_size)

    def _draw_inactive_group(self, rng: np.random.Generator) -> int:
        """Invert the cumulative rates, stepping over the active groups' intervals."""
        rates, cumulative = self.fitted.add_rates, self.fitted.cumulative_add_rates
        position = rng.random() * self._compute_inactive_rate()
        for group in sorted(self.active):
            if position >= cumulative[group] - rates[group]:
                position += rates[group]
        return int(cumulative[:-1].searchsorted(position, side="right"))

    def _compute_log_odds(self, k: int) -> float:
        """log(the rate of deleting entry k / that of adding it), while it is inactive."""
        fitted, group = self.fitted, self.index.groups[k]
        add = fitted.add_rates[group] * self._get_add_factor() * fitted.member_probability[k]
        return log(fitted.delete_rates[group] / add)


class AdditionProposal:
    """q, the density of entry k's log value when it is added to the `active` values.

    It is a mixture of three logistics: fitted to warm-up, about the prior's, and broad.
    """

    def __init__(
        self, index: HyperparameterIndex, fitted: FittedProposal, k: int, active: dict[int, float]
    ) -> None:
        # A logistic's sd is 1.8 times its spread, so the first is a little wider than the draws.
        self.components = (
            (fitted.centre.item(k), 0.6 * fitted.sd.item(k)),
            (log(index.compute_typical_value(k, active)), 0.7),
            (BROAD_CENTRE, BROAD_SPREAD),
        )

    def draw_log_value(self, rng: np.random.Generator) -> float:
        selected = bisect(list(accumulate(COMPONENT_WEIGHTS[:-1])), rng.random())
        return rng.logistic(*self.components[selected])

    def compute_log_density(self, log_value: float) -> float:
        densities = (exp(compute_logistic_log_density(log_value, *x)) for x in self.components)
        return log(sumprod(COMPONENT_WEIGHTS, densities) + 1e-300)
