"""The builders' model class, whose `set_data` reads tables as `bkm.predict` does."""

from typing import Any, Self

import pymc as pm

from bkm.data import Schema
from bkm.data.encoder import read_values
from bkm.data.schema import assemble
from bkm.data.tables import Table
from bkm.pymc_model.internals import hide_saved_arrays


class TableModel(pm.Model):
    """A `pm.Model` that matches new columns by name, and encodes levels and cluster labels."""

    schema: Schema

    def set_data(self, name: str, values: Any, coords: dict[str, Any] | None = None) -> None:
        encoders = {"X": self.schema.variables, "covariates": self.schema.covariates}
        if name in self.named_vars and name in encoders:
            table = Table.from_source(values, name).match_columns(encoders[name].names)
            values = read_values(table, encoders[name].levels)
        elif name == "clusters" and self.schema.clusters:
            table = Table.from_source(values, name)
            empty = table.frame.iloc[:, :0].to_numpy(float)
            values = assemble(table, empty, empty, {name: table}, self.schema.clusters).clusters
        super().set_data(name, values, coords)

    def copy(self) -> Self:
        clone = super().copy()
        clone.__class__, clone.schema = type(self), self.schema
        hide_saved_arrays(clone)
        return clone
