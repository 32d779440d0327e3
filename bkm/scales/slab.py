"""Gamma slabs on the scales, with or without a spike at zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bkm.arrays import Array, Values
from bkm.data import DataError, Encoder
from bkm.distributions import Beta, Gamma, LogLogistic, PointMassMixture, SpikeAndSlab
from bkm.inputs import Inputs
from bkm.parameters import Parameter, Role, Update, UpdateKind
from bkm.scales.base import AmplitudeGetter, ScalePrior, Scales
from bkm.scales.grouped import NestedSpikeAndSlab
from bkm.scales.proposals import (
    BACKGROUND,
    propose_group_swap,
    propose_swap,
    propose_total_scale,
    propose_variance_split,
)
from bkm.scales.screening import compute_screening_weights

GROUP_RULES = ("one", "any", "all")
GROUP_NU = "group_nu"
MAX_SPARSE_COUNT = 30
MAIN_EFFECT_SLAB_TAIL = 2.0
MIN_BACKGROUND_VARIABLES = 100
"""With this many variables, and at least half as many as rows, the background is the default."""
MIN_BACKGROUND_INFORMATION = 8.0
"""With less, its share of the variance would have a standard error over 0.35."""


@dataclass(frozen=True)
class SpikeSlab(Scales):
    """Variable selection: ν_k ~ (1 − γ) δ₀ + γ Gamma(a, rate a·s), s ~ Gamma(b), γ ~ Beta.

    Parameters
    ----------
    groups
        A label for each variable, a dict from variable to label, or a dict from label to a list
        of variables. A group is in with probability γ. Variables that a dict leaves out are
        groups of their own.
    within_group
        Which members of an included group are in. "one": exactly one, as in bkmr. "any": any
        number, each number being equally likely. "all": all of them, dividing one scale equally.
    always
        Names of variables that are always in. They leave their groups.
    slab_shape
        a.
    slab_scale
        The rate of the prior on s. With a = 1, ν_k has prior median slab_scale · (2^(1/b) − 1).
    slab_tail
        b, so that P(ν_k > x) falls as x^−b. It is 1, or 2 under the default kernel with main
        effects: where those fit the signal, a very rough joint kernel would imitate the noise.
    inclusion_prior
        (α, β) of the beta prior on γ. The default, (1, groups / 3), expects about three groups.
    background
        Whether to allow, at even odds, a further scale shared by all variables, for signals
        spread thinly over many. By default it is allowed on wide data, unless the default
        kernel is used and the rows are too few to tell it from noise.
    """

    groups: Any = None
    always: Any = None
    slab_shape: float = 1.0
    slab_scale: float = 0.07
    inclusion_prior: tuple[float, float] | None = None
    background: bool | None = None
    within_group: str = field(default="one", kw_only=True)
    slab_tail: float | None = field(default=None, kw_only=True)

    prior_fields: ClassVar = {"inclusion_prior": "inclusion_rate"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("slab_shape", "slab_scale", "slab_tail")
        if self.within_group not in GROUP_RULES:
            raise ValueError(
                f"SpikeSlab: within_group must be one of {GROUP_RULES}, not {self.within_group!r}."
            )
        if self.within_group != "one" and self.groups is None:
            raise ValueError(f"SpikeSlab: within_group={self.within_group!r} needs groups=.")
        pair = self.inclusion_prior
        if pair is not None and not (np.shape(pair) == (2,) and min(pair) > 0):
            raise ValueError(f"SpikeSlab: inclusion_prior is two positive numbers, not {pair!r}.")
        if self.always is not None:
            names = [self.always] if pd.api.types.is_scalar(self.always) else self.always
            object.__setattr__(self, "always", sorted(map(str, names)))
        if self.groups is not None:
            object.__setattr__(self, "groups", _normalize_groups(self.groups))

    def is_sparse(self, variable_count: int) -> bool:
        return len(self.always or []) <= MAX_SPARSE_COUNT

    def adapt_to_main_effects(self) -> Scales:
        return replace(self, slab_tail=self.slab_tail or MAIN_EFFECT_SLAB_TAIL)

    def drop_unidentified(self, variables: Encoder, values: Array) -> Scales:
        """If every pair of rows is about equally alike, the background is just more noise.

        With G the rows' correlation matrix, its share of the variance has information Σ G_ij² / 2.
        """
        if self.background is not None or values.shape[1] < MIN_BACKGROUND_VARIABLES:
            return self
        rows = np.random.default_rng(0).permutation(len(values))[:200]
        x = variables.standardise(values[rows])
        gram = x @ x.T
        correlations = gram[np.triu_indices(len(x), 1)] / (gram.diagonal().mean() or 1)
        information = len(values) ** 2 * correlations.var() / 2
        return replace(self, background=False) if information < MIN_BACKGROUND_INFORMATION else self

    def get_group_labels(self, names: list[str], modifiers: Sequence[str] = ()) -> list[str | None]:
        """Each variable's group, or None if it stands alone."""
        groups = self.groups or {}
        if isinstance(groups, list):
            if len(groups) != (count := len(names) - len(modifiers)):
                raise DataError(f"groups has {len(groups)} labels for {count} variables.")
            groups = dict(zip(names, groups, strict=False))
        always = [*(self.always or []), *modifiers]
        if unknown := sorted({*groups, *always} - set(names)):
            raise DataError(f"groups or always names {unknown}, which X has no columns for.")
        return [None if name in always else groups.get(name) for name in names]

    def bind(self, variables: Encoder, row_count: int) -> ScalePrior:
        names, is_varying = variables.names, ~variables.constant
        always = np.isin(names, [*(self.always or []), *variables.modifiers]) & is_varying
        labels = self.get_group_labels(names, variables.modifiers)
        keys = [
            f"alone {name}" if label is None else f"group {label}"
            for name, label in zip(names, labels, strict=True)
        ]
        groups = pd.factorize(pd.Series(keys).where(is_varying & ~always))[0]
        is_wide = is_varying.sum() >= max(MIN_BACKGROUND_VARIABLES, row_count / 2)
        background = is_wide if self.background is None else self.background
        if self.within_group == "all":
            return SharedGroupPrior(self, groups, always, background)
        return SlabPrior(self, groups, always, background)


