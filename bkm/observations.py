"""What a family hands to a solver, and what it gets back about each row."""

from dataclasses import dataclass

from bkm.arrays import Array
from bkm.records import Record


@dataclass(frozen=True)
class PseudoObservations:
    """z (n, m) = η + Gaussian noise, with the noise `variance` (n,) in each of the m columns.

    `nugget` is independent variance that belongs to η itself. `log_weight` is added to the log
    marginal likelihood. `information` bounds the rows' total precision about η, and converts a
    solver's tolerance into a variance. `noise_matrix` (n, n) is further noise, correlated.
    """

    z: Array
    variance: Array
    nugget: float = 0.0
    log_weight: float = 0.0
    information: float = 1.0
    noise_matrix: Array | None = None


@dataclass(frozen=True)
class Cavities(Record):
    """The `mean` (n, m) and `variance` (n, 1) of each η_i given the other rows."""

    mean: Array
    variance: Array
