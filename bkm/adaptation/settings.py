"""The thresholds that warm-up does not derive from counted cost or measured acceptance."""

from dataclasses import dataclass

from bkm.model import CollapsedModel


@dataclass(frozen=True)
class SamplerSettings:
    """Options of bkm's step method: how fast it mixes, and how it approximates tall data.

    Parameters
    ----------
    disabled
        Names of transitions and surrogates to leave out, for ablation. A chain without a
        transition that no other can replace does not converge.
    max_rows_without_approximation
        Past this many rows, a pilot chain on a random subsample starts the search for an
        approximation of them, if the model can have one.
    max_rows_without_pilot
        Past this many rows, each chain of any other model starts with a pilot of its own.
    pilot_row_count, pilot_length
        That subsample's size, and the pilot's iterations.
    max_rows_for_slice
        Past this many rows a likelihood is too sharp for slice steps under the prior.
    max_rows_for_orthant
        Up to this many rows a probit model integrates η out, in O(n³), rather than fit sites.
    max_pcn_dimension
        With more usually active hyperparameters than this, NUTS does most of their updates.
    max_surrogate_bytes
        A low-rank surrogate is not kept beside an exact factor that is larger than this.
    """

    disabled: tuple[str, ...] = ()
    max_rows_without_approximation: int = 3000
    max_rows_without_pilot: int = 6000
    pilot_row_count: int = 1000
    pilot_length: int = 100
    max_rows_for_slice: int = 150
    max_rows_for_orthant: int = 600
    max_pcn_dimension: int = 14
    max_surrogate_bytes: float = 40e6

    def is_tall(self, model: CollapsedModel) -> bool:
        return bool(model.start) or model.row_count > self.max_rows_without_pilot

    def uses_pilot(self, model: CollapsedModel) -> bool:
        return self.is_tall(model) and model.can_subsample
