"""Tiny random fits across all options: python -m benchmarks.fuzz [COUNT] [--first SEED]

Each must end in finite results, or be refused by one of bkm's own errors when the model is built.
Anything else is printed with its seed, and makes the exit status 1.
"""

import argparse
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import bkm
from bkm.posterior.inclusion import NoSelectionError

KERNELS = [
    *[bkm.RBF()] * 3,
    bkm.Matern(0.5),
    bkm.Matern(2.5),
    bkm.Linear(),
    bkm.Polynomial(2),
    bkm.Polynomial(4),
]
PRIORS = [
    *[bkm.GaussianProcess()] * 2,
    bkm.GaussianProcess(max_rank=4),
    bkm.GPrior(),
    bkm.GPrior(taper=0, rank=3),
    bkm.GaussianMeasure(),
    bkm.DirichletProcess(),
    bkm.DirichletProcess(data_atoms=True),
    bkm.Levy(),
    bkm.Diffusion(),
]
FAMILIES = {
    "normal": bkm.Normal(),
    "student_t": bkm.StudentT(),
    "normal_mixture": bkm.NormalMixture(),
    "heavy_tails": bkm.NormalMixture(heavy_tails=True, uneven=False),
    "uneven": bkm.NormalMixture(heavy_tails=False, uneven=True),
    "poisson": bkm.Poisson(overdispersed=False),
    "overdispersed_poisson": bkm.Poisson(),
    "negative_binomial": bkm.NegativeBinomial(),
    "probit": bkm.Probit(),
    "softmax": bkm.Softmax(),
}


def choose_option(rng: np.random.Generator, options: list[Any]) -> Any:
    return options[rng.integers(len(options))]


def draw_table(rng: np.random.Generator, n: int, p: int) -> pd.DataFrame:
    """Columns of several kinds, on scales from 1e-8 to 1e8. The last may repeat the first."""
    kinds = [
        *[lambda: rng.normal(size=n)] * 4,
        lambda: (rng.normal(size=n) + choose_option(rng, [0, 1e6])) * 10.0 ** rng.integers(-8, 9),
        lambda: rng.standard_cauchy(n),
        lambda: rng.lognormal(0, 2, n),
        lambda: rng.normal(size=n) * np.where(np.arange(n) == 1, 1e6, 1),
        lambda: rng.random(n) < 0.3,
        lambda: np.full(n, 2.5),
        lambda: pd.Categorical(np.resize([*"uv"], n)),
    ]
    table = pd.DataFrame({f"v{k}": choose_option(rng, kinds)() for k in range(p)})
    if rng.random() < 0.15:
        table[f"v{p - 1}"] = table["v0"]
    return table.iloc[rng.integers(n, size=n) if rng.random() < 0.15 else range(n)]


def draw_outcome(rng: np.random.Generator, X: pd.DataFrame, family: str) -> np.ndarray:
    signal = np.sin(3 * X["v0"].rank(pct=True).to_numpy())
    eta = choose_option(rng, [0, 1, 4]) * signal + choose_option(rng, [1e-6, 0.3, 1]) * rng.normal(
        size=len(X)
    )
    if family in ("probit", "softmax"):
        quantiles = [choose_option(rng, [0.5, 0.9])] if family == "probit" else [0.3, 0.6]
        y = np.digitize(eta, np.quantile(eta, quantiles)).astype(float)
    elif FAMILIES[family].kind == "count":
        y = rng.poisson(choose_option(rng, [0.5, 5, 1000]) * np.exp(eta)).astype(float)
    else:
        eta[0] += choose_option(rng, [0, 0, 1e4])
        y = (eta + choose_option(rng, [0, 1e3])) * 10.0 ** rng.integers(-6, 7)
    return np.where(rng.random(len(y)) < choose_option(rng, [0, 0, 0.2]), np.nan, y)


