"""What the sampler integrates out, as variables of the posterior."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm import storage
from bkm.arrays import Array, Values
from bkm.kernel_coefficients import find_precisions
from bkm.posterior.draws import Draws, get_members
from bkm.posterior.pooling import combine_members
from bkm.predictor import Predictor
from bkm.solvers import Factorization
from bkm.storage import FitError

MAX_DRAWN_VALUES = 250_000_000


def add_function_draws(idata: DataTree, *, random_seed: Any = 0) -> DataTree:
    """A copy of the fit whose posterior also holds f and its coefficients w, for ArviZ.

    Each is an exact draw given the draw's other variables.

    `f` (row) is the kernel function at the rows with an outcome. `w` has
    f(x) = constant + Σ_h w_h K(x, u_h), without any main effects. The u_h are the atoms under
    `DirichletProcess` and `Levy`, and the rows of X and then the unlabelled rows under `GPrior` and
    `GaussianMeasure`. Other priors have no w. `kernel_coefficient` is redrawn to match.

    With more than two classes both have a `contrast` dimension. A kernel term gets "<term>_w".
    """
    rng, members = np.random.default_rng(random_seed), get_members(idata)
    for fit in members:
        prefixes = storage.find_prefixes(fit["constant_data"].dataset)
        for draws in [Draws(fit, prefix) for prefix in prefixes]:
            posterior = fit["posterior"].to_dataset(inherit=False)
            if not draws.prefix and "row" not in posterior.coords and "observed_data" in fit:
                posterior = posterior.assign_coords(row=fit["observed_data"]["row"].values)
            fit["posterior"].dataset = posterior.assign(_draw_variables(rng, draws))
    return combine_members(members) if storage.POOLED in idata.children else members[0]


def _draw_variables(rng: np.random.Generator, draws: Draws) -> dict[str, Any]:
    """Dimensions and values, by the variables' full names."""
    model, prefix, count = draws.model, draws.prefix, draws.chains * draws.length
    if count * model.row_count > MAX_DRAWN_VALUES:
        raise FitError(
            f"f would have {count:,} draws at {model.row_count:,} rows. Thin the fit first, as in "
            "idata.isel(draw=slice(None, None, 10))."
        )
    arrays: dict[str, Array] = {}
    dims: dict[str, str] = {}
    with threadpool_limits(1):
        for i, predictor in enumerate(draws.iterate_predictors(None)):
            for name, (dims[name], value) in _draw_function(rng, predictor).items():
                # A draw with no active variable has w = 0.
                if name not in arrays:
                    arrays[name] = np.zeros((count, *value.shape))
                arrays[name][i] = value
    if prefix:  # the term's own variable is f
        del arrays["f"]
    contrast = (prefix + "contrast",) * (model.family.output_count > 1)
    return {
        prefix + name: (
            ("chain", "draw", prefix + dims[name], *contrast),
            x.reshape(draws.chains, draws.length, -1, *model.latent_shape[1:]),
        )
        for name, x in arrays.items()
    }


def _draw_function(rng: np.random.Generator, predictor: Predictor) -> Values:
    """One joint draw. Each variable has its dimension's name and its values (k, m)."""
    model, conditioned = predictor.model, predictor.factorization
    forms: list[Any] = [form.build_factor(conditioned.accuracy) for form in conditioned.forms]
    factored = Factorization(forms, conditioned.observations, conditioned.accuracy)
    coefficients = factored.draw_coefficients(rng)
    f = np.zeros(conditioned.observations.z.shape)
    for term, form, own in zip(model.form_terms, forms, coefficients, strict=True):
        if term.is_part_of_f:
            residual = np.sqrt(form.diagonal).reshape(-1, 1) * rng.standard_normal(f.shape)
            f += form.features @ own + residual
    drawn, index = {"f": ("row", conditioned.map_to_rows(f))}, model.form_indices[1]
    if compute_weights := getattr(forms[index], "compute_kernel_weights", None):
        drawn["w"] = compute_weights(coefficients[index])
    for index, (name, node) in find_precisions(model).items():
        precision = predictor.values[name][node.precision_indices]
        scores = rng.standard_normal((len(precision), f.shape[1]))
        if forms[index].features.size:
            used = forms[index].coefficient_indices
            scores[used] = coefficients[index][: len(used)]
        drawn[node.name] = node.dim, scores / np.sqrt(precision)[:, None]
    return drawn
