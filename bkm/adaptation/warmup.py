"""One chain's warm-up: what is adapted after each draw, and at the end of each window."""

from dataclasses import dataclass, replace

import numpy as np

from bkm.adaptation import history as windows
from bkm.adaptation import proposal_fit, site_fit, surrogates
from bkm.adaptation.emulator_fit import EvaluationBuffer
from bkm.adaptation.history import WarmupHistory
from bkm.adaptation.independence_fit import adapt_emulator_proposal
from bkm.adaptation.mode import (
    MAX_MODE_DIMENSION,
    find_mode,
    fit_noise_to_loo_residuals,
    select_restart,
)
from bkm.adaptation.problem import SamplingProblem
from bkm.adaptation.schedule import build_schedule, is_high_dimensional
from bkm.adaptation.site_fit import SiteAverage
from bkm.adaptation.step_sizes import adapt_step_sizes
from bkm.adaptation.surrogates import SolverChoice
from bkm.adaptation.workload import Workload, adapt_workload
from bkm.arrays import Array
from bkm.covariances import DEFAULT_TOLERANCE
from bkm.mcmc.components import draw_predictor
from bkm.mcmc.sites import compute_latent_sd
from bkm.mcmc.state import ChainState, TransitionInfo
from bkm.mcmc.target import EvaluationMonitor, Target
from bkm.mcmc.tuning import Tuning
from bkm.records import Record


@dataclass
class WarmupState(Record):
    """All that warm-up accumulates. `evaluations` is None if the model has no emulator.

    `observation_key` changes whenever new sites change the marginal likelihood.
    """

    history: WarmupHistory
    workload: Workload
    solvers: SolverChoice
    screening_weights: Array
    evaluations: EvaluationBuffer | None
    site_average: SiteAverage | None = None
    observation_key: int = 0