@dataclass(frozen=True)
class PerVariable(Scales):
    """A scale for every variable and no selection: ν_k ~ Gamma(a, rate a·s), s ~ Exp.

    `slab_shape` is a, and `slab_scale` the rate of the prior on s.
    """

    slab_shape: float = 1.0
    slab_scale: float = 0.07

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("slab_shape", "slab_scale")

    def is_sparse(self, variable_count: int) -> bool:
        return variable_count <= MAX_SPARSE_COUNT

    def bind(self, variables: Encoder, row_count: int) -> ScalePrior:
        spec = SpikeSlab(slab_shape=self.slab_shape, slab_scale=self.slab_scale)
        return SlabPrior(spec, np.full(len(variables.names), -1), ~variables.constant, False)


class SlabPrior(ScalePrior):
    """ν ~ `SpikeAndSlab`, with the inclusion rate γ and the slab's rate s integrated out."""

    vector_name, dimension = "nu", "feature"

    def __init__(self, spec: SpikeSlab, groups: Array, always: Array, background: bool) -> None:
        super().__init__(np.zeros(len(groups)))
        group_count, self.has_background = int(groups.max()) + 1, background
        inclusion_prior = Beta(*(spec.inclusion_prior or (1.0, max(group_count, 1) / 3)))
        rate_prior = Gamma(spec.slab_tail or 1.0, spec.slab_scale)
        has_subsets = spec.within_group == "any" and group_count
        self.distribution = (NestedSpikeAndSlab if has_subsets else SpikeAndSlab)(
            spec.slab_shape, rate_prior, inclusion_prior, groups, always
        )
        collapsed = {"inclusion_rate": inclusion_prior} if group_count else {}
        parents = {name: name for name in (*collapsed, "slab_rate")}
        self.parameters = [
            Parameter(name, distribution, role=Role.COLLAPSED, is_monitored=False)
            for name, distribution in (collapsed | {"slab_rate": rate_prior}).items()
        ]
        dims = {self.dimension: len(groups)}
        self.parameters.append(
            Parameter(self.vector_name, self.distribution, dims, parents=parents)
        )
        if background:
            self.parameters.append(Parameter(BACKGROUND, PointMassMixture(LogLogistic(0.25, 0.75))))

    def compute_column_weights(self, x: Array, owner: Array) -> Array:
        # By range and not by sd, so that a pixel that is nonzero once does not dominate.
        extent = np.ptp(x, axis=0)
        weights = np.divide(1, extent**2, out=np.zeros(len(owner)), where=extent > 0)
        return weights / (weights @ x.var(axis=0) or 1)

    def get_scales(self, values: Values) -> tuple[Array, float]:
        return values["nu"], values[BACKGROUND] if self.has_background else 0.0

    def get_nu(self, values: Values) -> Array:
        return values["nu"]

    def draw_initial_values(self, rng: np.random.Generator) -> Values:
        slab = self.distribution
        is_active = slab.always.copy()
        for group in rng.permutation(slab.group_count)[: rng.integers(1, 6)]:
            is_active[rng.choice(np.flatnonzero(slab.groups == group))] = True
        # Smooth starts: a rough kernel imitates noise, where the marginal likelihood is flat.
        nu = is_active * rng.lognormal(0, 1, len(is_active)) * 0.2 / max(is_active.sum(), 2)
        return {self.vector_name: nu, **self.draw_collapsed(rng, {self.vector_name: nu})}

    def draw_collapsed(self, rng: np.random.Generator, values: Values) -> Values:
        slab, nu = self.distribution, values[self.vector_name]
        shape, rate = slab.condition_rate(np.count_nonzero(nu), nu.sum())
        drawn, prior = {"slab_rate": rng.gamma(shape) / rate}, slab.inclusion_prior
        if slab.group_count:
            g = len(set(slab.groups[nu > 0].tolist()) - {-1})
            drawn["inclusion_rate"] = rng.beta(prior.a + g, prior.b + slab.group_count - g)
        return drawn

    def declare_updates(
        self, get_amplitude: AmplitudeGetter, noise_name: str | None
    ) -> list[Update[Inputs]]:
        updates = [self._declare_total_scale()]
        if self.distribution.group_count:
            swap = partial(propose_swap, self.distribution.selection_groups)
            updates.append(Update("swap", swap, UpdateKind.DISCRETE))
        if self.has_background and noise_name:
            split = partial(propose_variance_split, get_amplitude, noise_name)
            updates.append(Update("variance_split", split, rate=1.5))
        return updates

    def compute_screening_weights(self, inputs: Inputs, values: Values, alpha: Array) -> Values:
        if not self.distribution.group_count:
            return {}
        is_selectable = self.distribution.groups >= 0
        return {"nu": compute_screening_weights(inputs, values["nu"], is_selectable, alpha)}

    def propose_restarts(self, values: Values) -> list[Values]:
        """A smooth kernel in place of one that imitates noise; and every group in at once.

        An interaction of many variables leaves no trace in any few of them.
        """
        slab, nu = self.distribution, values[self.vector_name]
        restarts = [0.2 * nu / nu.sum()] if nu.sum() >= 1 else []
        if 0 < slab.group_count <= MAX_SPARSE_COUNT:
            is_active = nu > 0
            for group in set(range(slab.group_count)) - set(slab.groups[is_active].tolist()):
                is_active[np.argmax(slab.groups == group)] = True
            restarts += [total * is_active / is_active.sum() for total in (0.3, 0.7, 1.5)]
        return [{self.vector_name: x} for x in restarts]

    def _declare_total_scale(self) -> Update[Inputs]:
        propose = partial(propose_total_scale, self.vector_name, self.distribution)
        return Update("total_scale", propose, UpdateKind.INDEPENDENT, rate=1.2)


