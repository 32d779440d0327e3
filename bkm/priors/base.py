"""What every prior on f offers.

Given its parameters, a prior is a `Covariance`. All are centred over the rows, so that the
intercept is identified, and scaled so that f's prior variance there averages amplitude². That
removes the ridge between the amplitude and ν.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance
from bkm.covariances.nystrom import get_default_max_rank
from bkm.data import Data
from bkm.hyperpriors import HyperpriorSpec
from bkm.inputs import Inputs, ScaledInputs
from bkm.kernels import Formula, Kernel
from bkm.parameters import Parameter, Update
from bkm.scales import Scales, Shared, SpikeSlab
from bkm.solvers import Factorization


@dataclass(frozen=True)
class UpdateContext:
    """What a prior's updates may read.

    f is `factorization.forms[form_index]`. `scale_names` are the hyperparameters that multiply ν.
    `rescale_amplitude` gives the values that multiply f's `amplitude` by a factor.
    """

    kernel: Formula
    amplitude: float
    rescale_amplitude: Callable[[float], Values]
    scaled: ScaledInputs
    scale_names: list[str]
    factorization: Factorization
    form_index: int


type PriorUpdate = Update[UpdateContext]


@dataclass(frozen=True)
class Prior(HyperpriorSpec):
    """Base of all priors.

    `amplitude` is the prior median of f's sd, in the family's scale. The default is 1. For
    classes with unlabelled rows it is 50: those rows help only if labels follow clusters closely.
    A PyMC distribution instead is the prior of that sd, in the units of η. `hyperpriors` takes
    such distributions for any of f's scalar parameters, by name.
    """

    amplitude: float | None = field(default=None, kw_only=True)

    uses_unlabelled = False
    uses_kernel = True
    has_main_effects = False  # by default
    uses_knots = False  # it factorises the kernel matrix, so a cap on the rank may bind
    is_differentiable = False  # its covariances have a gradient in the amplitude and ν
    is_multimodal = False  # the marginal likelihood has many narrow modes in ν
    has_atoms = False  # they are exchangeable, so f is monitored in their place

    prior_fields: ClassVar = {"amplitude": "amplitude"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("amplitude")

    @property
    def statistic_names(self) -> tuple[str, ...]:
        """The names in `compute_statistics`."""
        return ()

    def get_default_scales(self, data: Data) -> Scales:
        is_semi_supervised = self.uses_unlabelled and len(data.unlabelled)
        # A handful of labels cannot select variables, and clusters need a kernel that is local.
        return Shared(median=2.0, spread=0.5) if is_semi_supervised else SpikeSlab()

    def check_compatibility(self, kernel: Kernel, scales: Scales, row_count: int) -> None:
        """Refuse a combination that is undefined."""
        if not isinstance(kernel, Formula):
            raise ValueError(
                f"{type(self).__name__} needs one kernel with a formula, not {kernel!r}. "
                "Summed and precomputed kernels go with GaussianProcess."
            )

    @property
    def is_reducible(self) -> bool:
        """Whether f at a subset of the rows has a covariance that is built from those alone."""
        return False

    def get_max_rank(self, row_count: int) -> int:
        """The cap on the rank of its kernel's factor. Where it may bind, the inputs get knots."""
        return get_default_max_rank(row_count)

    def declare_parameters(self, inputs: Inputs) -> list[Parameter]:
        return []

    def build_covariance(
        self, kernel: Formula, scaled: ScaledInputs, values: Values, amplitude: float
    ) -> Covariance:
        """Cov f at these values. At least one column of `scaled` is active."""
        raise NotImplementedError

    def declare_updates(self) -> list[PriorUpdate]:
        """Transitions on its auxiliary parameters."""
        return []

    def get_coordinates(self, values: Values, scaled: ScaledInputs) -> dict[str, Any]:
        """For each parameter of its own that NUTS updates, an index of the entries in use."""
        return {}

    def get_step_size_factor(self, values: Values) -> float:
        """A factor on NUTS's step size. It may depend only on what NUTS does not update."""
        return 1.0

    def redraw_unused(
        self, rng: np.random.Generator, values: Values, scaled: ScaledInputs
    ) -> Values:
        """Redraw from the prior whatever f does not depend on now."""
        return {}

    def compute_statistics(self, values: Values) -> dict[str, float]:
        """Numbers to record with each draw."""
        return {}

    def get_truncation_warnings(self, statistics: dict[str, Array]) -> list[str]:
        """Any sign, in the draws of those statistics, that a truncation shaped the posterior."""
        return []
