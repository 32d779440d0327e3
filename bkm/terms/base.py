"""What every term offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance
from bkm.data import Rows
from bkm.inputs import RowSubset
from bkm.parameters import Parameter, Update
from bkm.solvers import Factorization


@dataclass(frozen=True)
class TermPosterior:
    """A factorisation, in which a term's first covariance is `forms[form_index]`."""

    factorization: Factorization
    form_index: int


type TermUpdate = Update[TermPosterior]


class Term:
    """A part of η that is Gaussian given its parameters, and so is integrated out.

    It has one covariance for each of its `labels`. `amplitude_names` are the hyperparameters that
    are its prior sds, and `gradient_names` those that `compute_gradient` always covers.
    """

    labels: Sequence[str] = ()
    parameters: Sequence[Parameter] = ()
    amplitude_names: Sequence[str] = ()
    gradient_names: Sequence[str] = ()
    statistic_names: Sequence[str] = ()
    dimension_labels: Mapping[str, Sequence[str]] = {}  # of its parameters' dimensions

    is_part_of_f = False  # it belongs to the function that `predict_draws` calls f
    is_defined_at_any_row = True  # and not only at the individuals that it was given
    can_select_rows = False
    is_multimodal = False
    has_atoms = False
    max_column_count = 0  # of its explicit covariances together, for estimates of memory
    stored_value_count = 0  # in arrays that it keeps, beside the data

    @property
    def saved_arrays(self) -> dict[str, Array]:
        """State that was chosen at random when the term was built, and is saved with a fit."""
        return {}

    def build_covariances(self, values: Values) -> list[Covariance]:
        raise NotImplementedError

    def prepare_rows(self, rows: Rows) -> Array:
        """New rows as its covariances take them."""
        raise NotImplementedError

    def replace_rows(self, rows: Rows) -> Self:
        """The term with other values in the fitted rows' columns, under the same scaling."""
        return self

    def select_rows(self, subset: RowSubset) -> Term:
        """The term with its covariances at these rows alone, if it `can_select_rows`."""
        raise NotImplementedError

    def find_used_variables(self, values: Values) -> Any:
        """An index of the variables of X whose cells its covariances depend on at these values."""
        return slice(0)

    def compute_gradient(self, vjps: list[Values]) -> Values:
        """The gradient in its parameters, from the result of each covariance's `compute_vjp`."""
        return {}

    def rename_values(self, values: Values) -> Values:
        """Values that its covariances name, under the names of its parameters."""
        return values

    def declare_updates(self, noise_name: str | None) -> list[TermUpdate]:
        """Transitions of its own. `noise_name` is the family's noise sd, if it has one."""
        return []

    def get_coordinates(self, values: Values) -> dict[str, Any]:
        """For each further parameter that NUTS updates, an index of the entries in use."""
        return {}

    def get_step_size_factor(self, values: Values) -> float:
        """A factor on NUTS's step size. It may depend only on what NUTS does not update."""
        return 1.0

    def draw_initial_values(self, rng: np.random.Generator) -> Values:
        """Starting values for the parameters whose own distribution cannot supply one."""
        return {}

    def redraw_unused(self, rng: np.random.Generator, values: Values) -> Values:
        """Redraw from the prior whatever its covariances do not depend on now."""
        return {}

    def draw_collapsed(self, rng: np.random.Generator, values: Values) -> Values:
        """An exact draw of its parameters that are integrated out."""
        return {}

    def compute_screening_weights(self, values: Values, alpha: Array) -> Values:
        """For each vector under selection, weights on the entries most worth proposing."""
        return {}

    def propose_restarts(self, values: Values, noise_name: str) -> list[Values]:
        """Values in other modes, for warm-up to compare with these."""
        return []

    def compute_variances(self, values: Values, draws: list[Array]) -> dict[str, float]:
        """Its shares of the variance of η, by label, from draws (n, m) at the fitted rows."""
        return {x: draw.var(axis=0).mean() for x, draw in zip(self.labels, draws, strict=True)}

    def compute_statistics(self, values: Values) -> dict[str, float]:
        """Numbers to record with each draw, under `statistic_names`."""
        return {}
