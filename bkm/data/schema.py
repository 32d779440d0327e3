"""What a fit knows about its inputs, and rows read under it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data.clusters import ClusterLabels, read_cluster_codes
from bkm.data.encoder import Encoder, read_values
from bkm.data.errors import DataError, format_list
from bkm.data.tables import NO_VARIABLE, Table, align_tables, build_constant_table
from bkm.data.unknown_cells import read_cells, read_limits


@dataclass(frozen=True, eq=False)
class Rows:
    """Validated inputs for n rows, in the user's units."""

    values: Array  # (n, p)
    covariates: Array  # (n, q)
    clusters: Array  # (n, columns) codes into Schema.clusters; higher codes are new clusters
    offset: Array  # (n,)
    index: pd.Index
    labelled_index: bool  # the index is the user's own
    extras: dict[str, Array] = field(default_factory=dict)  # (n, …) each, such as survey weights

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indexer: Any) -> Self:
        """The rows picked by a slice, a mask or positions."""
        return replace(
            self,
            values=self.values[indexer],
            covariates=self.covariates[indexer],
            clusters=self.clusters[indexer],
            offset=self.offset[indexer],
            index=self.index[indexer],
            extras={name: array[indexer] for name, array in self.extras.items()},
        )


@dataclass(frozen=True, eq=False)
class Schema:
    """The names, levels and scaling that were frozen when the model was built."""

    variables: Encoder
    covariates: Encoder
    clusters: ClusterLabels
    classes: list[Any] | None
    has_offset: bool
    outcome: str
    detection_limits: dict[str, float] = field(default_factory=dict)  # those given by column
    imputes_missing: bool = False

    @property
    def has_variables(self) -> bool:
        """False if the model was built with X=None."""
        return self.variables.names != [NO_VARIABLE]

    def read(
        self,
        X: Any,
        covariates: Any = None,
        clusters: Any = None,
        offset: Any = None,
        modifiers: Any = None,
        detection_limits: Any = None,
    ) -> Rows:
        """Validate new rows. Covariates and modifiers that are not given are looked up by name."""
        modifier_names = self.variables.modifiers
        names, expected = (
            [name for name in encoder.names if name not in modifier_names]
            for encoder in (self.variables, self.covariates)
        )
        if self.has_variables:
            whole = Table.from_source(X, "X").orient_vector(names)
            table = whole.match_columns(names)
        else:
            table = build_constant_table(
                X=X, covariates=covariates, clusters=clusters, offset=offset
            )
            whole = table if X is None else Table.from_source(X, "X")
        for role, given, used in [
            ("covariates", covariates, bool(self.covariates.names)),
            ("clusters", clusters, bool(self.clusters)),
            ("offset", offset, self.has_offset),
            ("modifiers", modifiers, bool(modifier_names)),
        ]:
            if given is not None and not used:
                raise DataError(f"The model was built without {role}, so leave out {role}=.")
        if self.has_offset and offset is None:
            raise DataError("The model has an offset. Pass offset= for the new rows.")
        sources = (
            [whole] if covariates is None else [whole, Table.from_source(covariates, "covariates")]
        )
        others = align_tables(
            table,
            covariates=_select_columns("covariates", expected, covariates, sources),
            modifiers=_select_columns("modifiers", modifier_names, modifiers, sources),
            clusters=clusters,
            offset=offset,
        )
        linear = others.get("covariates") or Table.from_source(
            np.empty((len(table.frame), 0)), "covariates"
        )
        if modifier_names:
            table = table.append_columns(others["modifiers"])
            linear = linear.append_columns(others["modifiers"]).match_columns(self.covariates.names)
        limits = self.detection_limits | read_limits(detection_limits, table)
        levels = self.variables.levels, self.covariates.levels
        values, adjustments, extras = read_cells(
            (table, linear), levels, limits, self.imputes_missing
        )
        return replace(assemble(table, values, adjustments, others, self.clusters), extras=extras)

    def to_dict(self) -> dict[str, Any]:
        """The schema in types that JSON holds exactly."""
        return {k: v.to_dict() if isinstance(v, Encoder) else v for k, v in vars(self).items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        state = state | {key: Encoder.from_dict(state[key]) for key in ("variables", "covariates")}
        if not isinstance(labels := state["clusters"], dict):  # format 1 has one unnamed column
            state["clusters"] = {"clusters": labels} if labels else {}
        return cls(**state)


def assemble(
    X: Table, values: Array, covariates: Array, others: dict[str, Table], known: ClusterLabels
) -> Rows:
    """Rows from the values already read, and the clusters and offset among `others`."""
    clusters, offset = np.zeros((len(values), 0), dtype=int), np.zeros(len(values))
    if "clusters" in others:
        clusters = read_cluster_codes(others["clusters"], known)
    if "offset" in others:
        table = others["offset"]
        named = replace(table, frame=table.get_column().to_frame(), names=table.names or ["offset"])
        offset = read_values(named, {})[:, 0]
    return Rows(values, covariates, clusters, offset, X.frame.index.copy(deep=True), X.labelled)


def _select_columns(role: str, names: list[str], given: Any, sources: list[Table]) -> Table | None:
    """The columns `names`: of the argument if it is given, else of the first source with them."""
    if not names:
        return None
    if given is not None:
        return Table.from_source(given, role).match_columns(names)
    for source in sources:
        if set(names) <= set(source.names):
            return replace(source.match_columns(names), role=role)
    absent = [name for name in names if name not in sources[0].names]
    raise DataError(
        f"The model has {role}, and X lacks {format_list(absent)}. "
        f"Pass {role}= for the new rows, or add those columns to X."
    )
