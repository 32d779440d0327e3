"""The independent Gaussian terms that a model sums."""

from bkm.terms.base import Term, TermUpdate
from bkm.terms.clusters import ClusterTerm
from bkm.terms.kernel import KernelTerm
from bkm.terms.linear import LinearTerm
from bkm.terms.precomputed import PrecomputedTerm

__all__ = ["ClusterTerm", "KernelTerm", "LinearTerm", "PrecomputedTerm", "Term", "TermUpdate"]
