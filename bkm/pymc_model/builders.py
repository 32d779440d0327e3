"""Tables in, a PyMC model out."""

from dataclasses import replace
from typing import Any

import pymc as pm

from bkm.data import DataError, SurveyDesign, read_data
from bkm.data.errors import format_list
from bkm.data.outcome import has_class_order, has_declared_classes
from bkm.defaults import build_specification
from bkm.families import (
    Family,
    NegativeBinomial,
    Normal,
    NormalMixture,
    OrderedProbit,
    Poisson,
    Probit,
    ProportionalHazards,
    Softmax,
    StudentT,
)
from bkm.kernels import Kernel
from bkm.priors import Prior
from bkm.pymc_model.assembly import assemble_model
from bkm.pymc_model.shared_data import attach_column_names
from bkm.scales import Scales
from bkm.solvers import Solver

FAMILIES = {
    "normal_mixture": NormalMixture,
    "normal": Normal,
    "student_t": StudentT,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}


def regression(
    X: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    prior: Prior | None = None,
    scales: Scales | None = None,
    family: str | Family | None = None,
    covariates: Any = None,
    clusters: Any = None,
    offset: Any = None,
    unlabelled: Any = None,
    modifiers: Any = None,
    detection_limits: Any = None,
    missing: str | None = None,
    design: SurveyDesign | None = None,
    warp: bool | None = None,
    main_effects: bool | None = None,
    dense_linear: bool = False,
    curved_covariates: bool | None = None,
    solver: Solver | None = None,
) -> pm.Model:
    """Build y ~ family(intercept + covariates·beta + f(X) + cluster effect + offset).

    Parameters
    ----------
    X
        (n, p) array or table of the variables that f sees, in any units. Text and categorical
        columns count as one variable each. None gives the null model, in which f = 0, or with a
        `Precomputed` kernel a model of that matrix alone.
    y
        (n,) outcomes. NaN marks a row to predict, which has no effect on the fit.
    kernel, prior, scales
        By default `RBF()` with the three additions below, `GaussianProcess()` and `SpikeSlab()`.
        With `unlabelled` rows and no prior, a `Diffusion` term stands beside that at even odds.
    family
        "normal_mixture" (the default), "normal", "student_t", "poisson" or "negative_binomial",
        or an object such as `StudentT(df=3)` to set its hyperparameters.
    covariates
        (n, q) table of variables to adjust for.
    clusters
        (n,) labels, or a table with several columns of them. Each cluster gets a random intercept.
    offset
        (n,) values added to the linear predictor: for counts, the log of the exposure.
    unlabelled
        Further rows of X with no outcome, for semi-supervised learning.
    modifiers
        (n, k) table of variables that may change the effects of X, such as sex. They are always in
        the kernel, are covariates too, and effect tables take them in `by=` and `at=`.
    detection_limits
        By column name of X or the covariates, a limit or (n,) limits, on the column's own scale. A
        cell under its limit is known only to lie below it, and is imputed within the model.
    missing
        "impute" does the same for missing cells, which are otherwise refused.
    design
        A `SurveyDesign`. The default family is then "normal".
    warp, main_effects, curved_covariates
        Whether skewed columns of X may move toward normal scores, each included variable has a
        function of its own beside the kernel's, and numeric covariates may curve. By default they
        are on unless `kernel` is given.
    dense_linear
        Whether a ridge over all of X may stand beside the kernel, to predict from many weak linear
        effects. Variables that act through it alone are not `included`.
    solver
        A `bkm.solvers.Solver`. The default picks the cheapest linear algebra by itself.
    """
    if family is None:
        family = "normal_mixture" if design is None else "normal"
    if isinstance(family, str) and family in FAMILIES:
        family = FAMILIES[family]()
    if not isinstance(family, Family) or family.kind not in ("real", "count"):
        raise ValueError(
            f"family must be one of {list(FAMILIES)}, not {family!r}. "
            "For class labels use bkm.classification."
        )
    tables = _name_columns(X=X, covariates=covariates, unlabelled=unlabelled, modifiers=modifiers)
    tables |= {"detection_limits": detection_limits, "missing": missing}
    data = read_data(
        y=y, kind=family.kind, clusters=clusters, offset=offset, design=design, **tables
    )
    switches = {"warp": warp, "main_effects": main_effects, "curved_covariates": curved_covariates}
    switches["dense_linear"] = dense_linear
    return assemble_model(
        data, build_specification(data, family, kernel, prior, scales, solver, **switches)
    )