class SharedGroupPrior(SlabPrior):
    """Selection among groups, each of which divides its scale `group_nu` among its members.

    A variable that is always in has an entry of its own.
    """

    vector_name, dimension = GROUP_NU, "scale_group"

    def __init__(self, spec: SpikeSlab, groups: Array, always: Array, background: bool) -> None:
        group_count = int(groups.max()) + 1
        self.entries = np.where(always, group_count + always.cumsum() - 1, np.maximum(groups, 0))
        self.is_selectable, is_used = groups >= 0, always | (groups >= 0)
        self.shares = is_used / np.maximum(np.bincount(self.entries, is_used), 1)[self.entries]
        numbers = np.arange(self.entries.max() + 1)
        is_always = np.isin(numbers, self.entries[always])
        super().__init__(spec, np.where(numbers < group_count, numbers, -1), is_always, background)

    def get_scales(self, values: Values) -> tuple[Array, float]:
        return super().get_scales(values | {"nu": self.get_nu(values)})

    def get_nu(self, values: Values) -> Array:
        return values[GROUP_NU][self.entries] * self.shares

    def convert_gradient(self, gradient: Values) -> Values:
        if "nu" not in gradient:
            return gradient
        return gradient | {GROUP_NU: np.bincount(self.entries, gradient["nu"])}

    def declare_updates(
        self, get_amplitude: AmplitudeGetter, noise_name: str | None
    ) -> list[Update[Inputs]]:
        swap = partial(propose_group_swap, GROUP_NU, self.distribution.group_count)
        swaps = [Update("swap", swap, UpdateKind.DISCRETE)] * bool(self.distribution.group_count)
        return [*swaps, self._declare_total_scale()]

    def compute_screening_weights(self, inputs: Inputs, values: Values, alpha: Array) -> Values:
        weights = compute_screening_weights(inputs, self.get_nu(values), self.is_selectable, alpha)
        return {GROUP_NU: np.bincount(self.entries, weights)}


def _normalize_groups(groups: Any) -> list[str | None] | dict[str, str | None]:
    """Group labels as text: in the variables' order, or by name."""

    def format_label(label: Any) -> str | None:
        return None if pd.isna(label) else str(label)

    if isinstance(groups, pd.Series) and not isinstance(groups.index, pd.RangeIndex):
        groups = groups.to_dict()
    if not isinstance(groups, Mapping):
        if not all(map(pd.api.types.is_scalar, groups)):
            return _normalize_groups(dict(enumerate(groups, start=1)))
        return [format_label(label) for label in groups]
    if all(map(pd.api.types.is_scalar, groups.values())):
        return {str(name): format_label(label) for name, label in groups.items()}
    labels: dict[str, str | None] = {}
    for label, members in groups.items():
        for name in map(str, [members] if pd.api.types.is_scalar(members) else members):
            if labels.setdefault(name, str(label)) != str(label):
                raise ValueError(f"SpikeSlab: {name!r} is in more than one group.")
    return labels
