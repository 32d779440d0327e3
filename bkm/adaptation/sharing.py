"""Chains that warm up side by side fit their proposals to the draws of all of them.

One chain's few hundred draws miss rare variables, and a proposal that omits one holds a chain
there. No chain's position is shared, so chains that disagree still show it.
"""

from typing import Any

from bkm.adaptation.history import INITIAL_PHASE_END, WINDOW_ENDS
from bkm.records import dump_records, load_records


def get_sharing_iterations(tune: int) -> list[int]:
    """The last iteration before each window's end, once the chains have found the posterior."""
    iterations = (round(share * tune) - 1 for share in WINDOW_ENDS if share > INITIAL_PHASE_END)
    return [iteration for iteration in iterations if iteration >= 10]


def share_draws(saved_chains: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Results of `Sampler.save` during warm-up, each with the others' recent draws added."""
    chains = load_records(saved_chains)
    shared = [chain.warmup.history.export_draws() for chain in chains]
    for index, chain in enumerate(chains):
        chain.warmup.history.peers = shared[:index] + shared[index + 1 :]
    return dump_records(chains)