def classification(
    X: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    prior: Prior | None = None,
    scales: Scales | None = None,
    family: Probit | OrderedProbit | Softmax | None = None,
    covariates: Any = None,
    clusters: Any = None,
    unlabelled: Any = None,
    modifiers: Any = None,
    detection_limits: Any = None,
    missing: str | None = None,
    design: SurveyDesign | None = None,
    warp: bool | None = None,
    main_effects: bool | None = None,
    dense_linear: bool = False,
    curved_covariates: bool | None = None,
    solver: Solver | None = None,
) -> pm.Model:
    """Build P(second label) = Φ(intercept + covariates·beta + f(X) + cluster effect).

    Labels follow a categorical's declared order, and are otherwise sorted. None or NaN marks a
    row to predict. Three or more classes get a cumulative probit if they are an ordered
    categorical, and otherwise a function each and a softmax link. `family` takes `Probit(...)`,
    `OrderedProbit(...)` or `Softmax(...)`, to choose or to set hyperparameters. The other arguments
    are those of `regression`.
    """
    tables = _name_columns(X=X, covariates=covariates, unlabelled=unlabelled, modifiers=modifiers)
    tables |= {"detection_limits": detection_limits, "missing": missing}
    data = read_data(y=labels, kind="class", clusters=clusters, design=design, **tables)
    selected = _select_class_family(family, data.schema.classes or [], labels)
    switches = {"warp": warp, "main_effects": main_effects, "curved_covariates": curved_covariates}
    switches["dense_linear"] = dense_linear
    return assemble_model(
        data, build_specification(data, selected, kernel, prior, scales, solver, **switches)
    )


def survival(
    X: Any,
    time: Any,
    event: Any,
    entry: Any = None,
    *,
    kernel: Kernel | None = None,
    prior: Prior | None = None,
    scales: Scales | None = None,
    family: ProportionalHazards | None = None,
    covariates: Any = None,
    clusters: Any = None,
    unlabelled: Any = None,
    modifiers: Any = None,
    detection_limits: Any = None,
    missing: str | None = None,
    design: SurveyDesign | None = None,
    warp: bool | None = None,
    main_effects: bool | None = None,
    dense_linear: bool = False,
    curved_covariates: bool | None = None,
    solver: Solver | None = None,
) -> pm.Model:
    """Build hazard(t) = h₀(t)·exp(intercept + covariates·beta + f(X) + cluster effect).

    Parameters
    ----------
    time
        (n,) positive times at which follow-up ended, in any unit. NaN marks a row to predict.
    event
        (n,) 1 or True if it ended in the event, and 0 or False if it was censored.
    entry
        (n,) times at which follow-up began, if not 0. A row is at risk only from then on.
    family
        `ProportionalHazards(...)`, to set hyperparameters. The other arguments are those of
        `regression`.
    """
    family = ProportionalHazards() if family is None else family
    if not (isinstance(family, Family) and family.kind == "time"):
        raise ValueError(f"survival takes family=bkm.ProportionalHazards(), not {family!r}.")
    if time is None or event is None:
        raise DataError("survival needs both time and event. With no censoring, event is all 1.")
    tables = _name_columns(X=X, covariates=covariates, unlabelled=unlabelled, modifiers=modifiers)
    tables |= {"detection_limits": detection_limits, "missing": missing}
    data = read_data(
        y=time, kind="time", event=event, entry=entry, clusters=clusters, design=design, **tables
    )
    switches = {"warp": warp, "main_effects": main_effects, "curved_covariates": curved_covariates}
    switches["dense_linear"] = dense_linear
    return assemble_model(
        data, build_specification(data, family, kernel, prior, scales, solver, **switches)
    )


def _select_class_family(family: Any, classes: list[Any], labels: Any) -> Family:
    count = len(classes)
    if family is None:
        family = (
            Probit() if count == 2 else OrderedProbit() if has_class_order(labels) else Softmax()
        )
    if count == 2 and isinstance(family, Probit):
        return family
    if count == 2 or not isinstance(family, Softmax | OrderedProbit):
        expected = "bkm.Probit()" if count == 2 else "bkm.Softmax() or bkm.OrderedProbit()"
        raise ValueError(f"{count} classes take family={expected}, not {family!r}.")
    is_text = any(isinstance(label, str) for label in classes)
    if isinstance(family, OrderedProbit) and is_text and not has_declared_classes(labels):
        raise DataError(
            f"OrderedProbit needs the order of the labels {format_list(classes)}. Pass them as "
            "pandas.Categorical(labels, categories, ordered=True)."
        )
    return replace(family, classes=count)


def _name_columns(**tables: Any) -> dict[str, Any]:
    return {role: attach_column_names(table, role) for role, table in tables.items()}