def draw_model(rng: np.random.Generator) -> pm.Model:
    n, p = choose_option(rng, [3, 5, 12, 12, 25, 25, 40, 110]), choose_option(rng, [1, 2, 3, 5, 30])
    table, family = (
        draw_table(rng, n + 8, p).reset_index(drop=True),
        choose_option(rng, list(FAMILIES)),
    )
    X, prior, kernel = table[:n], choose_option(rng, PRIORS), choose_option(rng, KERNELS)
    scales = [
        *[bkm.SpikeSlab()] * 2,
        bkm.SpikeSlab(groups=[k // 2 for k in range(p)]),
        bkm.SpikeSlab(always=["v0"]),
        bkm.Shared(),
        bkm.Fixed(choose_option(rng, [0.0, 1e-4, 0.3, 50.0])),
    ]
    # With a real outcome PerVariable compiles PyMC's NUTS, which takes as long as 30 fits.
    if FAMILIES[family].kind != "real" or rng.random() < 0.1:
        scales.append(bkm.PerVariable())
    options = {"prior": prior, "kernel": kernel, "scales": choose_option(rng, scales)}
    if isinstance(prior, bkm.Diffusion):
        options = {"prior": prior, "kernel": bkm.RBF()}
    if isinstance(prior, bkm.GaussianProcess) and rng.random() < 0.3:
        root = rng.normal(size=(n, 3))
        options["kernel"] = kernel + choose_option(
            rng, [bkm.Linear(), bkm.Precomputed(root @ root.T)]
        )
    if rng.random() < 0.5:
        del options["kernel"]
    if is_default_prior := rng.random() < 0.3:
        del options["prior"]
    for name in "warp", "main_effects", "dense_linear", "curved_covariates":
        options[name] = choose_option(rng, [None, None, True, False])
    if rng.random() < 0.4:
        covariates = [rng.normal(size=(n, 2)), rng.lognormal(0, 2, (n, 2)), rng.poisson(2, (n, 2))]
        options["covariates"] = choose_option(rng, covariates) * [1e-4, 1e4] + 100
    if rng.random() < 0.3:
        options["clusters"] = rng.integers(choose_option(rng, [2, 5, n]), size=n)
    if (is_default_prior or prior.uses_unlabelled) and rng.random() < 0.4:
        options["unlabelled"] = table[n:]
    y = draw_outcome(rng, X, family)
    if family in ("probit", "softmax"):
        # Missing labels can remove one of three classes.
        family = "softmax" if len(np.unique(y[~np.isnan(y)])) > 2 else "probit"
        return bkm.classification(X, y, family=FAMILIES[family], **options)
    offset = rng.normal(size=n) if rng.random() < 0.2 else None
    return bkm.regression(X, y, family=FAMILIES[family], offset=offset, **options)


def run_case(seed: int) -> str:
    """Return "finite" or "refused"; raise on any other result."""
    try:
        model = draw_model(np.random.default_rng(seed))
    except ValueError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_from_bkm = Path(frame.filename).is_relative_to(Path(bkm.__file__).parent)
        if is_from_bkm and (frame.line or "").startswith("raise"):
            return "refused"
        raise
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    fit = bkm.sample(model, 6, tune=20, chains=1, random_seed=seed, **quiet)
    results = {
        "predict": bkm.predict(fit),
        "predict_draws": bkm.predict_draws(fit, draws=2).to_dataarray(),
        "LOO terms": fit["log_likelihood"]["y"],
    }
    with suppress(NoSelectionError):
        results["inclusion"] = bkm.inclusion(fit)["pip"]
    if non_finite := [name for name, x in results.items() if not np.isfinite(np.asarray(x)).all()]:
        raise ArithmeticError(f"{non_finite} are not finite")
    if fit["posterior"].sizes["draw"] < 6:
        raise RuntimeError("sampling stopped early")
    return "finite"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments, result_counts = parser.parse_args(), Counter[str]()
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            result_counts[run_case(seed)] += 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            print(
                f"seed {seed}: {error!r} at {Path(frame.filename).name}:{frame.lineno}", flush=True
            )
            result_counts["failed"] += 1
    print(dict(result_counts))
    return int(result_counts["failed"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
