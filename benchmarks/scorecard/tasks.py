"""The task registry. To add a row to the scorecard, add an entry to one of `GROUPS`' tables."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import bkm
from benchmarks import peers
from benchmarks.metrics import Row
from benchmarks.scorecard import measurements
from models import datasets
from models.datasets import Dataset

type Loader = Callable[[int], Dataset]


@dataclass(frozen=True)
class Task:
    """A data set, a model, and the methods to compare on them."""

    load_data: Loader  # takes the seed
    peers: Mapping[str, Callable[..., Row]] = field(default_factory=dict)
    # A function, so that a baseline checkout without a component can run the other tasks.
    build_options: Callable[[], Row] = dict
    sample_options: Row = field(default_factory=dict)  # for bkm; the command line overrides them
    runs_rbf: bool = False  # whether method `rbf` runs by default
    measure: Callable[[Dataset, int, Row, Row], Row] = measurements.measure_fit


def split_rows(load: Callable[[], Dataset], row_count: int, test_row_count: int = 2000) -> Loader:
    """Return a loader of `row_count` random training rows and at most `test_row_count` others."""

    def load_data(seed: int) -> Dataset:
        data = load().split(row_count, seed).varying()
        if len(data.y_test) <= test_row_count:
            return data
        test = data.X_test.reset_index(drop=True).sample(test_row_count, random_state=seed)
        return replace(data, X_test=test, y_test=data.y_test[test.index])

    return load_data


def merge_covariates(data: Dataset) -> Dataset:
    """Move the numeric covariates into X and drop the rest, for peers without a linear part."""
    return Dataset(data.X.join(data.covariates.select_dtypes("number")), data.y)


def load_wheat_subset() -> Dataset:
    """Keep every 26th marker, since gpboost optimizes one length scale per column."""
    data = datasets.wheat()
    return Dataset(data.X.iloc[:, ::26], data.y)


def select_prior(name: str) -> Callable[[], Row]:
    return lambda: {"prior": getattr(bkm, name)()}


def configure_kernelmix(tune: int, draws: int) -> dict[str, Callable[..., Row]]:
    return {"kernelmix": partial(peers.fit_kernelmix, tune=tune, draws=draws)}


KERNELMIX = {"kernelmix": peers.fit_kernelmix}
PYMC_GP = {"pymc_gp": peers.fit_pymc_gp}
ARD_GP = {"ard_gp": peers.fit_ard_gp}
SVM = {"svm": peers.fit_svm}
GPBOOST_AND_STOCHTREE = {"gpboost": peers.fit_gpboost, "stochtree": peers.fit_stochtree}
REGRESSORS = ARD_GP | GPBOOST_AND_STOCHTREE
FRIEDMAN, BUMP = partial(datasets.friedman, 200, 20), partial(datasets.smooth, 200, 20)

SPEED_TASKS = {
    "friedman_200x20": Task(FRIEDMAN, PYMC_GP | KERNELMIX | REGRESSORS, runs_rbf=True),
    "smooth_200x20": Task(BUMP, PYMC_GP | KERNELMIX | ARD_GP, runs_rbf=True),
    "friedman_500x20": Task(
        partial(datasets.friedman, 500, 20), configure_kernelmix(21, 63) | ARD_GP, runs_rbf=True
    ),
    "friedman_2000x10": Task(partial(datasets.friedman, 2000, 10), GPBOOST_AND_STOCHTREE),
    "probit_200x10": Task(partial(datasets.probit, 200, 10), KERNELMIX, runs_rbf=True),
    "pollutants": Task(
        lambda seed: datasets.pollutants(),
        {"kernelmix_sweep": peers.time_kernelmix_sweep},
        runs_rbf=True,
    ),
    "niehs_second": Task(lambda seed: datasets.load_niehs_second()),
    "predict": Task(
        FRIEDMAN,
        {"kernelmix": peers.time_kernelmix_prediction},
        runs_rbf=True,
        measure=measurements.measure_prediction,
    ),
    "cold_start": Task(FRIEDMAN, measure=measurements.measure_cold_start),
}

SCALE_TASKS = {
    "friedman_10000x10": Task(partial(datasets.friedman, 10_000, 10)),
    "friedman_100000x10": Task(partial(datasets.friedman, 100_000, 10)),
    "friedman_1000000x10": Task(
        partial(datasets.friedman, 1_000_000, 10),
        measure=partial(measurements.measure_fit, times_summaries=True),
    ),
    "lognormal_1000000x10": Task(partial(datasets.make_lognormal_exposures, 1_000_000, 10)),
    "smooth_1000000x10": Task(partial(datasets.smooth, 1_000_000, 10)),
    "friedman_200x10000": Task(partial(datasets.friedman, 200, 10_000)),
    "friedman_200x100000": Task(partial(datasets.friedman, 200, 100_000)),
    "probit_50000x10": Task(partial(datasets.probit, 50_000, 10)),
    "kin40k": Task(split_rows(datasets.load_kin40k, 8000), {"stochtree": peers.fit_stochtree}),
    "pol": Task(split_rows(datasets.load_pol, 8000), {"stochtree": peers.fit_stochtree}),
    "phthalates": Task(lambda seed: datasets.phthalates()),
    "power_plant": Task(split_rows(datasets.power_plant, 8611), GPBOOST_AND_STOCHTREE),
    "concrete": Task(split_rows(datasets.concrete, 824), REGRESSORS),
    "ionosphere": Task(split_rows(datasets.ionosphere, 200), ARD_GP),
    "mnist_4v9": Task(lambda seed: datasets.mnist(4, 9).split(200, seed), SVM),
    "mnist_3v5": Task(lambda seed: datasets.mnist(3, 5).split(200, seed), SVM),
    "golub": Task(lambda seed: datasets.golub(), SVM),
}

FAMILY_TASKS = {
    "poisson": Task(partial(datasets.counts, 300, 10), configure_kernelmix(40, 120)),
    "negative_binomial": Task(
        partial(datasets.counts, 300, 10, family="negative_binomial"), configure_kernelmix(40, 120)
    ),
    "student_t": Task(
        partial(datasets.make_heavy_tailed, 300, 10), build_options=lambda: {"family": "student_t"}
    ),
    "heavy_tailed_200x20": Task(partial(datasets.friedman, 200, 20, noise_df=3)),
    "softmax": Task(partial(datasets.make_three_classes, 300, 10)),
    "clustered_probit": Task(partial(datasets.make_clustered_probit, 5000, 10)),
}

PRIOR_TASKS = {
    "gprior": Task(FRIEDMAN, build_options=select_prior("GPrior")),
    "dirichlet_process": Task(FRIEDMAN, build_options=select_prior("DirichletProcess")),
    "dirichlet_probit": Task(
        partial(datasets.probit, 200, 10), build_options=select_prior("DirichletProcess")
    ),
    "levy": Task(FRIEDMAN, build_options=select_prior("Levy")),
    "gprior_bump": Task(BUMP, build_options=select_prior("GPrior")),
    "dirichlet_bump": Task(BUMP, build_options=select_prior("DirichletProcess")),
    "levy_bump": Task(BUMP, build_options=select_prior("Levy")),
    "diffusion": Task(FRIEDMAN, build_options=select_prior("Diffusion")),
    "kernel_term": Task(FRIEDMAN, measure=measurements.measure_kernel_term),
    "kernel_term_to_convergence": Task(
        FRIEDMAN, measure=partial(measurements.measure_kernel_term, sample=bkm.sample)
    ),
}

# The tables of docs/priors.md: data, priors and sample options.
PRIORS = ["GaussianProcess", "GPrior", "GaussianMeasure", "DirichletProcess", "Levy", "Diffusion"]
SHORT_CHAIN = {"chains": 1, "tune": 80, "draws": 80}
PRIOR_COMPARISONS = {
    "friedman_200x10": (partial(datasets.friedman, 200, 10), PRIORS, {}),
    "mcycle": (split_rows(datasets.mcycle, 100), PRIORS, SHORT_CHAIN),
    "diabetes": (split_rows(datasets.diabetes, 200), PRIORS, SHORT_CHAIN),
    "concrete_200": (split_rows(datasets.concrete, 200), PRIORS, SHORT_CHAIN),
    "moons": (lambda seed: datasets.moons(1100, seed, 0.25).split(100, seed), PRIORS, SHORT_CHAIN),
    "cancer": (split_rows(datasets.cancer, 150), PRIORS, SHORT_CHAIN),
    "bumps": (partial(datasets.bumps, 512), ["GaussianProcess", "Levy"], {}),
    "doppler": (partial(datasets.doppler, 512), ["GaussianProcess", "Levy"], {}),
}
PRIOR_COMPARISON_TASKS = {
    f"{name}/{prior}": Task(load_data, build_options=select_prior(prior), sample_options=options)
    for name, (load_data, priors, options) in PRIOR_COMPARISONS.items()
    for prior in priors
}

REAL_ACCURACY_DATA = {
    "concrete": split_rows(datasets.concrete, 250),
    "power_plant": split_rows(datasets.power_plant, 250),
    "pol": split_rows(datasets.load_pol, 250),
    "mcycle": split_rows(datasets.mcycle, 100),
    "wine": split_rows(datasets.load_wine_quality, 250),
    "diabetes": split_rows(datasets.diabetes, 250),
    "wheat": split_rows(load_wheat_subset, 250),
    "phthalates": split_rows(lambda: merge_covariates(datasets.phthalates()), 250),
}
SIMULATED_ACCURACY_DATA = {
    "kin40k": split_rows(datasets.load_kin40k, 250),
    "niehs": split_rows(lambda: merge_covariates(datasets.niehs()), 250),
    "friedman": partial(datasets.friedman, 250, 10),
    "bump": partial(datasets.smooth, 250, 10),
    "single_index": partial(datasets.make_single_index, 250, 10),
    "lognormal": partial(datasets.make_lognormal_exposures, 250, 10),
    "weak_linear": partial(datasets.make_weak_linear, 250, 40),
    "heavy_tailed": partial(datasets.make_heavy_tailed, 250, 10),
}
ACCURACY_TASKS = {
    f"accuracy/{name}": Task(load_data, GPBOOST_AND_STOCHTREE, runs_rbf=True)
    for name, load_data in (REAL_ACCURACY_DATA | SIMULATED_ACCURACY_DATA).items()
}

GROUPS = {
    "speed": SPEED_TASKS,
    "scale": SCALE_TASKS,
    "families": FAMILY_TASKS,
    "priors": PRIOR_TASKS,
    "prior_comparison": PRIOR_COMPARISON_TASKS,
    "accuracy": ACCURACY_TASKS,
}
TASKS = {name: task for group in GROUPS.values() for name, task in group.items()}
# The tasks on which a change to the sampler is compared with a baseline or ablated.
GROUPS["engine"] = {
    name: TASKS[name]
    for name in (
        *("friedman_200x20", "friedman_2000x10", "probit_200x10", "pollutants"),
        *("gprior", "dirichlet_process", "levy"),
    )
}


def resolve_tasks(names: Iterable[str]) -> list[str]:
    """Expand the group names in `names` and drop duplicates. No names select every task."""
    resolved = [task for name in names for task in GROUPS.get(name, [name])]
    if unknown := [name for name in resolved if name not in TASKS]:
        raise ValueError(f"Unknown tasks or groups: {', '.join(unknown)}. --list shows the names.")
    return list(dict.fromkeys(resolved or TASKS))
