"""How long a run goes on when `draws` is not given."""

import math
from dataclasses import dataclass

from xarray import DataTree

from bkm.posterior.convergence import MAX_MCSE, MAX_RHAT, MIN_ESS, Convergence, convergence

MIN_DRAWS = 200
MAX_DRAWS_BY_ROWS = ((2000, 4000), (6000, 2000), (math.inf, 1000))
"""Up to each row count, the most draws per chain."""
ESS_MARGIN = 1.25
"""A run stops when it would still pass the checks of ESS and inclusion with this many times fewer
draws, so that one lucky estimate does not end it."""
MIN_GROWTH, MAX_GROWTH = 1.15, 1.5
MAX_GROWTH_FOR_RHAT = 1.2
"""The largest R-hat is too noisy to say how many more draws are needed."""
MIN_PROJECTED_ESS = 250
"""A run is hopeless if its ESS, projected to the most draws, stays under this."""


@dataclass(frozen=True)
class StoppingRule:
    """Draws per chain: `first_draws` before the first check, and at most `max_draws`."""

    first_draws: int
    max_draws: int

    @classmethod
    def build(cls, row_count: int, chain_count: int, draws: int | None) -> StoppingRule:
        """The rule for the argument `draws`. One chain cannot be judged, so its length is fixed."""
        max_draws = next(count for rows, count in MAX_DRAWS_BY_ROWS if row_count <= rows)
        if draws or chain_count == 1:
            return cls(draws or max_draws // 4, 0)
        return cls(MIN_DRAWS, max_draws)

    def choose_draw_count(self, fit: DataTree, report: Convergence) -> int:
        """The length at which to check next, which is the fit's own if the run should stop."""
        count = fit["posterior"].sizes["draw"]
        if count < self.first_draws:  # a short checkpoint
            return self.first_draws
        # Each of these falls as 1 / draws.
        shortfall = max(
            ESS_MARGIN * MIN_ESS / report.ess,
            ESS_MARGIN * (report.mcse / MAX_MCSE) ** 2,
            min((report.rhat - 1) / (MAX_RHAT - 1), MAX_GROWTH_FOR_RHAT),
        )
        if shortfall <= 1 or self._is_hopeless(fit, report, count):
            return count
        growth = min(max(shortfall, MIN_GROWTH), MAX_GROWTH)
        return min(math.ceil(growth * count), self.max_draws)

    def _is_hopeless(self, fit: DataTree, report: Convergence, count: int) -> bool:
        """One rare excursion can lower the ESS of the whole run, so each half is tested too."""
        required_ess = MIN_PROJECTED_ESS * count / self.max_draws
        halves = (fit.isel(draw=half) for half in (slice(count // 2), slice(count // 2, None)))
        return (
            count >= self.max_draws / 5
            and report.ess < required_ess
            and all(convergence(half).ess < required_ess for half in halves)
        )
