"""The atoms of a Dirichlet process or Lévy fit."""

from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array
from bkm.inputs import ScaledInputs
from bkm.posterior.contrasts import iterate_members
from bkm.posterior.draws import open_fit
from bkm.posterior.profiles import Profiles
from bkm.predictor import Predictor
from bkm.priors.atoms import AtomFeatures, Atomic
from bkm.storage import FitError

COLUMNS = ["atom", "variable", "location", "width", "weight", "coefficient"]


def atoms(
    idata: DataTree,
    *,
    variables: Any = None,
    term: str | None = None,
    draws: int | None = 200,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """The kernels in f(x) = constant + Σ_h coefficient_h · K(x, location_h), draw by draw.

    There is a row for each `draw`, `atom` and `variable` that is active in the draw. `location` and
    `width` are in the variable's units; the width is 1/√(2ν), an RBF kernel's standard deviation
    (for a warped variable, at the atom).
    `weight` is the atom's share of the random measure, which is equal for a Lévy fit's atoms.
    Atoms too light to affect f are left out, and an atom's number means nothing across draws.
    """
    fits, rng = open_fit(idata, term), np.random.default_rng(random_seed)
    prior = fits[0].model.specification.prior
    if not isinstance(prior, Atomic):
        raise FitError(f"{type(prior).__name__} has no atoms; DirichletProcess and Levy do.")
    chosen = Profiles(fits).select_variables(variables)
    with threadpool_limits(1):
        tables = [
            _draw_atoms(rng, predictor, chosen)
            for _, predictors in iterate_members(fits, draws)
            for predictor in predictors
        ]
    filled = {number: table for number, table in enumerate(tables) if len(table)}
    table = pd.concat(filled or {0: tables[0]}, names=["draw"])
    return table.reset_index("draw").reset_index(drop=True)


def _draw_atoms(rng: np.random.Generator, predictor: Predictor, chosen: list[int]) -> pd.DataFrame:
    model, index = predictor.model, predictor.model.form_indices[1]
    form, schema = predictor.factorization.forms[index], model.data.schema
    if not isinstance(form, AtomFeatures):
        return pd.DataFrame(columns=COLUMNS)
    encoder, measure, scaled = schema.variables, form.source.measure, form.source.scaled
    loaded = form.loadings[:, None] * predictor.factorization.draw_coefficients(rng)[index]
    coefficients = model.family.compute_scores(loaded)
    shown = np.isin(encoder.owner[scaled.active_columns], chosen)
    columns, root = scaled.active_columns[shown], scaled.root_scales[shown]
    h, j, c = np.indices((len(coefficients), len(columns), coefficients.shape[1])).reshape(3, -1)
    atom, column = form.coefficient_indices[h], columns[j]
    locations, slopes = _invert_warp(scaled, measure.locations[atom, column], column)
    table = pd.DataFrame(
        {
            "atom": atom,
            "variable": [encoder.columns[k] for k in column],
            "location": encoder.centre[column] + encoder.scale[column] * locations,
            "width": encoder.scale[column]
            * slopes
            / root[j]
            / np.sqrt(2 * measure.sharpness[atom]),
            "weight": measure.weights[atom] / measure.weights.sum(),
            "coefficient": coefficients[h, c],
        }
    )
    if model.family.output_count > 1:
        table["class"] = np.array(schema.classes, dtype=object)[c]
    return table


def _invert_warp(scaled: ScaledInputs, warped: Array, columns: Array) -> tuple[Array, Array]:
    """The standardised values z (m,) whose warps in these columns are u = `warped`, and dz/du."""
    if not (warp := scaled.inputs.warp):
        return warped, np.ones(len(warped))

    def apply_warp(z: Array) -> Array:
        return z + scaled.warp_weight * warp.compute_displacement(z[None], columns)[0]

    # Bisection in asinh z, which resolves both a narrow bulk and far tails.
    lower, upper = np.full((2, len(warped)), [[-20.0], [20.0]])
    for _ in range(50):
        is_below = apply_warp(np.sinh(middle := (lower + upper) / 2)) < warped
        lower, upper = np.where(is_below, middle, lower), np.where(is_below, upper, middle)
    z = np.sinh(lower)
    step = 1e-6 * np.hypot(z, 1)
    return z, step / (apply_warp(z + step) - apply_warp(z))
