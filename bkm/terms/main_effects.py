"""A kernel term with a main effect for each included variable."""

from typing import Any

import numpy as np

from bkm.arrays import Array, Values, find_nonzero
from bkm.covariances import Covariance, ZeroCovariance
from bkm.covariances.main_effects import MainEffectCovariance
from bkm.distributions import LogLogistic
from bkm.inputs import ScaledInputs
from bkm.parameters import Parameter, Proposal, Update
from bkm.terms.base import TermUpdate
from bkm.terms.kernel import KernelTerm

ODDS, BANDWIDTH = "main_effect_odds", "main_effect_bandwidth"
MIN_BANDWIDTH = 0.65
"""A smooth floor. Below it a main effect is a parabola, and that would be a second mode, in which
the joint kernel fits every other curve."""


class MainEffectTerm(KernelTerm):
    """f = the joint kernel's function + Σ_k g_k(x_k). One ν_k switches variable k in both.

    The first part's variance amplitude² is divided between the main effects and that part, in the
    ratio `main_effect_odds`. `main_effect_bandwidth` sets how rough the main effects are.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.labels = [*self.labels, self.prefix + "main_effects"]
        self.max_column_count += min(self.inputs.labelled_count, 200)

    def declare_further_parameters(self) -> list[Parameter]:
        # Like the amplitude, these have long tails along which f hardly changes.
        return [
            Parameter(
                ODDS,
                LogLogistic(1.0, 1.0),
                is_monitored=False,
                splits="amplitude" + self.parts[0].suffix,
            ),
            Parameter(BANDWIDTH, LogLogistic(1.2, 0.35), is_monitored=False),
        ]

    def build_local_covariances(self, scaled: ScaledInputs, values: Values) -> list[Covariance]:
        joint = super().build_local_covariances(scaled, values)
        if not len(scaled.selected_columns):
            return [*joint, ZeroCovariance(self.inputs.labelled_count)]
        amplitude = self.get_part_amplitudes(scaled, values)[0] * np.sqrt(values[ODDS])
        bandwidth = float(values[BANDWIDTH] ** 4 + MIN_BANDWIDTH**4) ** 0.25
        return [*joint, MainEffectCovariance(scaled, amplitude, bandwidth)]

    def get_part_amplitudes(self, scaled: ScaledInputs, values: Values) -> list[float]:
        first, *others = super().get_part_amplitudes(scaled, values)
        return [first / np.sqrt(1 + values[ODDS] * bool(len(scaled.selected_columns))), *others]

    def rescale_first_part(self, scaled: ScaledInputs, values: Values, factor: float) -> Values:
        if not len(scaled.selected_columns):
            return super().rescale_first_part(scaled, values, factor)
        total_factor = np.sqrt((factor**2 + values[ODDS]) / (1 + values[ODDS]))
        changed = super().rescale_first_part(scaled, values, total_factor)
        return changed | {ODDS: values[ODDS] / factor**2}

    def declare_updates(self, noise_name: str | None) -> list[TermUpdate]:
        own = [Update("main_effect_trade", _propose_trade, rate=0.35)] * len(self.vector_names)
        trades = (self._bind_update(x, lambda *_: self.vector_names[0]) for x in own)
        return [*super().declare_updates(noise_name), *trades]

    def propose_restarts(self, values: Values, noise_name: str) -> list[Values]:
        """Each also with most of the variance in the joint kernel."""
        restarts = super().propose_restarts(values, noise_name)
        return restarts + [x | {self.prefix + ODDS: 0.1} for x in restarts]

    def compute_gradient(self, vjps: list[Values]) -> Values:
        first, *others, main = vjps
        total = {name: first.get(name, 0) + main.get(name, 0) for name in first | main}
        return super().compute_gradient([total, *others])

    def compute_variances(self, values: Values, draws: list[Array]) -> dict[str, float]:
        """The main effects count toward the first part, whose amplitude they share."""
        parts = zip(self.labels, [draws[0] + draws[-1], *draws[1:-1]], strict=False)
        return {label: draw.var(axis=0).mean() for label, draw in parts}


def _propose_trade(rng: np.random.Generator, values: Values, scale_name: str) -> Proposal | None:
    """Raise one ν and lower the main effects' bandwidth and odds, or the reverse, symmetrically.

    Either the joint kernel or the main effects can fit one variable's curve. Each choice is a mode,
    and the path between them, on which both do, is improbable.
    """
    scales = values[scale_name].copy()
    if not len(active := find_nonzero(scales)):
        return None
    step = rng.choice([-1, 1]) * rng.uniform(1, 4)
    scales[rng.choice(active)] *= np.exp(step)
    changed = {
        BANDWIDTH: values[BANDWIDTH] * np.exp(-step * rng.uniform(0.1, 0.55)),
        ODDS: values[ODDS] * np.exp(-step * rng.uniform(0, 0.6)),
    }
    return changed | {scale_name: scales}, 0.0
