"""From a builder's arguments to a complete specification."""

from typing import Any

from bkm.data import Data
from bkm.families import (
    Family,
    Normal,
    NormalMixture,
    OrderedProbit,
    Probit,
    ProportionalHazards,
    Softmax,
    Unobserved,
)
from bkm.kernels import RBF, Kernel
from bkm.priors import Diffusion, GaussianProcess, Prior
from bkm.scales import Fixed, Scales
from bkm.solvers import CheapestSolver, Solver
from bkm.specification import Specification


def build_specification(
    data: Data,
    family: Family,
    kernel: Any,
    prior: Any,
    scales: Any,
    solver: Any = None,
    **switches: bool | None,
) -> Specification:
    """Fill in the defaults, and refuse what is not a component.

    `switches` are `warp`, `main_effects`, `curved_covariates` and `dense_linear`. One that is None
    is on if the kernel is the default one, and the prior and the scales suit it.
    """
    has_unlabelled, is_default_kernel = len(data.unlabelled) > 0, kernel is None
    if not data.schema.has_variables:
        has_formula = isinstance(kernel, Kernel) and kernel.has_scales
        if (
            has_formula
            or scales is not None
            or not isinstance(prior, GaussianProcess | None)
            or switches.get("dense_linear")
        ):
            raise ValueError(
                "With X=None there are no variables, so kernel= can only be Precomputed, prior= "
                "only GaussianProcess, and scales= and dense_linear= do not apply."
            )
        scales, switches = Fixed(0.0), switches | {"warp": False, "main_effects": False}
    graph = Diffusion() if has_unlabelled and prior is None else None
    kernel = _require_type("kernel", kernel, Kernel, RBF())
    prior = _require_type("prior", prior, Prior, GaussianProcess())
    default_scales = prior.get_default_scales(data)
    scales = _require_type(
        "scales", scales, Scales, default_scales if kernel.has_scales else Fixed(0.0)
    )
    if is_default_kernel and family.noise_name:
        scales = scales.drop_unidentified(data.schema.variables, data.fitted_rows.values)
    solver = _require_type("solver", solver, Solver, CheapestSolver())
    if has_unlabelled and not (graph or prior.uses_unlabelled):
        raise ValueError(
            f"{type(prior).__name__} cannot learn from unlabelled rows. Leave out prior=, use "
            "Diffusion, GPrior, GaussianMeasure or DirichletProcess, or leave out unlabelled=."
        )

    if has_unlabelled and data.has_design:
        raise ValueError(
            "unlabelled rows have no sampling weights, so they do not go with design=."
        )

    if data.has_unknown_cells and (has_unlabelled or not isinstance(prior, GaussianProcess)):
        raise ValueError(
            "Missing and censored cells are imputed only under GaussianProcess, with no unlabelled "
            "rows. Under another prior, impute them first and see bkm.pool."
        )

    is_suitable = {
        "warp": scales.is_learned and prior.uses_kernel,
        "main_effects": prior.has_main_effects
        and scales.is_sparse(len(data.schema.variables.names)),
        "curved_covariates": True,
        "dense_linear": False,  # it would take linear effects away from the selected variables
    }
    resolved = {}
    for name, switch in switches.items():
        if switch not in (None, True, False):
            raise ValueError(f"{name}= takes True, False or None, not {switch!r}.")
        resolved[name] = bool(is_default_kernel and is_suitable[name] if switch is None else switch)
    if (resolved["warp"] or resolved["main_effects"]) and not (
        kernel.has_scales and prior.uses_kernel
    ):
        raise ValueError(
            f"warp= and main_effects= need a kernel with a formula, which {kernel!r} under "
            f"{type(prior).__name__} is not."
        )
    if data.schema.variables.modifiers and not (kernel.has_scales and prior.uses_kernel):
        raise ValueError(
            f"modifiers= needs a kernel with a formula, which {kernel!r} under "
            f"{type(prior).__name__} is not."
        )
    if is_default_kernel and resolved["main_effects"]:
        scales = scales.adapt_to_main_effects()
    return Specification(kernel, prior, scales, family, solver, graph=graph, **resolved)


def is_default_model(specification: Specification, data: Data) -> bool:
    """Whether the family and the kernel are those that a builder picks when given neither."""
    family, scales = specification.family, specification.scales
    prior = None if specification.graph else specification.prior
    families = (
        Normal() if data.has_design else NormalMixture(),
        ProportionalHazards(),
        OrderedProbit(len(data.schema.classes or [])),
        Probit(),
        Softmax(family.output_count + 1),
        Unobserved(scale=family.scale),
    )
    if family not in families or specification.kernel != RBF():
        return False
    if not data.schema.has_variables:
        return True
    default = build_specification(data, family, None, prior, scales, warp=None, main_effects=None)
    return (default.warp, default.main_effects) == (specification.warp, specification.main_effects)


def _require_type[T](argument: str, given: Any, expected_type: type[T], default: T) -> T:
    if given is not None and not isinstance(given, expected_type):
        example = type(default).__name__
        raise ValueError(f"{argument}= takes an object such as {example}(), not {given!r}.")
    return default if given is None else given
