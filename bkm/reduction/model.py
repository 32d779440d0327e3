"""A model that is evaluated on its `Reduction`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from bkm.arrays import Array, Values, is_same
from bkm.covariances import ClusterCovariance, Covariance, ZeroCovariance
from bkm.inputs import RowSubset
from bkm.model import ChainStart, CollapsedModel, ModelEvaluation, Projection
from bkm.observations import PseudoObservations
from bkm.records import Record
from bkm.reduction.basis import BasisDefinition, RowBasis
from bkm.reduction.factorization import ReducedFactorization
from bkm.reduction.row_pass import TaskMapper, compute_outcome_gram
from bkm.reduction.statistics import FixedNoiseStatistics, RowStatistics, compute_statistics
from bkm.solvers import CheapestSolver, DenseSolver, Factorization, Solver
from bkm.solvers.factorization import Gradient


@dataclass(frozen=True)
class Reduction(Record):
    """What rebuilds a `RowBasis`, and the `gram` matrix of [A, y] under equal noise variances.

    `knot_covariance` is the mean of Cov(u | y) over draws, and `cluster_shrinkage` (n,) the share
    of each row's residual that its cluster's effect takes. `error` is the sd, over draws, of the
    reduced log marginal likelihood less the full one.
    """

    definition: BasisDefinition
    knots: Array
    gram: Array
    start: ChainStart | None = None
    knot_covariance: Array = field(default_factory=lambda: np.zeros((0, 0)))
    cluster_shrinkage: Array = field(default_factory=lambda: np.zeros(0))
    error: float = np.nan

    def describe_size(self) -> dict[str, float]:
        return {"knot_count": len(self.knots)}

    def build_model(self, model: CollapsedModel) -> CollapsedModel:
        return ReducedModel(model, self)


def reduce_rows(basis: RowBasis, map_tasks: TaskMapper | None = None) -> ReducedModel:
    """One pass over the rows."""
    reduction = Reduction(basis.definition, basis.knots, compute_outcome_gram(basis, map_tasks))
    return ReducedModel(basis.model, reduction, basis)


def truncate_basis(reduced: ReducedModel, knot_count: int) -> ReducedModel:
    """The model on the first knots. Their basis is in the whole one's span, so no row is read."""
    model, knots = reduced.basis.model, reduced.reduction.knots
    basis = RowBasis(model, reduced.basis.definition, knots[:knot_count])
    at_knots = basis.map.compute_rows(model.prepare_inputs(model.rows.take(knots)), slice(None))
    conversion = block_diag(at_knots, 1)
    gram = conversion.T @ reduced.reduction.gram @ conversion
    return ReducedModel(model, Reduction(basis.definition, basis.knots, gram), basis)


def can_reduce(model: CollapsedModel, values: Values) -> bool:
    """Whether every term is a smooth function of a row's columns, and the family suits.

    It does if it is latent, or if y = η + σ·(m + √v·e).
    """
    specification, name = model.specification, model.family.noise_name
    if not (
        all(term.can_select_rows for term in model.terms)
        and specification.prior.is_reducible
        and specification.solver == CheapestSolver()
        and not model.data.has_design
    ):
        return False
    if model.has_latent or not name:
        return model.has_latent
    first, second = (model.build_observations(values | {name: sd}) for sd in (1.0, 2.0))
    is_shifted = np.allclose(2 * first.z - second.z, model.y[:, None] - model.mean_offset)
    return is_shifted and np.allclose(second.variance, 4 * first.variance)


