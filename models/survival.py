"""Right-censored survival times, with a kernel term inside a hand-written PyMC model.

An accelerated failure time model: log T = intercept + effect · treated + f(x) + sigma · N(0, 1).
A patient who outlives the follow-up contributes P(T > follow-up).
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bkm

VARIABLES = ["x1", "x2", "x3", "x4", "x5"]
TRUTH = {"effect": 0.5, "sigma": 0.5}


def true_f(X: pd.DataFrame) -> pd.Series:
    return np.sin(1.5 * X["x1"]) - 0.5 * X["x2"]


def simulate(n: int = 120, seed: int = 0) -> pd.DataFrame:
    """A trial in which only x1 and x2 matter, and each patient is followed for 3 to 10 years."""
    rng = np.random.default_rng(seed)
    trial = pd.DataFrame(rng.uniform(-2, 2, (n, len(VARIABLES))), columns=VARIABLES)
    treated, follow_up = rng.integers(2, size=n), rng.uniform(3, 10, n)
    life = rng.lognormal(1 + TRUTH["effect"] * treated + true_f(trial), TRUTH["sigma"])
    return trial.assign(treated=treated, years=np.minimum(life, follow_up), died=life < follow_up)


def build(trial: pd.DataFrame | None = None) -> pm.Model:
    trial = simulate() if trial is None else trial
    log_years = np.log(trial["years"].to_numpy())
    with pm.Model() as model:
        f = bkm.kernel_term("f", trial[VARIABLES])
        intercept = pm.Normal("intercept", 1, 2)
        effect = pm.Normal("effect", 0, 1)
        sigma = pm.HalfNormal("sigma", 1)
        log_life = pm.Normal.dist(intercept + effect * trial["treated"].to_numpy() + f, sigma)
        limit = np.where(trial["died"], np.inf, log_years)
        pm.Censored("log_years", log_life, lower=None, upper=limit, observed=log_years)
    return model


def main() -> None:
    idata = bkm.sample(build(), random_seed=1)
    print(bkm.convergence(idata), bkm.inclusion(idata).round(3), sep="\n\n", end="\n\n")
    print(az.summary(idata, var_names=list(TRUTH)).assign(truth=pd.Series(TRUTH)))


if __name__ == "__main__":
    main()
