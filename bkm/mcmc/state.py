"""What a transition takes and returns."""

from dataclasses import dataclass

from bkm.arrays import Array, Values
from bkm.model import ModelEvaluation
from bkm.records import Record


@dataclass(frozen=True)
class ProposalQueue(Record):
    """Independent proposals, drawn in a batch because one at a time is slow.

    Each row of `pending` (m, k + 1) is a proposal followed by its log density. `recent` has the
    same form, and caches the densities at the last transition's two ends.
    """

    pending: Array
    recent: Array


@dataclass(frozen=True, slots=True)
class ChainState:
    """A point of the chain, evaluated under one target.

    `hyperparameters` packs the evaluation's values. `white_noise` is ξ, which stands for η when
    the likelihood is not Gaussian. `surrogate_state` caches this point under the surrogate target.
    """

    evaluation: ModelEvaluation
    hyperparameters: Array
    log_prior: float
    log_marginal_likelihood: float
    log_likelihood_correction: float
    white_noise: Array
    queue: ProposalQueue | None = None
    surrogate_state: ChainState | None = None

    @property
    def values(self) -> Values:
        return self.evaluation.values

    @property
    def log_density(self) -> float:
        """The log target, without the priors of auxiliary parameters and of ξ."""
        return self.log_marginal_likelihood + self.log_prior + self.log_likelihood_correction


@dataclass(frozen=True, slots=True)
class TransitionInfo:
    """The name and acceptance probability of each proposal made, and whether NUTS diverged."""

    acceptance_probabilities: tuple[tuple[str, float], ...] = ()
    is_divergent: bool = False

    @classmethod
    def for_proposal(cls, name: str, probability: float) -> TransitionInfo:
        return cls(((name, probability),))

    def __add__(self, other: TransitionInfo) -> TransitionInfo:
        probabilities = self.acceptance_probabilities + other.acceptance_probabilities
        return TransitionInfo(probabilities, self.is_divergent or other.is_divergent)


type TransitionResult = tuple[ChainState, TransitionInfo]
