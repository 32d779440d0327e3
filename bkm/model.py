"""A specification bound to its data, with every Gaussian term integrated out.

The transitions, the PyMC Op, prediction and LOO all get their algebra from `CollapsedModel`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any, cast

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, ZeroCovariance
from bkm.data import Data, Rows
from bkm.families import LatentFamily
from bkm.hyperpriors import replace_priors
from bkm.observations import Cavities, PseudoObservations
from bkm.parameters import Role
from bkm.records import Record
from bkm.solvers import Factorization, Solver
from bkm.solvers.factorization import Gradient
from bkm.specification import Specification
from bkm.terms import ClusterTerm, LinearTerm, Term
from bkm.terms.imputation import ImputationTerm

NUMERICAL_ERRORS = (np.linalg.LinAlgError, ArithmeticError)
"""How an evaluation may fail far out in the tails. Any other exception is a bug."""


@dataclass(frozen=True)
class ModelEvaluation:
    """The Gaussian model at one set of values, as `solver` factorised it.

    `transport_log_ratio` is the log Hastings ratio of the auxiliary parameters that were moved
    along with the proposal that this evaluates.
    """

    values: Values
    factorization: Factorization
    solver: Solver
    transport_log_ratio: float = 0.0


@dataclass(frozen=True)
class Completion:
    """The fitted rows with these imputed `cells`, and the terms at them."""

    cells: Array
    rows: Rows
    terms: list[Term]


@dataclass(frozen=True)
class Projection:
    """U'Σ⁻¹U (k, k) and U'Σ⁻¹z (k, m) for columns U, and a `factorization` with U as its z."""

    information: Array
    scores: Array
    factorization: Factorization


@dataclass(frozen=True)
class ChainStart(Record):
    """A posterior draw for chains to start near, with what their warm-up need not measure again.

    `draws` (m, k) approximate the posterior of the hyperparameters at `indices`, if m > 0.
    `evaluations` are an emulator's training data, if they hold for the chains' target.
    """

    values: Values
    screening_weights: Values = field(default_factory=dict)
    family_change_rate: float = 1.0
    indices: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    draws: Array = field(default_factory=lambda: np.zeros((0, 0)))
    evaluations: Record | None = None


class CollapsedModel:
    """y ~ family(η) with η = mean_offset + Σ terms, over the n rows that have an outcome.

    mean_offset (n, 1) is the family's centre plus any offset. The first term is `linear`, and the
    second `kernel_term`. `saved_arrays` are those of an earlier model that this one restores.
    An approximation of tall data has a `start`. If it `is_reduced`, an evaluation visits no row.
    If it has `cavities`, they stand for every draw's in the LOO terms. A `surrogate` is a reduced
    model for delayed acceptance.
    """

    knot_count = 0
    start: ChainStart | None = None
    cavities: Cavities | None = None
    surrogate: CollapsedModel | None = None

    def __init__(
        self,
        specification: Specification,
        data: Data,
        saved_arrays: Mapping[str, Array] | None = None,
    ) -> None:
        self.specification, self.data, self.solver = specification, data, specification.solver
        self.rows, self.y = data.fitted_rows, data.y[data.observed]
        self.row_count = len(self.y)
        self.family = family = specification.family.bind(data)
        self.mean_offset = family.centre + self.rows.offset[:, None]
        self.linear = LinearTerm(data.schema.covariates, self.rows, family)
        self.kernel_term, others = specification.build_terms(data, family, saved_arrays or {})
        self.terms: list[Term] = [self.linear, self.kernel_term, *others]

        terms, family_parameters = self.terms, family.declare_parameters(self.row_count)
        self.amplitude_names = [name for term in terms for name in term.amplitude_names]
        declared = replace_priors(
            (x for term in terms for x in term.parameters),
            *(specification.prior, specification.scales, family),
            amplitude_names=self.amplitude_names,
        )
        self.parameters = {x.name: x for x in declared + replace_priors(family_parameters, family)}
        self.gradient_names = [name for term in terms for name in term.gradient_names]
        self.gradient_names += [family.noise_name] if family.noise_name else []
        self.form_indices = list(accumulate((len(term.labels) for term in terms), initial=0))
        self.has_latent = isinstance(family, LatentFamily)
        self.has_family_update = any(x.role is not Role.HYPERPARAMETER for x in family_parameters)
        self.imputation = next((x for x in terms if isinstance(x, ImputationTerm)), None)
        self._completions: list[Completion] = []
        self.has_atoms = any(term.has_atoms for term in terms)
        self.is_multimodal = any(term.is_multimodal for term in terms)

    @property
    def is_reduced(self) -> bool:
        return self.knot_count > 0

    @property
    def latent_shape(self) -> tuple[int, ...]:
        output_count = self.family.output_count
        return (self.row_count, output_count) if output_count > 1 else (self.row_count,)

    @property
    def saved_arrays(self) -> dict[str, Array]:
        return {name: array for term in self.terms for name, array in term.saved_arrays.items()}

    @cached_property
    def form_terms(self) -> list[Term]:
        """The term that each covariance of an evaluation belongs to."""
        return [term for term in self.terms for _ in term.labels]

    @property
    def cluster_terms(self) -> list[ClusterTerm]:
        return [term for term in self.terms if isinstance(term, ClusterTerm)]

    @property
    def can_subsample(self) -> bool:
        """Whether a subset of the rows makes a model with the same parameters, and cheaply."""
        is_row_wise = all(term.is_defined_at_any_row for term in self.terms)
        return (
            self.family.kind != "none" and is_row_wise and not (self.has_atoms or self.imputation)
        )

    def select_rows(self, indices: Array) -> CollapsedModel:
        """The same model, with the same scaling, on some of the labelled rows alone."""
        rows, unlabelled = self.rows.take(indices), self.data.unlabelled[:0]
        data = replace(self.data, rows=rows, y=self.y[indices], unlabelled=unlabelled)
        return CollapsedModel(self.specification, data)

    def get_rows(self, values: Values) -> Rows:
        """The fitted rows, with a draw's imputed cells."""
        return self._get_completion(values).rows if self.imputation else self.rows

    def get_terms(self, values: Values) -> list[Term]:
        """`terms` at those rows."""
        return self._get_completion(values).terms if self.imputation else self.terms

    def find_used_columns(self, values: Values) -> Array:
        """The columns of X, then of the covariates, that η depends on at these values."""
        variables = self.data.schema.variables
        is_used = np.zeros(len(variables.names), dtype=bool)
        for term in self.terms:
            is_used[term.find_used_variables(values)] = True
        return np.r_[is_used, np.ones(self.rows.covariates.shape[1], dtype=bool)].nonzero()[0]

    def prepare_inputs(self, rows: Rows, indices: Array | None = None) -> list[Array]:
        """New rows, once for each covariance.

        Terms that are not defined at any row take the rows of X at `indices`, if those are given.
        """
        prepared = {
            term: term.prepare_rows(rows)
            if term.is_defined_at_any_row or indices is None
            else term.prepare_rows(self.data.rows)[indices]
            for term in self.terms
        }
        return [prepared[term] for term in self.form_terms]

    def build_observations(self, values: Values, y: Array | None = None) -> PseudoObservations:
        """The Gaussian observations of Σ terms that a draw's values imply."""
        observations = self.family.build_observations(self.y if y is None else y, values)
        return replace(observations, z=observations.z - self.mean_offset)

    def build_covariances(self, values: Values) -> list[Covariance]:
        return [
            covariance
            for term in self.get_terms(values)
            for covariance in term.build_covariances(values)
        ]

    def evaluate(
        self,
        values: Values,
        observations: PseudoObservations | None = None,
        solver: Solver | None = None,
        origin: ModelEvaluation | None = None,
    ) -> ModelEvaluation:
        """Factorise the model, by default under the observations that `values` imply.

        `origin` is the evaluation that a transition starts from, when `values` are its proposal.
        """
        solver, covariances = solver or self.solver, self.build_covariances(values)
        observations = self._complete_observations(
            observations or self.build_observations(values), values
        )
        evaluation = ModelEvaluation(values, solver.factorize(covariances, observations), solver)
        for index, covariance in enumerate(covariances):
            if origin and covariance.is_transported:
                evaluation = self._transport_auxiliary(evaluation, origin.factorization, index)
        return evaluation

    def condition_on_draw(
        self,
        values: Values,
        solver: Solver | None = None,
        y: Array | None = None,
        extra_covariances: Sequence[Covariance] = (),
    ) -> ModelEvaluation:
        """The evaluation given a whole draw, its intercept and covariate coefficients included."""
        observations, solver = self.build_observations(values, y), solver or self.solver
        linear = self.compute_linear_part(values)
        observations = self._complete_observations(
            replace(observations, z=observations.z - linear), values
        )
        covariances = [ZeroCovariance(self.row_count), *self.build_covariances(values)[1:]]
        factorization = solver.factorize([*covariances, *extra_covariances], observations)
        return ModelEvaluation(values, factorization, solver)

    def project_columns(
        self, values: Values, columns: Array, observations: PseudoObservations | None = None
    ) -> Projection:
        """Products of columns (n, k) under the inverse covariance Σ⁻¹ of the observations z."""
        observations = observations or self.build_observations(values)
        factorization = self.evaluate(values, replace(observations, z=columns)).factorization
        solved = factorization.alpha
        return Projection(columns.T @ solved, solved.T @ observations.z, factorization)

    def compute_linear_part(self, values: Values) -> Array:
        """What a draw's intercept and covariates add to `mean_offset`, (n, m)."""
        linear = cast(LinearTerm, self.get_terms(values)[0])
        return linear.design_matrix @ linear.standardize_coefficients(values)

    def compute_coefficient_gradient(self, evaluation: ModelEvaluation) -> Values:
        """The gradient in `intercept` and `beta` of a result of `condition_on_draw`."""
        linear = cast(LinearTerm, self.get_terms(evaluation.values)[0])
        return linear.compute_coefficient_gradient(evaluation.factorization.alpha)

    def replace_observations(
        self, factorization: Factorization, observations: PseudoObservations, values: Values
    ) -> Factorization:
        """A factorisation at `values` under other observations, which reuses its covariances."""
        return factorization.replace_observations(self._complete_observations(observations, values))

    def compute_gradient(self, evaluation: ModelEvaluation) -> Values:
        """∂ log marginal likelihood / ∂ unconstrained coordinates. Those omitted are 0."""
        parts = evaluation.factorization.compute_gradient()
        gradient = self._compute_family_gradient(evaluation, parts)
        for term, start in zip(self.terms, self.form_indices, strict=False):
            gradient |= term.compute_gradient(parts.by_covariance[start : start + len(term.labels)])
        return gradient

    def compute_screening_weights(self, values: Values, alpha: Array) -> Values:
        """For each vector with a spike, how promising its inactive entries are, given α = Σ⁻¹z."""
        by_term = (term.compute_screening_weights(values, alpha) for term in self.terms)
        return {name: weights for own in by_term for name, weights in own.items()}

    def get_coordinates(self, values: Values) -> dict[str, Any]:
        """The parameters that NUTS updates beside `gradient_names`, each with an index."""
        return {
            n: index for term in self.terms for n, index in term.get_coordinates(values).items()
        }

    def get_step_size_factor(self, values: Values) -> float:
        return prod(term.get_step_size_factor(values) for term in self.terms)

    def compute_pointwise(self, factorization: Factorization, values: Values) -> Array:
        """log p(y_i | the other rows' observations, hyperparameters), (n,)."""
        cavities = self.cavities or self.compute_cavities(factorization)
        terms = self.family.compute_pointwise(self.y, cavities.mean, cavities.variance, values)
        # A rejection repeats the terms, and ArviZ's Pareto fit refuses a tail of ties.
        coefficient_sum = self.linear.standardize_coefficients(values).sum()
        return terms + 1e-10 * np.sin(1e4 * coefficient_sum)

    def compute_cavities(self, factorization: Factorization) -> Cavities:
        mean, variance = factorization.compute_loo_moments()
        return Cavities(mean + self.mean_offset, variance)

    def _compute_family_gradient(self, evaluation: ModelEvaluation, parts: Gradient) -> Values:
        return self.family.compute_vjp(self.y, evaluation.values, parts)

    def _get_completion(self, values: Values) -> Completion:
        """The last two are cached, since a chain alternates between its state and a proposal."""
        assert self.imputation
        cells = self.imputation.get_cells(values)
        for completion in self._completions:
            if completion.cells is cells:
                return completion
        rows = self.imputation.build_rows(values)
        completion = Completion(cells, rows, [term.replace_rows(rows) for term in self.terms])
        self._completions = [completion, *self._completions[:1]]
        return completion

    def _complete_observations(
        self, observations: PseudoObservations, values: Values
    ) -> PseudoObservations:
        """Add the information that solvers need, and a nugget so that exact data factorise."""
        amplitude = max(values[name] for name in self.amplitude_names)
        return PseudoObservations(
            observations.z,
            observations.variance,
            observations.nugget + (self.family.resolution * amplitude) ** 2,
            observations.log_weight,
            self.family.information(self.y, values),
        )

    def _transport_auxiliary(
        self, evaluation: ModelEvaluation, origin: Factorization, index: int
    ) -> ModelEvaluation:
        forms, observations = evaluation.factorization.forms, evaluation.factorization.observations
        form, (changed, log_ratio) = forms[index].transport(
            observations, origin.forms[index], origin.observations, self.linear.orthonormal_basis
        )
        forms = [*forms[:index], form, *forms[index + 1 :]]
        return ModelEvaluation(
            evaluation.values | self.form_terms[index].rename_values(changed),
            Factorization(forms, observations, evaluation.factorization.accuracy),
            evaluation.solver,
            evaluation.transport_log_ratio + log_ratio,
        )
