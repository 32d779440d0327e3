"""The PyMC layer: model builders, the Op over the marginal likelihood, and the step method."""

from bkm.pymc_model.builders import classification, regression
from bkm.pymc_model.step import KernelStep
from bkm.pymc_model.term import kernel_term

__all__ = ["KernelStep", "classification", "kernel_term", "regression"]
