"""Contexts in which a transition is wrong on purpose. `benchmarks.calibration` has two more."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from bkm.distributions import Gaussian, LogLogistic, PointMassMixture
from bkm.families.noise_sampler import NoiseSampler, ScoringProposal
from bkm.families.noise_shape import NoiseShape, compute_weights
from bkm.linalg.column_selection import select_columns
from bkm.mcmc.sites import FamilyLikelihood, SiteApproximation
from bkm.mcmc.skewed_student_t import SkewedStudentT
from bkm.priors.heavy_tailed import PRECISION, HeavyTailed
from bkm.priors.spectral import GPrior
from bkm.priors.spectral_features import StudentTFeatures
from tests.reference import drift


def patch_result(owner, name, change):
    """A context in which a method returns `change(result, *arguments)`."""
    method = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: change(method(*arguments), *arguments))


def always_accept(module):
    """The fault of accepting every proposal that is decided in `bkm.mcmc.<module>`."""
    return partial(patch, f"bkm.mcmc.{module}.compute_acceptance_probability", lambda _: 1.0)


def drop_transport_ratio():
    return patch_result(StudentTFeatures, "transport", lambda x, *_: (x[0], (x[1][0], 0.0)))


def drop_count_weights():
    """Births and deaths then ignore the prior on the number of atoms, but for its cap."""

    def select_unweighted(*arguments):
        return select_columns(*arguments[:-1], np.where(np.isinf(arguments[-1]), -np.inf, 0))

    return patch("bkm.priors.atom_updates.select_columns", select_unweighted)


def accept_every_atom():
    """Each atom then takes its candidate, and the sweep is always accepted."""
    return patch("bkm.priors.atom_updates.select_columns", lambda *x: (~x[3], -99.0))


def drop_candidate_shrinkage():
    """A plain random walk, which is not reversible for the atoms' normal prior."""
    return patch(
        "bkm.priors.atoms.step_normal",
        lambda rng, x, sizes: x + (1 + sizes) * rng.normal(size=x.shape),
    )


def drop_correction():
    return patch_result(SiteApproximation, "compute_log_ratio", lambda *_: 0.0)


@contextmanager
def drop_likelihood():
    """The latent transition then ignores the outcomes."""
    zero_gradient = patch_result(FamilyLikelihood, "compute_gradient", lambda x, *_: 0 * x)
    with always_accept("latent")(), zero_gradient:
        yield


def drop_site_weight():
    return patch_result(
        SiteApproximation, "build_observations", lambda x, *_: replace(x, log_weight=0.0)
    )


def drop_skew_jacobian():
    return patch_result(SkewedStudentT, "remove_skew", lambda x, *_: (x[0], 0 * x[1]))


def run_gibbs_on_exact_target():
    """Outside delayed acceptance, the precisions' draw ignores the likelihood correction."""

    def add_precisions(schedule, *_):
        return replace(schedule, exact_names=[*schedule.exact_names, "precisions"])

    return patch_result(drift, "build_schedule", add_precisions)


def tilt_prior():
    return patch_result(LogLogistic, "compute_log_density", lambda density, _, t: density - t)


def inflate_precisions():
    return patch_result(
        HeavyTailed, "draw_precisions", lambda x, *_: ({PRECISION: 1.25 * x[0][PRECISION]}, 0.0)
    )


def inflate_band_proposal():
    return patch_result(
        GPrior, "_propose_band", lambda x, *_: ({PRECISION: 2.5 * x[0][PRECISION]}, 0.0)
    )


def drop_birth_ratio():
    return patch.object(NoiseSampler, "_compute_birth_ratio", lambda *_: 0.0)


def drop_scoring_proposal_ratio():
    return patch.object(ScoringProposal, "compute_log_density", lambda *_: 0.0)


def drop_scoring_prior(name):
    """The fault of leaving the prior of `name` out of the scoring step's ratio."""

    def subtract_prior(result, sampler, state, coordinates, angle):
        position, log_prior, proposal = result
        if (name, None) in coordinates:
            x = position[coordinates.index((name, None))]
            log_prior -= sampler.priors[name].compute_log_density(x)
        return position, log_prior, proposal

    return partial(patch_result, NoiseSampler, "_build_proposal", subtract_prior)


def tilt_feature_swap():
    """A full slot then changes only to a feature with a lower number."""
    select_state = NoiseSampler._select_state

    def select_wrongly(self, rng, state, proposed, log_ratio):
        before, after = (x.values["noise_feature"] for x in (state, proposed))
        is_refused = ((before > 0) & (after > before)).any()
        return state if is_refused else select_state(self, rng, state, proposed, log_ratio)

    return patch.object(NoiseSampler, "_select_state", select_wrongly)


def double_tail_odds():
    select_state = NoiseSampler._select_state

    def select_wrongly(self, rng, state, proposed, log_ratio):
        before, after = (bool(x.values["tail_spread"]) for x in (state, proposed))
        return select_state(self, rng, state, proposed, log_ratio + np.log(2) * (after - before))

    return patch.object(NoiseSampler, "_select_state", select_wrongly)


def drop_intercept_prior():
    """A change of the noise's shape then shifts the intercept at no cost."""
    return patch("bkm.families.mixture.Gaussian", lambda sd: Gaussian(1e3 * sd))


def draw_components_from_prior():
    def draw_components(self, rng, standardized):
        weights = compute_weights(len(standardized))
        return rng.choice(len(weights), len(standardized), p=weights)

    return patch.object(NoiseShape, "draw_components", draw_components)


def propose_zero_too_often():
    """The overdispersion's proposal then differs from its prior, which the ratio assumes it is."""
    return patch_result(PointMassMixture, "draw", lambda x, _, rng, *__: x * (rng.random() < 0.5))


def tilt_off_data_proposal():
    """A proposal that is not uniform, with no Hastings ratio."""
    return patch(
        "bkm.priors.dirichlet_process._propose_off_data",
        lambda rng, *_: ({"off_data_quantile": rng.beta(1, 3)}, 0.0),
    )