class ReducedModel(CollapsedModel):
    """The same model, with η = A u for the `basis` A. Only new observations take a pass.

    `clusters` count as noise. Their effects are no function of u, so with them whatever reaches
    new rows uses all the rows, and there is no gradient.
    """

    def __init__(
        self, model: CollapsedModel, reduction: Reduction, basis: RowBasis | None = None
    ) -> None:
        vars(self).update(vars(model))
        self.reduction, self.start = reduction, reduction.start
        self.knot_count = count = len(reduction.knots)
        self.basis = basis or RowBasis(model, reduction.definition, reduction.knots)
        # Constants are in the span, so A·1 = 1 and the means over the rows follow from A'A.
        subset = RowSubset(reduction.knots, reduction.gram[:count, :count] / self.row_count)
        self.knot_terms = [term.select_rows(subset) for term in model.terms]
        self.noise_name = str(self.family.noise_name)
        declared = self.family.declare_parameters(self.row_count)
        self._shape_names = [x.name for x in declared if x.name != self.noise_name]
        self.clusters = next((term.clusters for term in self.cluster_terms), None)
        self.gradient_names = [] if self.clusters else self.gradient_names
        self._statistics: dict[bool, tuple[Array | None, list[Array], RowStatistics]] = {}
        self._column_gram: tuple[Array, Array] | None = None
        self._fixed_noise = FixedNoiseStatistics(
            self.basis, reduction.gram[:count, :count], self.clusters
        )

    @cached_property
    def posterior_variances(self) -> Array:
        """The posterior variance (n,) of E[η_i | u, the other rows], averaged over draws."""
        values, vectors = np.linalg.eigh(self.reduction.knot_covariance)
        root = vectors * np.sqrt(np.maximum(values, 0))
        if not (clusters := self.clusters):
            return self.basis.compute_variances(root)
        shrinkage = self.reduction.cluster_shrinkage
        centres = self.basis.sum_within_clusters(clusters, shrinkage)
        variances = self.basis.compute_variances(root, lambda rows: centres[clusters.codes[rows]])
        return variances / (1 - shrinkage) ** 2

    def average_posterior(
        self, draws: list[Values], observations: PseudoObservations | None = None
    ) -> Reduction:
        """The reduction with the `knot_covariance` and `cluster_shrinkage` of these draws."""
        covariance = shrinkage = np.zeros(1)
        for values in draws:
            factorization = self.evaluate(values, observations).factorization
            assert isinstance(factorization, ReducedFactorization)
            noise = factorization.noise_matrix
            covariance = covariance + (noise - noise @ factorization.solve(noise)) / len(draws)
            if clustered := factorization.row_map.noise:
                shares = clustered.effect_variance[clustered.clusters.codes] / clustered.variance
                shrinkage = shrinkage + shares / len(draws)
        return replace(self.reduction, knot_covariance=covariance, cluster_shrinkage=shrinkage)

    def evaluate(
        self,
        values: Values,
        observations: PseudoObservations | None = None,
        solver: Solver | None = None,
        origin: ModelEvaluation | None = None,
    ) -> ModelEvaluation:
        covariances = self._build_knot_covariances(values)
        at_knots = DenseSolver().factorize(
            covariances, self._build_knot_observations(values, observations)
        )
        factorization = self._build_factorization(
            at_knots, values, lambda: observations or self.build_observations(values)
        )
        return ModelEvaluation(values, factorization, solver or self.solver)

    def replace_observations(
        self, factorization: Factorization, observations: PseudoObservations, values: Values
    ) -> Factorization:
        at_knots = factorization.replace_observations(
            self._build_knot_observations(values, observations)
        )
        return self._build_factorization(at_knots, values, lambda: observations)

    def condition_on_draw(
        self,
        values: Values,
        solver: Solver | None = None,
        y: Array | None = None,
        extra_covariances: Sequence[Covariance] = (),
    ) -> ModelEvaluation:
        if y is not None or extra_covariances or self.clusters:
            return super().condition_on_draw(values, solver, y, extra_covariances)
        knots, observations = self.reduction.knots, self._build_knot_observations(values)
        linear = self.linear.design_matrix[knots] @ self.linear.standardize_coefficients(values)
        covariances = [ZeroCovariance(len(knots)), *self._build_knot_covariances(values)[1:]]
        solver = solver or self.solver
        at_knots = solver.factorize(covariances, replace(observations, z=observations.z - linear))

        def build_row_observations() -> PseudoObservations:
            rows = self.build_observations(values)
            return replace(rows, z=rows.z - self.compute_linear_part(values))

        factorization = self._build_factorization(at_knots, values, build_row_observations)
        return ModelEvaluation(values, factorization, solver)

    def project_columns(
        self, values: Values, columns: Array, observations: PseudoObservations | None = None
    ) -> Projection:
        if observations or self.has_latent:
            return super().project_columns(values, columns, observations)
        sd, count = values[self.noise_name], columns.shape[1]
        statistics = self._get_statistics(values, columns)
        regression = statistics.regress_columns(self._get_cluster_sd(values) / sd)
        to_z = np.zeros((len(regression.residual_gram), count + 1))
        to_z[:count, :count], to_z[count:, count] = np.eye(count), [1, -sd][: len(to_z) - count]
        z = regression.estimates @ to_z
        observations = replace(self._build_knot_observations(values), z=z[:, :count])
        factorization = DenseSolver().factorize(self._build_knot_covariances(values), observations)
        products = factorization.alpha.T @ z + (regression.residual_gram @ to_z)[:count] / sd**2
        return Projection(products[:, :count], products[:, count:], factorization)

    def _compute_family_gradient(self, evaluation: ModelEvaluation, parts: Gradient) -> Values:
        factorization, sd = evaluation.factorization, evaluation.values[self.noise_name]
        assert isinstance(factorization, ReducedFactorization)
        regression = self._get_statistics(evaluation.values).regress_columns(0.0)
        noise = factorization.noise_matrix
        alpha, residual_gram = factorization.knot_alpha[:, 0], regression.residual_gram
        weights = np.array([1, -sd])[: len(residual_gram)]
        gradient = alpha @ noise @ alpha - factorization.solve(noise).trace()
        gradient += sd * (alpha @ regression.estimates[:, 1:]).sum()
        gradient += residual_gram[0] @ weights / sd**2 - (self.row_count - len(noise))
        return {self.noise_name: gradient}

    def _build_knot_covariances(self, values: Values) -> list[Covariance]:
        return [x for term in self.knot_terms for x in term.build_covariances(values)]

    def _build_knot_observations(
        self, values: Values, rows: PseudoObservations | None = None
    ) -> PseudoObservations:
        """Of `rows`, or of what `values` imply. η's nugget counts as noise, as A u has none."""
        if rows or self.has_latent:
            rows = rows or self.build_observations(values)
            statistics = self._fixed_noise.get_statistics(rows)
            reduced = statistics.regress_columns(self._get_cluster_sd(values)).build_observations(
                np.eye(rows.z.shape[1]), 1.0, self.family.information(self.y, values)
            )
            return replace(reduced, log_weight=reduced.log_weight + rows.log_weight)
        statistics, sd = self._get_statistics(values), values[self.noise_name]
        regression = statistics.regress_columns(self._get_cluster_sd(values) / sd)
        to_z = np.array([[1], [-sd]])[: len(regression.residual_gram)]
        return regression.build_observations(to_z, sd, statistics.information / sd**2)

    def _build_factorization(
        self,
        at_knots: Factorization,
        values: Values,
        build_row_observations: Callable[[], PseudoObservations],
    ) -> ReducedFactorization:
        sd = self._get_cluster_sd(values)
        clusters = ClusterCovariance(self.clusters, sd) if self.clusters else None
        return ReducedFactorization(at_knots, self, build_row_observations, clusters)

    def _get_cluster_sd(self, values: Values) -> float:
        return values[self.cluster_terms[0].sd_name] if self.clusters else 0.0

    def _get_statistics(self, values: Values, columns: Array | None = None) -> RowStatistics:
        """They are kept while the noise's shape is, since σ and the terms do not enter them.

        One result is cached for no columns, and one for the last `columns`, by their identity.
        """
        shape, slot = [values[name] for name in self._shape_names], columns is None
        entry = self._statistics.get(slot)
        if not (entry and entry[0] is columns and all(map(is_same, shape, entry[1], strict=True))):
            given = np.zeros((self.row_count, 0)) if columns is None else columns
            entry = self._statistics[slot] = columns, shape, self._compute_statistics(values, given)
        return entry[2]

    def _compute_statistics(self, values: Values, columns: Array) -> RowStatistics:
        """Of the columns, y, and the noise's means m unless they are all 0."""
        unit = self.build_observations(values | {self.noise_name: 1.0})
        y = self.y[:, None] - self.mean_offset
        means, stacked = y - unit.z, np.hstack([columns, y])
        unweighted_gram: Array | None = self.reduction.gram
        if means.any():
            stacked, unweighted_gram = np.hstack([stacked, means]), None
        elif columns.size:
            if not (self._column_gram and self._column_gram[0] is columns):
                gram = self._fixed_noise.unweighted_gram
                self._column_gram = columns, self.basis.extend_gram(gram, stacked, stacked)
            unweighted_gram = self._column_gram[1]
        return compute_statistics(
            self.basis, stacked, unit.variance, unweighted_gram, self.clusters
        )
