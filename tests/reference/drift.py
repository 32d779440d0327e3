"""A test of whether a transition leaves the posterior invariant.

Many short runs start from exact joint draws of the parameters and the data. The mean change in
any function of the state is then zero, however slowly the transition mixes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.reference import ReferenceModel, select_draws
from bkm.adaptation import Sampler, SamplerSettings
from bkm.adaptation.schedule import build_schedule
from bkm.adaptation.workload import Workload
from bkm.distributions import Categorical
from bkm.mcmc.continuous import propose_independent_scale
from bkm.mcmc.delayed_acceptance import DelayedAcceptance
from bkm.mcmc.metropolis import MetropolisHastings
from bkm.mcmc.orthant import OrthantLikelihood, draw_seed
from bkm.mcmc.sites import Sites
from bkm.parameters import Role
from tests.reference.cases import build_collapsed_model, make_small_data

STEP_SIZES = {"pcn": 0.9, "nuts": 0.5, "latent": 1.5, "noncentered": 0.7}
CHECK_INTERVAL = 50


@dataclass(frozen=True)
class DriftCase:
    """`start_count` runs of `step_count` transitions each, on 6 rows of 3 variables.

    `transition` is a name in the sweep, "sweep", "independent_scale", or "delayed:" and a list of
    names with "+" between them. `fault()` is a context in which the test must fail.
    A probit model uses sites, unless its name has "orthant" in it.
    `adjust_tuning(rng, problem, tuning, draws)` returns the tuning to use, given the joint draws.
    """

    model: str
    transition: str
    start_count: int
    step_count: int
    fault: Callable
    adjust_tuning: Callable | None = None

    def __str__(self):
        suffix = f"-{self.adjust_tuning.__name__}" if self.adjust_tuning else ""
        return f"{self.model}-{self.transition}{suffix}"


def measure_drifts(case, components, seed=1):
    """Every CHECK_INTERVAL runs, the largest mean change of a statistic, in standard errors."""
    rng, changes, queue = np.random.default_rng(seed), [], None
    for transition, target, state, tuning in generate_starts(rng, case, components):
        # The queue does not depend on the start, and refilling it for each run would be slow.
        state = replace(state, queue=queue)
        before = compute_statistics(target, state)
        with np.errstate(all="ignore"):
            for _ in range(case.step_count):
                state, _ = transition(rng, target, state, tuning)
        changes.append(compute_statistics(target, state) - before)
        queue = state.queue
        if len(changes) % CHECK_INTERVAL == 0:
            table = np.array(changes)
            table = table[:, (np.abs(table) > 1e-6).sum(axis=0) >= 10]
            yield np.abs(table.mean(axis=0) / table.std(axis=0)).max(initial=0) * len(table) ** 0.5


def generate_starts(rng, case, components):
    """(transition, target, state, tuning) at each joint draw.

    `components` are the arguments of `ReferenceModel` after X, the family first. A last entry that
    is a dict holds keyword arguments.
    """
    X, y = make_small_data(components[0], 6, 3, correlation=0.9)
    *arguments, options = components if isinstance(components[-1], dict) else (*components, {})
    reference = ReferenceModel(X, *arguments, **options)
    draws = reference.draw_joint(rng, 2 * case.start_count)
    outcomes = reference.draw_outcomes(rng, draws)
    settings = SamplerSettings(disabled=() if "orthant" in case.model else ("orthant",))
    sampler = Sampler(build_collapsed_model(reference, y), settings)
    sampler.start(rng, 0)
    problem, tuning = sampler.problem, sampler.tuning
    centre = tuning.proposal.centre.copy()
    centre[problem.index.scalar_count :] = -1.0
    core = replace(tuning.proposal.core, median=centre[tuning.proposal.core.indices])
    proposal = replace(tuning.proposal, centre=centre, core=core)
    tuning = replace(tuning, proposal=proposal, step_sizes=tuning.step_sizes | STEP_SIZES)
    if case.adjust_tuning:
        tuning = case.adjust_tuning(rng, problem, tuning, draws)
    transition = _build_transition(problem.sweep, case.transition)
    is_usable = outcomes.any(axis=1) & (np.abs(outcomes).max(axis=1) < 30)
    for i in np.flatnonzero(is_usable)[: case.start_count]:
        problem.model.y[:] = outcomes[i]  # no prior depends on y, so one model serves every start
        if problem.orthant:
            problem.orthant = OrthantLikelihood(problem.model, 2 * outcomes[i] - 1)
        yield transition, *_initialize_at_draw(rng, problem, tuning, select_draws(draws, i))


def compute_statistics(target, state):
    """Functions of the state that a wrong acceptance ratio would shift."""
    values, is_active = state.values, state.hyperparameters > 0
    logs = np.log(state.hyperparameters, where=is_active, out=np.zeros(len(is_active)))
    statistics = [is_active, logs, np.abs(logs + is_active)]
    statistics.append([np.arcsinh(state.log_marginal_likelihood + 8)])
    statistics.append([values.get("atom_count", 0), logs.sum()])
    used = slice(values.get("atom_count"))
    for name, parameter in target.model.parameters.items():
        if parameter.role not in (Role.AUXILIARY, Role.LIKELIHOOD) or name == "atom_count":
            continue
        entries = np.atleast_1d(values[name])[used]
        if isinstance(parameter.distribution, Categorical):
            mode = parameter.distribution.probabilities.argmax()
            statistics.append([entries.sum(), (entries != mode).sum(), abs(entries - mode).sum()])
        elif parameter.distribution.is_positive:
            statistics.append([np.count_nonzero(entries)])
            typical = parameter.distribution.typical_value
            entries = np.log(np.where(entries > 0, entries, typical))
            statistics.append([np.abs(entries - np.log(typical)).sum()])
            statistics.append([entries[:1].sum(), entries.sum(), np.abs(entries).sum()])
        else:
            statistics.append([entries.sum(), (entries**2 - 1).sum()])
    if "noise_slope" in values:  # an empty slot's slope is redrawn, and would only add noise
        statistics.append([np.abs(values["noise_slope"][values["noise_feature"] > 0]).sum()])
    if target.orthant:
        statistics.append([state.log_likelihood_correction])
    if target.approximation:
        eta, _ = state.evaluation.factorization.conditional.map_to_posterior(state.white_noise)
        eta = np.clip(eta, -8, 8)
        log_likelihood = target.approximation.likelihood.compute_log_density(eta, values)
        statistics.append([eta.mean(), eta.std(), np.arcsinh(log_likelihood)])
    return np.concatenate(statistics)


def _build_transition(sweep, name):
    if name.startswith("delayed:"):
        inner = [sweep.transitions[x] for x in name.removeprefix("delayed:").split("+")]
        return lambda rng, *arguments: DelayedAcceptance(rng.permutation(inner))(rng, *arguments)
    independent_scale = MetropolisHastings(name, propose_independent_scale)
    return {"sweep": sweep, "independent_scale": independent_scale, **sweep.transitions}[name]


def _initialize_at_draw(rng, problem, tuning, draw):
    """The target, state and tuning at a joint draw. ξ is drawn given the η that it must map to."""
    model, white_noise = problem.model, np.zeros(0)
    values = {name: draw[name] for name in model.parameters if name in draw}
    if problem.likelihood:
        tuning = replace(tuning, sites=_build_poor_sites(problem))
        observations = problem.build_target(tuning).approximation.build_observations(values)
        conditional = model.evaluate(values, observations).factorization.conditional
        root = np.hstack([conditional.compute_vjp(e[:, None]) for e in np.eye(model.row_count)])
        white_noise = rng.standard_normal(conditional.shape)
        residual = draw["eta"] - model.mean_offset - conditional.map_to_posterior(white_noise)[0]
        white_noise += root @ np.linalg.solve(root.T @ root, residual)
    tuning = replace(tuning, schedule=build_schedule(problem, tuning, Workload()))
    target = problem.build_target(tuning)
    state = target.initialize_state(values, draw_seed(rng) if problem.orthant else white_noise)
    if problem.orthant:  # a seed's posterior is proportional to its estimate
        states = [
            target.reuse(state.evaluation, replace(state, white_noise=draw_seed(rng)))
            for _ in range(12)
        ]
        state = max(states, key=lambda x: x.log_density + rng.gumbel())
    return target, state, tuning


def _build_poor_sites(problem):
    """Sites whose correction matters. They are scaled if the prior sets an amplitude."""
    eta = np.full((problem.model.row_count, 1), 0.5)
    values = {"dispersion": 5.0, "overdispersion": 0.2}
    gradient, curvature = problem.likelihood.compute_derivatives(eta, values)
    is_scaled = problem.model.specification.prior.amplitude
    scaling = {"reference_sd": 3.0, "exponent": 0.9} if is_scaled else {}
    return Sites(eta, 1.5 * gradient, 0.5 * curvature, **scaling)