@dataclass(frozen=True)
class Warmup:
    """The adaptation of a chain on `problem`. Its methods update `state` and nothing else."""

    problem: SamplingProblem
    state: WarmupState

    def build_target(self, tuning: Tuning) -> Target:
        """The problem's target, which records its evaluations for the emulator."""
        monitor = EvaluationMonitor(self._record_evaluation if self.state.evaluations else None)
        return self.problem.build_target(tuning, monitor)

    def update(
        self, rng: np.random.Generator, chain: ChainState, tuning: Tuning, info: TransitionInfo
    ) -> tuple[ChainState, Tuning]:
        """Adapt to the draw that ended at `chain`. The result is evaluated under the new tuning."""
        state, history = self.state, self.state.history
        step_sizes = adapt_step_sizes(tuning.step_sizes, info, history)
        tuning = replace(tuning, step_sizes=step_sizes)
        if tuning.sites and not tuning.is_exact:
            chain, tuning = self.refit_laplace_sites(chain, tuning, step_count=2)
        if not state.workload.updates_family:
            chain = self._release_noise(rng, chain, tuning)
        self._record_draw(rng, chain, tuning)

        is_screening = bool(self.problem.index.vectors) and history.iteration % 4 == 1
        if is_screening and not self.problem.model.is_reduced:
            self._screen_variables(chain, rate=0.15 if tuning.is_exact else 0.6)
        is_searching = not tuning.is_exact and history.is_at(*windows.MODE_SEARCHES)
        # Under a Vecchia solver a search costs as much as the rest of warm-up.
        is_stale = history.has_new_active_set and not self.problem.model.cavities
        if history.iteration >= 10 and (is_searching or is_stale):
            chain, tuning = self.restart_at_mode(rng, chain, tuning)
        is_exploring = history.iteration > 4 and history.progress < windows.EXPLORATION_END
        if history.is_window_end or (is_screening and is_exploring):
            tuning = self._refit_proposal(chain, tuning)

        is_exact = tuning.is_exact or history.has_reached(windows.INITIAL_PHASE_END)
        if history.is_window_end:
            tuning = self._end_window(rng, chain, tuning)
        elif is_exact == tuning.is_exact:
            return chain, self.schedule_sweep(tuning)
        tuning = self.select_solvers(replace(tuning, is_exact=is_exact))
        return self.build_target(tuning).initialize_state(chain.values, chain.white_noise), tuning

    def select_solvers(self, tuning: Tuning) -> Tuning:
        """The tuning with the chosen solvers, of which the surrogate is at first the target."""
        exact, surrogate = self.state.solvers.exact, self.state.solvers.get_surrogate(self.problem)
        solvers = (exact, surrogate) if tuning.is_exact else (surrogate or exact, None)
        return self.schedule_sweep(replace(tuning, solver=solvers[0], surrogate_solver=solvers[1]))

    def schedule_sweep(self, tuning: Tuning) -> Tuning:
        return replace(tuning, schedule=build_schedule(self.problem, tuning, self.state.workload))

    def refit_laplace_sites(
        self, chain: ChainState, tuning: Tuning, step_count: int
    ) -> tuple[ChainState, Tuning]:
        """Move the sites toward the Laplace approximation at the chain's hyperparameters."""
        target = self.problem.build_target(tuning)
        chain, sites = site_fit.fit_laplace_sites(target, chain, step_count)
        self.state.observation_key += 1
        return chain, replace(tuning, sites=sites)

    def restart_at_mode(
        self, rng: np.random.Generator, chain: ChainState, tuning: Tuning
    ) -> tuple[ChainState, Tuning]:
        """Move to the mode of the active set, and restart the history from its Laplace draws."""
        problem, state, target = self.problem, self.state, self.build_target(tuning)
        if problem.model.has_atoms:
            return chain, tuning
        cheapest = target.surrogate or target
        start = cheapest.convert(chain) or chain
        if not problem.model.start:  # an approximation holds only near its start
            start = select_restart(cheapest, start)
        indices = start.hyperparameters.nonzero()[0]
        has_nuts = problem.differentiable_vectors or not problem.model.start
        if len(indices) > (problem.settings.max_pcn_dimension if has_nuts else MAX_MODE_DIMENSION):
            return target.convert(start) or chain, tuning
        steps = np.diag(np.minimum(tuning.proposal.sd[indices], 0.3))
        if state.history.laplace_draws:
            steps = tuning.proposal.compute_covariance_root(indices).T
        mode, covariance = find_mode(cheapest, start, indices, steps)
        if problem.model.is_multimodal:  # that was one narrow mode of many
            covariance += np.diag(0.3**2 * (indices >= problem.index.scalar_count))
            continuous = max(state.workload.continuous, 1.3 * len(indices) * (not tuning.is_exact))
            state.workload = replace(state.workload, continuous=continuous)
        logs = np.log(mode.hyperparameters[indices])
        draws = np.exp(rng.multivariate_normal(logs, covariance, 60, method="eigh"))
        chain = target.convert(mode) or chain
        return chain, self.restart_history(chain, tuning, indices, draws)

    def restart_history(
        self, chain: ChainState, tuning: Tuning, indices: Array, draws: Array
    ) -> Tuning:
        """Fit the proposal to synthetic draws (m, k) of hyperparameters[indices] alone."""
        self.state.history.restart(indices, draws)
        tuning = replace(tuning, step_sizes=tuning.step_sizes | {"pcn": 1.0})
        return self._refit_proposal(chain, tuning)

    def _release_noise(
        self, rng: np.random.Generator, chain: ChainState, tuning: Tuning
    ) -> ChainState:
        """Hold the noise's shape while the terms find what they can fit, then fit it, then free it.

        Heavy tails from the start would take every spike that the terms have not yet found.
        """
        history = self.state.history
        start, end = (0.55, 0.63) if self.problem.model.has_atoms else windows.MODE_SEARCHES
        if history.has_reached(end):
            self.state.workload = replace(self.state.workload, updates_family=True)
        if not history.has_reached(start):
            return chain
        return fit_noise_to_loo_residuals(rng, self.build_target(tuning), chain)

    def _record_evaluation(self, chain: ChainState) -> None:
        assert self.state.evaluations
        key, observations = self.state.observation_key, chain.evaluation.factorization.observations
        model = self.problem.model
        if model.has_family_update and not (
            self.problem.likelihood or model.family.has_fixed_sites
        ):
            # The family's auxiliary parameters change the observations, as new sites do.
            noise_sd = chain.values.get(model.family.noise_name or "", 1.0)
            key += round(observations.information * noise_sd**2, 4)
        is_dense = chain.evaluation.factorization.is_dense
        tolerance = DEFAULT_TOLERANCE if is_dense else chain.evaluation.solver.tolerance
        result = chain.log_marginal_likelihood, tolerance, key
        self.state.evaluations.append(chain.hyperparameters, *result)

    def _record_draw(self, rng: np.random.Generator, chain: ChainState, tuning: Tuning) -> None:
        model, history = self.problem.model, self.state.history
        factorization = chain.evaluation.factorization
        history.record_draw(chain.hyperparameters)
        history.record_statistic("dense", factorization.is_dense)
        history.record_statistic("rank_capped", factorization.is_rank_capped)
        history.record_statistic("cost", factorization.cost)
        target = self.problem.build_target(tuning)
        if not (model.has_atoms or target.approximation):
            return
        eta, _ = draw_predictor(rng, target, chain)
        history.predictor_samples.append(eta[np.linspace(0, len(eta) - 1, 5).astype(int), 0])
        if target.approximation and tuning.is_exact:
            sizes = [compute_latent_sd(model, chain.values), float(np.linalg.norm(eta))]
            history.latent_sizes.append(sizes)
            self.state.site_average = site_fit.update_average(
                self.state.site_average, target.approximation, eta, chain.values
            )

    def _screen_variables(self, chain: ChainState, rate: float) -> None:
        """Update the moving average of the terms' screening weights."""
        alpha = chain.evaluation.factorization.alpha
        weights = self.problem.model.compute_screening_weights(chain.values, alpha)
        previous = self.state.screening_weights
        change = self.problem.index.pack_subset(weights) - previous
        self.state.screening_weights = previous + rate * change

    def _refit_proposal(self, chain: ChainState, tuning: Tuning) -> Tuning:
        index, state, draws = self.problem.index, self.state, self.state.history.get_recent_draws()
        is_exploring, target = (
            state.history.progress < windows.EXPLORATION_END,
            self.build_target(tuning),
        )
        cheapest = target.surrogate or target
        origin = None if is_exploring else cheapest.convert(chain)
        weak_groups = proposal_fit.find_weak_groups(cheapest, origin) if origin else []
        # While the noise's shape changes, it fixes σ far more tightly than σ's draws suggest.
        is_shaped = state.workload.acceptance_rates.get("family", 0) > 0.9
        excluded = index.pack_subset({self.problem.model.family.noise_name or "": is_shaped})
        core_draws = state.history.add_laplace_draws(draws)
        proposal = proposal_fit.fit_marginals(
            tuning.proposal, index, core_draws, excluded.nonzero()[0]
        )
        proposal = proposal_fit.fit_switch_rates(
            proposal, index, draws, state.screening_weights, weak_groups, is_exploring
        )
        return replace(tuning, proposal=proposal)

    def _end_window(self, rng: np.random.Generator, chain: ChainState, tuning: Tuning) -> Tuning:
        problem, state, history = self.problem, self.state, self.state.history
        rates = {name: history.get_mean(name, 0.0) for name in problem.sweep.transitions}
        state.workload = replace(state.workload, acceptance_rates=rates)
        if history.has_reached(windows.INITIAL_PHASE_END):
            tuning = self._adapt_emulator(rng, chain, tuning)
            self._adapt_solvers(chain, tuning)
        if state.site_average:
            sites = site_fit.set_scaling(state.site_average.sites, *self._fit_site_scaling(tuning))
            # Earlier draws get less weight.
            state.site_average = SiteAverage(sites, state.site_average.count // 3)
            tuning = replace(tuning, sites=sites)
        state.observation_key += bool(tuning.sites)
        history.start_window()
        return tuning

    def _adapt_emulator(
        self, rng: np.random.Generator, chain: ChainState, tuning: Tuning
    ) -> Tuning:
        state, target = self.state, self.build_target(tuning)
        if not (state.evaluations and (origin := target.convert(chain))):
            return tuning
        proposal, share = adapt_emulator_proposal(
            rng, target, origin, tuning, state.history, state.evaluations
        )
        state.workload = replace(state.workload, emulator_share=share)
        return replace(tuning, emulator_proposal=proposal)

    def _adapt_solvers(self, chain: ChainState, tuning: Tuning) -> None:
        problem, state, history = self.problem, self.state, self.state.history
        solvers, workload = state.solvers, state.workload
        if history.progress > 0.6:
            exact = problem.model.solver.specialize(history.get_mean("dense", 0.0))
            solvers = replace(solvers, exact=exact)
        state.solvers = surrogates.adapt_coarse_solver(problem, chain, solvers, workload, history)
        if tuning.is_exact:
            state.workload = adapt_workload(problem, tuning, workload, history)

    def _fit_site_scaling(self, tuning: Tuning) -> tuple[float, float]:
        if self.problem.model.family.kind != "class" or self.problem.model.is_reduced:
            return 1.0, 0.0
        reference_sd, exponent = site_fit.fit_scaling(
            *np.transpose(self.state.history.latent_sizes)
        )
        # NUTS's gradient takes the sites as fixed.
        uses_nuts = self.problem.model.has_atoms or is_high_dimensional(self.problem, tuning)
        return reference_sd, 0.0 if uses_nuts else exponent
