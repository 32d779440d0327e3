"""Priors on f. Each makes f Gaussian given its own parameters."""

from bkm.priors.base import Prior, UpdateContext
from bkm.priors.diffusion import Diffusion
from bkm.priors.dirichlet_process import DirichletProcess
from bkm.priors.gaussian_process import GaussianProcess
from bkm.priors.levy import Levy
from bkm.priors.spectral import GaussianMeasure, GPrior

__all__ = [
    "Diffusion",
    "DirichletProcess",
    "GPrior",
    "GaussianMeasure",
    "GaussianProcess",
    "Levy",
    "Prior",
    "UpdateContext",
]
