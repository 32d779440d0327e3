"""A fit's draws, reunited with the model they belong to."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product, starmap
from typing import Any

import numpy as np
from xarray import DataTree

from bkm import storage
from bkm.arrays import Array, Values
from bkm.data import DataError
from bkm.data.errors import format_list
from bkm.families.base import LATENT
from bkm.model import CollapsedModel
from bkm.parameters import convert_to_sampled, get_node_names
from bkm.predictor import Predictor
from bkm.scales import SpikeSlab
from bkm.specification import Specification
from bkm.storage import POOLED, FitError


class Draws:
    """The posterior of one model, or of one kernel term, in one fit."""

    def __init__(self, idata: DataTree, prefix: str) -> None:
        self.idata, self.prefix = idata, prefix
        constants = idata["constant_data"].dataset
        # These four attributes remain after `remove_row_data`, when `model` does not.
        self.specification: Specification
        self.variable_names: list[str]
        self.modifier_names: list[str]
        self.parameter_names: list[str]
        self.has_row_data = storage.has_row_data(constants, prefix)
        if self.has_row_data:
            self.specification = self.model.specification
            self.variable_names = self.model.data.schema.variables.names
            self.modifier_names = self.model.data.schema.variables.modifiers
            self.parameter_names = get_node_names(self.model.parameters.values())
        else:
            header = storage.read_header(constants, prefix)
            self.specification = storage.decode_specification(constants, prefix, {})
            self.variable_names = header["variable_names"]
            self.modifier_names = header["modifier_names"]
            self.parameter_names = header["parameter_names"]
        self.posterior = idata["posterior"].dataset
        if not {"chain", "draw"} <= set(self.posterior.dims):
            raise FitError("The posterior needs its chain and draw dimensions; select with lists.")
        self.chains, self.length = self.posterior.sizes["chain"], self.posterior.sizes["draw"]

    @cached_property
    def model(self) -> CollapsedModel:
        """The model bound to its data. It raises `FitError` if the rows were removed."""
        model = storage.decode_model(self.idata["constant_data"].dataset, self.prefix)
        reduction = None if self.prefix else storage.read_reduction(self.idata)
        return reduction.build_model(model) if reduction else model

    @cached_property
    def group_labels(self) -> list[str | None]:
        """Each variable's group, or None if it has none."""
        if not isinstance(scales := self.specification.scales, SpikeSlab):
            return [None] * len(self.variable_names)
        return scales.get_group_labels(self.variable_names, self.modifier_names)

    def resolve_variables(self, variables: Any) -> list[str]:
        """Names of variables, from names of variables and of groups. A variable's name wins."""
        members = {name: [name] for name in self.variable_names}
        groups: dict[str, list[str]] = {}
        for name, label in zip(self.variable_names, self.group_labels, strict=True):
            if label is not None:
                groups.setdefault(label, []).append(name)
        given = [str(name) for name in ([variables] if np.isscalar(variables) else variables)]
        if unknown := [name for name in given if name not in members and name not in groups]:
            raise DataError(
                f"X has no variables {unknown}. Its first are {self.variable_names[:8]}."
                + (f" Its groups are {format_list(groups)}." if groups else "")
            )
        names = [member for name in given for member in members.get(name) or groups[name]]
        if not names or len(set(names)) < len(names):
            raise DataError(f"Name at least one variable, and each only once, not {names}.")
        return names

    def __getitem__(self, name: str) -> Array:
        """One variable's draws, (chain, draw, …)."""
        if self.prefix + name not in self.posterior:
            raise FitError(f"The posterior lacks {self.prefix + name!r}, which this needs.")
        return self.posterior[self.prefix + name].transpose("chain", "draw", ...).values

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.posterior

    @cached_property
    def arrays(self) -> dict[str, Array]:
        model = self.model
        names = [*model.parameters, *model.linear.coefficient_names]
        arrays = {name: self[name] for name in names + [LATENT] * model.has_latent}
        floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
        if nonfinite := [name for name, array in floats.items() if not np.isfinite(array).all()]:
            raise FitError(f"This fit is damaged: {nonfinite} hold missing or infinite values.")
        return convert_to_sampled(model.parameters.values(), arrays)

    def get_values(self, chain: int, draw: int) -> Values:
        return {name: array[chain, draw] for name, array in self.arrays.items()}

    def get_thinned_indices(self, count: int | None) -> tuple[Array, Array]:
        """Indices of chains and of draws, evenly spaced, about `count` in all and never more."""
        count = get_draws_per_fit([self], count)
        chains = min(self.chains, count)
        per_chain = min(self.length, count // chains)
        return np.arange(chains), (2 * np.arange(per_chain) + 1) * self.length // (2 * per_chain)

    def iterate_values(self, count: int | None) -> Iterator[Values]:
        """The values of each draw of `get_thinned_indices`, chain by chain."""
        return starmap(self.get_values, product(*self.get_thinned_indices(count)))

    def iterate_predictors(self, count: int | None) -> Iterator[Predictor]:
        """A predictor for each draw of `get_thinned_indices`, chain by chain."""
        # A point fit is factorised only once, so it can afford to be exact.
        tolerance = 1e-9 if self.chains * self.length == 1 else None
        for values in self.iterate_values(count):
            yield Predictor(self.model, values, tolerance)


def get_draws_per_fit(fits: list[Draws], draws: int | None) -> int:
    """How many draws each member of a fit gives toward `draws` in all, or toward as many as can."""
    if draws is not None and (isinstance(draws, str) or draws != int(draws) or draws < 1):
        raise ValueError(f"draws must be a positive whole number, not {draws!r}.")
    available = min(fit.chains * fit.length for fit in fits)
    return available if draws is None else min(max(int(draws) // len(fits), 1), available)


def check_probability(ci_prob: float) -> None:
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}.")


def get_members(idata: Any) -> list[DataTree]:
    """The fits that a pooled fit is made of; otherwise the fit alone. All are migrated."""
    if not isinstance(idata, DataTree):
        raise FitError(f"Expected the result of bkm.sample, not a {type(idata).__name__}.")
    idata = storage.migrate_fit(idata)
    fits = list(idata[POOLED].children.values()) if POOLED in idata.children else [idata]
    for fit in fits:
        if "constant_data" not in fit.children or not storage.find_prefixes(
            fit["constant_data"].dataset
        ):
            raise FitError("This is not a bkm fit, or its constant_data group has been removed.")
        if "posterior" not in fit.children:
            raise FitError("This fit has no posterior draws yet.")
    return fits


def open_fit(idata: DataTree, term: str | None = None) -> list[Draws]:
    """The draws of the model, or of the named kernel term, in each member of a fit."""
    fits = get_members(idata)
    prefixes = storage.find_prefixes(fits[0]["constant_data"].dataset)
    terms = [prefix.removesuffix("_") for prefix in prefixes if prefix]
    if term is not None and term not in terms:
        raise FitError(f"This fit has no kernel term {term!r}. Its terms are {terms}.")
    if term is None and "" not in prefixes and len(terms) > 1:
        raise FitError(f"This fit has the kernel terms {terms}. Pick one with term=.")
    prefix = f"{term}_" if term else min(prefixes, key=len)
    return [Draws(fit, prefix) for fit in fits]
