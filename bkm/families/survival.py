"""Times to an event, with right censoring and delayed entry."""

from copy import copy
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.data import Data, Rows
from bkm.data.follow_up import ENTRY, EVENT
from bkm.distributions import Gaussian
from bkm.families.base import LatentFamily, UpdateContext
from bkm.families.baseline import Baseline, select_knots
from bkm.families.counts import MAX_LOG_MEAN
from bkm.parameters import Parameter, Role

INCREMENT = "baseline_increment"
PROPOSAL_DF = 10.0


@dataclass(frozen=True)
class ProportionalHazards(LatentFamily):
    """The hazard is h₀(t)·exp η. The family of `survival`.

    A row followed from time e to t, with event indicator d, has the log-likelihood
    d·(η + log h₀(t)) − exp η·(H₀(t) − H₀(e)). log h₀ is piecewise linear in log t, which includes
    the Weibull, and changes by `baseline_increment` from each knot to the next.

    Parameters
    ----------
    knots
        Increasing positive times. By default they are up to seven quantiles of the event times.
    increment_sd
        The sd of each increment's normal prior.
    """

    knots: Any = None
    increment_sd: float = field(default=2.0, kw_only=True)

    kind = "time"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("increment_sd")
        if self.knots is None:
            return
        knots = np.array(self.knots, dtype=float)
        is_valid = knots.ndim == 1 and len(knots) > 1 and np.isfinite(knots).all()
        if not (is_valid and (np.diff(knots, prepend=0) > 0).all()):
            raise ValueError(
                "ProportionalHazards: knots must be two or more increasing positive times, not "
                f"{self.knots!r}."
            )
        object.__setattr__(self, "knots", tuple(knots.tolist()))

    @property
    def baseline(self) -> Baseline:
        return vars(self)["_baseline"]

    def bind(self, data: Data) -> Self:
        rows, y = data.fitted_rows, data.y[data.observed]
        event, durations = rows.extras[EVENT], y - rows.extras[ENTRY]
        knots, centre = self.knots, self.centre
        if knots is None:
            knots = select_knots(y[event > 0], y.max())
        if centre is None:
            centre = float(np.log(event.sum() / (durations @ np.exp(rows.offset))))
        bound = LatentFamily.bind(replace(self, knots=knots, centre=centre), data)
        vars(bound)["_baseline"] = Baseline(np.array(bound.knots))
        return bound.select_rows(rows)

    def select_rows(self, rows: Rows) -> Self:
        """New rows enter at time 0, and are followed until their event."""
        selected = copy(self)
        vars(selected)["_event"] = rows.extras.get(EVENT, np.ones(len(rows)))
        vars(selected)["_entry"] = rows.extras.get(ENTRY, np.zeros(len(rows)))
        return selected

    def select_time(self, time: Any) -> Self:
        if time is not None and not (isinstance(time, Real) and 0 < float(time) < np.inf):
            raise ValueError(f"time must be one positive number, not {time!r}.")
        selected = copy(self)
        vars(selected)["_time"] = time
        return selected

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        dims = {"baseline_segment": len(self.knots) - 1}
        return [Parameter(INCREMENT, Gaussian(self.increment_sd), dims, Role.LIKELIHOOD)]

    def adjust_initial_values(self, y: Array, values: Values) -> Values:
        context = UpdateContext(y, np.full((len(y), 1), self.centre), 0.0, 1.0)
        return {INCREMENT: self._build_conditional(context).find_mode()[0]}

    def information(self, y: Array, values: Values) -> float:
        return float(np.sum(self.weights * vars(self)["_event"]))

    def log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        log_hazards = self.baseline.compute_log_hazards(values[INCREMENT])
        at_event = eta[..., 0] + log_hazards[self.baseline.locate(y)[0]]
        return vars(self)["_event"] * at_event - self._compute_risk(y, eta, values)

    def derivatives(self, y: Array, eta: Array, values: Values) -> tuple[Array, Array]:
        risk = self._compute_risk(y, eta, values)
        return (vars(self)["_event"] - risk)[:, None], risk

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        """An independence proposal given η: a Student-t about the conditional mode."""
        conditional = self._build_conditional(context)
        try:
            mode, precision = conditional.find_mode()
            root = np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:  # one row's risk swamps the rest, which depends on η alone
            return {INCREMENT: values[INCREMENT]}

        def compute_log_weight(increments: Array) -> float:
            distance = np.sum(((increments - mode) @ root) ** 2)
            log_proposal = -(PROPOSAL_DF + len(mode)) / 2 * np.log1p(distance / PROPOSAL_DF)
            return conditional.compute_log_density(increments) - log_proposal

        white = rng.standard_normal(len(mode)) * np.sqrt(PROPOSAL_DF / rng.chisquare(PROPOSAL_DF))
        proposed = mode + np.linalg.solve(root.T, white)
        log_ratio = compute_log_weight(proposed) - compute_log_weight(values[INCREMENT])
        return {INCREMENT: proposed if log_ratio > -rng.exponential() else values[INCREMENT]}

    def get_outcome_bounds(self, y: Array) -> tuple[Array, Array]:
        return y, np.where(vars(self)["_event"] > 0, y, np.inf)

    def compute_cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return -np.expm1(-self._compute_risk(y, eta, values))

    def compute_noise_variance(self, y: Array, values: Values) -> float:
        """That of log H₀(T) given η, which has an extreme value distribution."""
        return np.pi**2 / 6

    def compute_response(self, eta: Array, values: Values) -> Array:
        """P(T > time) after `select_time`, and otherwise the hazard over that at η = centre."""
        if (time := vars(self).get("_time")) is None:
            return np.exp(np.minimum(eta - self.centre, MAX_LOG_MEAN))
        cumulative = self.baseline.integrate(np.array([float(time)]), values[INCREMENT])
        return np.exp(-cumulative * np.exp(np.minimum(eta, MAX_LOG_MEAN)))

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        """Uncensored event times, given survival until each row's entry."""
        at_entry = self.baseline.integrate(vars(self)["_entry"], values[INCREMENT])
        remaining = rng.exponential(size=eta.shape[:-1]) * np.exp(-eta[..., 0])
        return self.baseline.invert(at_entry + remaining, values[INCREMENT])

    def _compute_risk(self, y: Array, eta: Array, values: Values) -> Array:
        """The cumulative hazard from entry to y, (…, n)."""
        start, end = (
            self.baseline.integrate(t, values[INCREMENT]) for t in (vars(self)["_entry"], y)
        )
        return np.exp(eta[..., 0]) * (end - start)

    def _build_conditional(self, context: UpdateContext) -> IncrementConditional:
        baseline, y, risks = self.baseline, context.y, self.weights * np.exp(context.eta[:, 0])
        events = self.weights * vars(self)["_event"]
        durations = baseline.sum_durations(y, risks)
        durations -= baseline.sum_durations(vars(self)["_entry"], risks)
        counts = np.bincount(baseline.locate(y)[0], events, len(durations))
        return IncrementConditional(baseline.basis, counts, durations.clip(0), self.increment_sd)


@dataclass(frozen=True)
class IncrementConditional:
    """Given η, the cells' event `counts` (M,) are Poisson with means `durations`·exp(basis·x)."""

    basis: Array
    counts: Array
    durations: Array
    prior_sd: float

    def compute_log_density(self, x: Array) -> float:
        log_hazards = self.basis @ x
        log_likelihood = self.counts @ log_hazards - self.durations @ np.exp(log_hazards)
        return log_likelihood - 0.5 * (x @ x) / self.prior_sd**2

    def find_mode(self) -> tuple[Array, Array]:
        """The mode and the precision there. Newton's method starts at 0, whatever the state is."""
        x = np.zeros(self.basis.shape[1])
        for _ in range(50):
            means = self.durations * np.exp(self.basis @ x)
            precision = (self.basis.T * means) @ self.basis + np.eye(len(x)) / self.prior_sd**2
            gradient = (self.counts - means) @ self.basis - x / self.prior_sd**2
            step = np.linalg.solve(precision, gradient)
            x += step / max(np.abs(self.basis @ step).max(), 1)
            if step @ gradient < 1e-2:
                break
        return x, precision
