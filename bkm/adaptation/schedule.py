"""Dividing a draw's workload among the transitions."""

from bkm.adaptation.problem import SamplingProblem
from bkm.adaptation.workload import Workload, has_frequent_row_updates, is_stiff_for_nuts
from bkm.mcmc.tuning import SweepSchedule, Tuning
from bkm.parameters import UpdateKind

ROW_BATCH_SIZE = 6
"""Transitions on the hyperparameters between two updates of the row-level variables."""
DELAYED_BATCH_SIZE = 16
"""The same on a surrogate that is far cheaper than the exact decision."""
MIN_INFORMED_GROUPS, INFORMED_CELL_COUNT = 100, 300_000
IMPUTATION_RATE = 1.3
"""Updates of the unknown cells in a draw of several batches. Each costs a few evaluations."""
IDLE_FAMILY_ROWS = 3000
"""The rows per draw, on average, that a reduced model spends on noise that seldom changes."""
INDEPENDENCE_SHARE = 0.7
"""Of the pCN steps on a multimodal target, where short steps would take hundreds to cross it."""
CONTINUOUS_NAMES = ["emulator", "pcn", "independence", "random_walk"]


def build_schedule(problem: SamplingProblem, tuning: Tuning, workload: Workload) -> SweepSchedule:
    """Divide the workload among the transitions that apply to this model."""
    model, disabled = problem.model, problem.settings.disabled
    rates = _compute_rates(problem, tuning, workload)
    has_latent = problem.likelihood is not None and tuning.is_exact
    row_probabilities = {
        "latent": 1.0 * has_latent,
        # It is worth its cost where it takes long steps.
        "noncentered": 2 * tuning.step_sizes["noncentered"] * has_latent * (not model.is_reduced),
        "particles": 0.3 * bool(problem.orthant and tuning.is_exact),
        "family": 1.0 * (model.has_family_update and workload.updates_family),
    }
    batch_size = ROW_BATCH_SIZE * has_frequent_row_updates(problem, workload)
    if problem.orthant or (batch_size and (model.surrogate or tuning.surrogate_solver)):
        batch_size = DELAYED_BATCH_SIZE
    if model.is_reduced or (model.start and not batch_size):  # the update visits every row
        rate = 1.0 if batch_size else min(IDLE_FAMILY_ROWS / model.row_count, 1.0)
        row_probabilities["family"], batch_size = rate * row_probabilities["family"], 0
    if model.imputation:
        row_probabilities["imputation"] = IMPUTATION_RATE * batch_size / sum(rates.values()) or 1.0
    return SweepSchedule(
        {name: float(rate) for name, rate in rates.items() if rate and name not in disabled},
        {name: p for name, p in row_probabilities.items() if p and name not in disabled},
        batch_size,
        _select_exact_names(problem, tuning, workload, list(rates)),
    )


def is_high_dimensional(problem: SamplingProblem, tuning: Tuning) -> bool:
    """Whether so many hyperparameters are active that NUTS should update them."""
    if problem.has_external_nuts or problem.model.has_atoms:
        return False
    is_large = len(tuning.proposal.core.indices) > problem.settings.max_pcn_dimension
    return any(is_large or not prior.group_count for prior in problem.differentiable_vectors)


def _compute_rates(
    problem: SamplingProblem, tuning: Tuning, workload: Workload
) -> dict[str, float]:
    model, continuous, discrete = problem.model, workload.continuous, workload.discrete
    uses_nuts, is_stiff = is_high_dimensional(problem, tuning), is_stiff_for_nuts(problem, tuning)
    local = continuous * (1 - workload.emulator_share)
    independence = INDEPENDENCE_SHARE * local * model.is_multimodal
    random_walk = 0.06 * (continuous + discrete) if tuning.is_exact else 3.0
    rates = {
        "emulator": continuous * workload.emulator_share,
        "pcn": 1 + local / 4 if uses_nuts else local - independence,
        "independence": independence,
        # Given the atoms, the fitted marginal of the hyperparameters is far too wide.
        "random_walk": 2.0 if model.has_atoms else random_walk,
        "add_delete": discrete * bool(problem.index.group_count),
        "informed": discrete * _compute_informed_share(problem),
        "nuts": 0.05 if is_stiff else local * (0.4 if model.has_atoms else 0.125 * uses_nuts),
    }
    for name, transition in problem.term_transitions.items():
        acceptance = workload.acceptance_rates.get(name, 0.075)
        factors = {
            UpdateKind.GIBBS: 3.0 if problem.orthant else 1.0,
            UpdateKind.CONTINUOUS: continuous * (1.0 if is_stiff else 0.4),
            UpdateKind.INDEPENDENT: continuous * min(max(acceptance - 0.15, 0.01), 0.15),
            UpdateKind.DISCRETE: discrete * min(max(2 * acceptance, 0.05), 0.5),
        }
        rates[name] = transition.update.rate * factors[transition.update.kind]
    return rates


def _select_exact_names(
    problem: SamplingProblem, tuning: Tuning, workload: Workload, names: list[str]
) -> list[str]:
    """The transitions that skip the surrogate."""
    if problem.orthant or problem.model.is_reduced:  # it is accurate, and far cheaper
        return []
    if problem.model.surrogate:  # it misjudges scales far beyond those of its basis
        return ["random_walk"]
    if not tuning.sites:
        return ["emulator"] if workload.emulator_suffices else []
    # Sites misjudge the amplitude's tails, and if they scale, other active sets too. Gibbs draws
    # and NUTS's gradient are those of the Gaussian model, so they stay on the surrogate.
    if not tuning.sites.exponent:
        return CONTINUOUS_NAMES
    gibbs = [n for n, x in problem.term_transitions.items() if x.update.kind is UpdateKind.GIBBS]
    return [name for name in names if name not in (*gibbs, "nuts")]


def _compute_informed_share(problem: SamplingProblem) -> float:
    """Fitted rates serve few variables. On very many, each pass over X costs many evaluations."""
    model, group_count = problem.model, problem.index.group_count
    if group_count < MIN_INFORMED_GROUPS or model.is_reduced:
        return 0.0
    return 0.5 * min(INFORMED_CELL_COUNT / (model.row_count * group_count), 1)
