"""The user's choices, and the terms that they make on a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bkm.arrays import Array
from bkm.data import Data
from bkm.distributions import LogLogistic, PointMassMixture
from bkm.families import Family
from bkm.kernels import RBF, Formula, Kernel, Precomputed
from bkm.parameters import Parameter
from bkm.priors import Prior
from bkm.scales import Fixed, Scales
from bkm.solvers import CheapestSolver, Solver
from bkm.spec import Spec
from bkm.terms import KernelTerm, PrecomputedTerm, Term
from bkm.terms.clusters import build_cluster_terms
from bkm.terms.curves import CurveTerm, find_curved_columns
from bkm.terms.dense_linear import DenseLinearTerm
from bkm.terms.imputation import ImputationTerm
from bkm.terms.kernel import KernelPart
from bkm.terms.main_effects import MainEffectTerm

SEMI_SUPERVISED_AMPLITUDE = 50.0


@dataclass(frozen=True)
class Specification(Spec):
    """A model's components. `graph` is a second prior, whose function is added at even odds."""

    kernel: Kernel
    prior: Prior
    scales: Scales
    family: Family
    solver: Solver = field(default_factory=CheapestSolver)
    warp: bool = False
    main_effects: bool = False
    curved_covariates: bool = False
    graph: Prior | None = None
    dense_linear: bool = False

    def build_terms(
        self, data: Data, family: Family, saved_arrays: Mapping[str, Array]
    ) -> tuple[KernelTerm, list[Term]]:
        """The kernel term whose scales users see as `nu`, and all other terms but the linear one.

        `family` is this specification's, bound to the data.
        """
        row_count = int(data.observed.sum()) + len(data.unlabelled)
        self.prior.check_compatibility(self.kernel, self.scales, row_count)
        amplitude_prior = _build_amplitude_prior(self.prior, data, family)

        formulas: list[KernelPart] = []
        others: list[Term] = []
        for part, label in zip(self.kernel.parts, _label_parts(self.kernel), strict=True):
            suffix = f"_{label}" if self.kernel.parts[1:] else ""
            if isinstance(part, Formula):
                formulas.append(KernelPart(part, label, suffix))
            elif isinstance(part, Precomputed):
                amplitude = Parameter("amplitude" + suffix, amplitude_prior)
                others.append(PrecomputedTerm(part, data, label, amplitude))
        others += build_cluster_terms(data, family.cluster_sd * family.unit)
        if self.curved_covariates and len(columns := find_curved_columns(data)):
            others.append(CurveTerm(data, columns, family.unit))
        if data.has_unknown_cells:
            others.append(ImputationTerm(data))
        if self.graph:
            optional = PointMassMixture(_build_amplitude_prior(self.graph, data, family))
            parts, scales = [KernelPart(RBF(), "graph", "_graph")], Fixed()
            others.append(KernelTerm(data, parts, self.graph, scales, optional, saved_arrays))
        term_type = MainEffectTerm if self.main_effects and formulas else KernelTerm
        arguments = data, formulas, self.prior, self.scales, amplitude_prior, saved_arrays
        term = term_type(*arguments, warp=self.warp)
        return term, others + [DenseLinearTerm(term, family.unit)] * self.dense_linear


def _build_amplitude_prior(prior: Prior, data: Data, family: Family) -> LogLogistic:
    is_semi_supervised = family.kind == "class" and prior.uses_unlabelled and len(data.unlabelled)
    median = prior.amplitude or (SEMI_SUPERVISED_AMPLITUDE if is_semi_supervised else 1)
    return LogLogistic(median * family.unit, 0.5)


def _label_parts(kernel: Kernel) -> list[str]:
    """The name of a lone part is "kernel". A sum's are their classes, numbered if repeated."""
    names = [type(part).__name__.lower() for part in kernel.parts]
    labels = [f"{name}_{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    return labels if labels[1:] else ["kernel"]
