"""A fit's methods paragraph, and the tables of its specification and priors.

The text follows the fields of the specification and of the data. A component or a field without a
phrase here appears under its own name, with its settings.
"""

from collections.abc import Iterable, Iterator, Sized
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import pandas as pd

from bkm.data import Encoder
from bkm.data.errors import format_list
from bkm.plots.display import Display
from bkm.posterior.draws import Draws
from bkm.report.settings import format_setting, get_settings
from bkm.report.study_design import describe_design
from bkm.storage import REDUCTION_GROUP

MAX_LISTED_NAMES = 20
COMPONENT_PHRASES = {
    "RBF": "a radial basis function kernel",
    "Matern": "a Matérn kernel",
    "Linear": "a linear kernel",
    "Polynomial": "a polynomial kernel",
    "Precomputed": "a precomputed kernel matrix",
    "GaussianProcess": "a Gaussian process prior",
    "GPrior": "a generalised g-prior",
    "GaussianMeasure": "a Gaussian random measure prior",
    "DirichletProcess": "a Dirichlet process prior",
    "Levy": "a Lévy random measure prior",
    "Diffusion": "a graph diffusion prior",
    "SpikeSlab": "selected by a spike-and-slab prior",
    "PerVariable": "learned for each variable, without selection",
    "Shared": "equal, with a learned value",
    "Fixed": "fixed",
    "NormalMixture": "a mixture of normal distributions",
    "Normal": "normal",
    "StudentT": "Student-t",
    "Poisson": "Poisson with a log link",
    "NegativeBinomial": "negative binomial with a log link",
    "Probit": "Bernoulli with a probit link",
    "OrderedProbit": "ordinal with a cumulative probit link",
    "ProportionalHazards": "that of proportional hazards, with a piecewise Weibull baseline",
    "Softmax": "categorical with a softmax link",
}
"""By class name."""
FIELD_SENTENCES = {
    "warp": "Any skewed or outlying variables were warped toward their normal scores.",
    "main_effects": "Each included variable had an additive main effect beside the joint kernel.",
    "curved_covariates": "Numeric covariates could have nonlinear effects.",
    "dense_linear": "A ridge over all variables could add a linear part to f.",
    "graph": "A second function on the rows' neighbour graph had {}.",
    "has_offset": "The linear predictor had an offset.",
}
"""By the name of a field of the specification or the data. {} stands for its value."""
APPROXIMATION_PHRASES = {
    "knot_count": "sufficient statistics at {:,} knots",
    "tolerance": "a low-rank factor with a tolerance of {:g} noise variances",
    "neighbor_count": "Vecchia's method with {} neighbours",
}
"""By the attribute of a fit's `reduction` group that gives the size."""
DESCRIBED_FIELDS = {
    *("kernel", "prior", "scales", "family", "solver"),
    *("schema", "rows", "y", "unlabelled", "variables", "covariates", "clusters", "classes"),
    *("outcome", "values", "offset", "index", "labelled_index", "extras"),
    *("detection_limits", "imputes_missing"),
}
"""The fields that need no sentence of their own."""


def describe_methods(fits: list[Draws], display: Display) -> str:
    """The data, the model and the sampling of a fit's members, as one paragraph."""
    return " ".join(
        [
            *_describe_data(fits[0], display),
            *_describe_components(fits[0]),
            *_describe_further_fields(fits[0], display),
            *_describe_approximation(fits[0]),
            *_describe_sampling(fits),
        ]
    )


def tabulate_specification(fit: Draws) -> pd.DataFrame:
    """Each field of the specification, with its defaults."""
    settings = get_settings(fit.specification, with_defaults=True)
    if not fit.has_row_data:
        del settings["kernel"]
    if fit.specification.family.kind == "none":
        del settings["family"]
    rows = [(name, format_setting(value, with_defaults=True)) for name, value in settings.items()]
    return pd.DataFrame(rows, columns=["component", "settings"])


def tabulate_priors(fit: Draws) -> pd.DataFrame:
    """The prior of each parameter that the components declare, as the sampler holds it."""
    rows = [
        (
            fit.prefix + name,
            format_setting(parameter.distribution, with_defaults=True),
            ", ".join(f"{argument} = {parent}" for argument, parent in parameter.parents.items()),
        )
        for name, parameter in fit.model.parameters.items()
    ]
    return pd.DataFrame(rows, columns=["parameter", "prior", "given"])


def describe_software() -> str:
    """The versions that write the report."""
    try:
        bkm_name = f"bkm {version('bkm')}"
    except PackageNotFoundError:  # a checkout on the path
        bkm_name = "bkm"
    return f"{bkm_name}, PyMC {version('pymc')} and ArviZ {version('arviz')}"


