"""Keywords of `pm.sample` for which `bkm.sample` implements only some values, or none."""

from typing import Any

SUPPORTED_VALUES: dict[str, tuple[list[Any], str]] = {
    "blas_cores": (["auto", 1], "Each chain has one BLAS thread."),
    "idata_kwargs": (
        [None, {}, {"log_likelihood": True}],
        "The log-likelihood is always stored. For log_prior, call pm.stats.compute_log_prior.",
    ),
    "init": (
        ["auto", "jitter+adapt_diag", "adapt_diag"],
        "PyMC has no other initialization of NUTS beside another step method.",
    ),
    "keep_warning_stat": ([False], "Warnings cannot be saved with a fit."),
    "n_init": ([], "It applies only to ADVI, which cannot initialize bkm's step."),
    "nuts_sampler": ([None, "pymc"], "bkm's step runs only beside PyMC's own NUTS."),
    "progressbar_theme": ([None], "bkm's progress bar has no themes."),
    "return_inferencedata": ([True], "The result is always a DataTree."),
}
"""By keyword: the values that describe what `bkm.sample` does, and why there are no others."""


def select_step_options(options: dict[str, Any], target_accept: float | None) -> dict[str, Any]:
    """The keywords for step methods, such as `nuts`. Refuse an unsupported value of any other."""
    for name, (supported, reason) in SUPPORTED_VALUES.items():
        if name in options and options[name] not in supported:
            choices = f" It takes {' or '.join(map(repr, supported))}." if supported else ""
            raise ValueError(
                f"bkm.sample does not support {name}={options[name]!r}.{choices} {reason}"
            )
    step_options = {name: x for name, x in options.items() if name not in SUPPORTED_VALUES}
    if target_accept is not None:
        step_options["nuts"] = {**step_options.get("nuts", {}), "target_accept": target_accept}
    return step_options
