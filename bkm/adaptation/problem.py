"""What stays the same throughout a chain: the model, and the transitions that apply to it."""

from dataclasses import replace
from functools import partial

import numpy as np

from bkm.adaptation.settings import SamplerSettings
from bkm.distributions import SpikeAndSlab
from bkm.mcmc.add_delete import propose_add_delete
from bkm.mcmc.components import TermTransition, step_family
from bkm.mcmc.continuous import propose_pcn, propose_random_walk
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.mcmc.imputation import step_imputation
from bkm.mcmc.independence import step_independence
from bkm.mcmc.informed import step_informed
from bkm.mcmc.latent import step_latent, step_particles
from bkm.mcmc.metropolis import MetropolisHastings
from bkm.mcmc.noncentered import NoncenteredUpdate
from bkm.mcmc.nuts import step_nuts
from bkm.mcmc.orthant import OrthantLikelihood
from bkm.mcmc.sites import FamilyLikelihood, Likelihood, SiteApproximation
from bkm.mcmc.sweep import Sweep
from bkm.mcmc.target import EvaluationMonitor, Target
from bkm.mcmc.tuning import Transition, Tuning
from bkm.model import CollapsedModel
from bkm.parameters import Role
from bkm.solvers import DenseSolver

SURROGATE_NAMES = ("low_rank_surrogate", "orthant", "sufficient_statistics", "vecchia")
KNOT_SOLVER = DenseSolver()
"""It marks the evaluations of a reduced surrogate, which the target must not reuse."""


class SamplingProblem:
    """A model's posterior, and the `sweep` of all transitions on it.

    `likelihood` replaces the family's. `has_external_nuts` says that another step method updates
    the differentiable hyperparameters too.

    Two transitions are independence samplers: "independence" proposes from the fitted Student-t,
    and "emulator" (`bkm.mcmc.independence`) from the emulated posterior.
    """

    def __init__(
        self,
        model: CollapsedModel,
        settings: SamplerSettings,
        likelihood: Likelihood | None = None,
        has_external_nuts: bool = False,
    ) -> None:
        self.model, self.settings, self.has_external_nuts = model, settings, has_external_nuts
        self.index = HyperparameterIndex(model.parameters.values())
        self.term_transitions = {
            update.name: TermTransition(update, form_index)
            for term, form_index in zip(model.terms, model.form_indices, strict=False)
            for update in term.declare_updates(model.family.noise_name)
        }
        self.orthant = None if likelihood else self._build_orthant()
        uses_sites = model.has_latent and not self.orthant
        self.likelihood = likelihood or (FamilyLikelihood(model) if uses_sites else None)
        proposers = {
            "pcn": propose_pcn,
            "independence": partial(propose_pcn, angle=np.pi / 2),
            "random_walk": propose_random_walk,
            "add_delete": propose_add_delete,
        }
        transitions: dict[str, Transition] = {
            **{name: MetropolisHastings(name, x) for name, x in proposers.items()},  # type: ignore[arg-type]
            "emulator": step_independence,
            "informed": step_informed,
            "nuts": step_nuts,
            **self.term_transitions,
            "latent": step_latent,
            "particles": step_particles,
            "noncentered": NoncenteredUpdate(3 * (model.row_count <= settings.max_rows_for_slice)),
            "family": step_family,
            "imputation": step_imputation,
        }
        self.sweep = Sweep(transitions)
        if unknown := set(settings.disabled) - {*transitions, *SURROGATE_NAMES}:
            raise ValueError(
                f"SamplerSettings.disabled names {sorted(unknown)}, but this model has only "
                f"{[*transitions, *SURROGATE_NAMES]}."
            )

    @property
    def has_auxiliary_terms(self) -> bool:
        """Whether some covariance depends on more than the hyperparameters."""
        return any(x.role is Role.AUXILIARY for term in self.model.terms for x in term.parameters)

    @property
    def differentiable_vectors(self) -> list[SpikeAndSlab]:
        """The priors of the vectors of hyperparameters that NUTS can update."""
        names = self.model.gradient_names
        return [prior for name, (_, prior) in self.index.vectors.items() if name in names]

    def build_target(self, tuning: Tuning, monitor: EvaluationMonitor | None = None) -> Target:
        """The target that this tuning's solvers and sites define, with its surrogate."""
        build = partial(Target, self.model, self.index, monitor=monitor or EvaluationMonitor())
        if self.orthant:
            approximate = build(tuning.solver, orthant=self.orthant)
            correction = self.orthant.compute_correction
            exact = replace(approximate, compute_correction=correction, surrogate=approximate)
            return exact if tuning.is_exact else approximate
        approximation = None
        if self.likelihood and tuning.sites:
            approximation = SiteApproximation(self.model, self.likelihood, tuning.sites)
        gaussian = build(tuning.solver, approximation)
        surrogate = build(tuning.surrogate_solver) if tuning.surrogate_solver else None
        if self.model.surrogate:
            surrogate = replace(gaussian, model=self.model.surrogate, solver=KNOT_SOLVER)
        if approximation and tuning.is_exact:
            exact = replace(gaussian, compute_correction=approximation.compute_correction)
            return replace(exact, surrogate=surrogate or gaussian)
        return replace(gaussian, surrogate=surrogate) if surrogate else gaussian

    def _build_orthant(self) -> OrthantLikelihood | None:
        """Imputed cells, and most auxiliary parameters, have updates that assume fixed sites."""
        model, settings = self.model, self.settings
        if model.row_count > settings.max_rows_for_orthant or "orthant" in settings.disabled:
            return None
        signs = model.family.get_orthant_signs(model.y)
        is_marginal = any(x.update.propose_marginally for x in self.term_transitions.values())
        is_suitable = is_marginal or not self.has_auxiliary_terms
        is_suitable &= not (model.has_atoms or self.has_external_nuts or model.imputation)
        return OrthantLikelihood(model, signs) if signs is not None and is_suitable else None