def _describe_data(fit: Draws, display: Display) -> Iterator[str]:
    variables = _list_names(
        [x for x in fit.variable_names if x not in fit.modifier_names], "variable", display
    )
    has_formula = fit.specification.kernel.has_scales or not fit.has_row_data
    function = f"a function f of {variables if has_formula else 'the individuals'}"
    if fit.prefix:
        yield f"The kernel term {fit.prefix[:-1]}, in a PyMC model of its own, was {function}."
    if not fit.has_row_data:
        yield from [] if fit.prefix else [f"The outcome was modelled by {function}."]
        return
    model, schema = fit.model, fit.model.data.schema
    if _is_null_model(fit):
        function = "a null model, with no function of exposures"
    if not fit.prefix:
        outcome = display.get_log_label(schema.outcome)
        classes = f" (classes {format_list(schema.classes, '{}')})" if schema.classes else ""
        yield f"The outcome {outcome}{classes} was modelled by {function}."
    yield f"The model was fitted to {model.row_count:,} rows."
    if missing_count := len(model.data.rows) - model.row_count:
        yield f"Another {_count_items(missing_count, 'row')} had no outcome."
    if len(model.data.unlabelled):
        yield f"The data also held {_count_items(len(model.data.unlabelled), 'unlabelled row')}."
    if schema.covariates.names:
        yield f"It adjusted for {_list_names(schema.covariates.names, 'covariate', display)}."
    for name, labels in schema.clusters.items():
        column = f" of {display.get_label(name)}" if len(schema.clusters) > 1 else ""
        yield f"Each of {_count_items(len(labels), 'cluster')}{column} had a random intercept."
    yield from describe_design(model, display)


def _describe_components(fit: Draws) -> Iterator[str]:
    specification = fit.specification
    prior, has_kernel = _describe_component(specification.prior), specification.prior.uses_kernel
    if _is_null_model(fit):
        yield f"The likelihood was {_describe_component(specification.family)}."
        return
    if has_kernel and fit.has_row_data:
        kernels = " plus ".join(map(_describe_component, specification.kernel.parts))
        yield f"The function f had {prior}, with {kernels}."
    else:
        yield f"The function f had {prior}."
    if has_kernel and (specification.kernel.has_scales or not fit.has_row_data):
        yield f"The variables' scales were {_describe_component(specification.scales)}."
    if specification.family.kind != "none":
        yield f"The likelihood was {_describe_component(specification.family)}."


def _describe_further_fields(fit: Draws, display: Display) -> Iterator[str]:
    """A sentence for each further field that is set, in the specification or in the data."""
    sources: list[Any] = [fit.specification]
    if fit.has_row_data:
        sources = [fit.model.data.rows, fit.model.data, fit.model.data.schema, *sources]
    settings = {name: value for source in sources for name, value in get_settings(source).items()}
    if "curve_nu" not in fit.parameter_names:  # no covariate can curve
        settings.pop("curved_covariates", None)
    for name, value in settings.items():
        if name in DESCRIBED_FIELDS or _is_unset(value):
            continue
        is_table = isinstance(value, Encoder)
        text = (
            _list_names(value.names, "column", display) if is_table else _describe_component(value)
        )
        default = f"The model also had {name.replace('_', ' ')}{'' if value is True else ': {}'}."
        yield FIELD_SENTENCES.get(name, default).format(text)


def _describe_approximation(fit: Draws) -> Iterator[str]:
    attributes = getattr(fit.idata.children.get(REDUCTION_GROUP), "attrs", {})
    for name in APPROXIMATION_PHRASES.keys() & attributes.keys():
        yield (
            f"The likelihood was approximated by {APPROXIMATION_PHRASES[name]}. Against a finer "
            "approximation, the error of its logarithm had a posterior sd of {:.2g}."
        ).format(attributes[name], attributes["error"])


def _describe_sampling(fits: list[Draws]) -> Iterator[str]:
    if len(fits) > 1:
        yield f"The posteriors of {len(fits)} fits were pooled with equal weights."
    runs = {(x.chains, x.length, x.posterior.attrs.get("tuning_steps")): None for x in fits}
    if list(runs) == [(1, 1, None)]:
        yield "The fit is a single point, so intervals omit the hyperparameters' uncertainty."
        return
    descriptions = (
        f"{_count_items(chain_count, 'chain')} of {_count_items(length, 'draw')}"
        + (f" after {tune:,} warm-up iterations" if tune else "")
        for chain_count, length, tune in runs
    )
    subject = "Each posterior" if len(fits) > 1 else "The posterior"
    yield f"{subject} was sampled by Markov chain Monte Carlo, in {' or '.join(descriptions)}."


def _describe_component(component: Any) -> str:
    """Its phrase and the settings that differ from the defaults; else its constructor call."""
    if (phrase := COMPONENT_PHRASES.get(type(component).__name__)) is None:
        return format_setting(component)
    settings = [f"{name} = {format_setting(x)}" for name, x in get_settings(component).items()]
    return f"{phrase} ({', '.join(settings)})" if settings else phrase


def _is_null_model(fit: Draws) -> bool:
    has_formula = fit.specification.kernel.has_scales
    return fit.has_row_data and has_formula and not fit.model.data.schema.has_variables


def _is_unset(value: Any) -> bool:
    if isinstance(value, Encoder):
        return not value.names
    return value is False or (isinstance(value, Sized) and not getattr(value, "size", len(value)))


def _list_names(names: Iterable[str], noun: str, display: Display) -> str:
    labels = [display.get_log_label(name) for name in names]
    count = _count_items(len(labels), noun)
    return f"{count} ({', '.join(labels)})" if len(labels) <= MAX_LISTED_NAMES else count


def _count_items(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
