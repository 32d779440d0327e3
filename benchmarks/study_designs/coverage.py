"""Coverage and error of effects under censored cells, missing cells and a complex survey.

Results are saved as they come, and a rerun resumes from them.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit, ndtri

import bkm

type Record = dict[str, Any]

QUARTILE, NAMES = ndtri(0.75), ["x1", "x2", "x3"]
TUNE, DRAW_COUNT = 50, 100
CI_PROB = 0.95 * 399 / 401 * (DRAW_COUNT + 1) / (DRAW_COUNT - 1)
"""At which the interval of so few draws holds as much as that of the default 400 does at 0.95."""


def compute_mean(z: np.ndarray) -> np.ndarray:
    """Of y, at the log exposures z (n, 3). x3 is null."""
    return 0.8 * z[:, 0] + 0.6 * np.tanh(z[:, 1])


def estimate_effects(model: pm.Model, transform: Any, seed: int) -> Record:
    """Each exposure between its population quartiles, the others at their medians."""
    quiet = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
    fit = bkm.sample(model, DRAW_COUNT, tune=TUNE, random_seed=seed, **quiet)
    high, low = QUARTILE * np.eye(3), -QUARTILE * np.eye(3)
    table = bkm.contrast(fit, transform(high), transform(low), ci_prob=CI_PROB, random_seed=seed)
    truth = compute_mean(high) - compute_mean(low)
    return {
        "error": (table["mean"] - truth).tolist(),
        "covered": ((table["lower"] <= truth) & (truth <= table["upper"])).tolist(),
        "pip": bkm.inclusion(fit)["pip"].tolist(),
    }


def build_incomplete_models(
    scenario: str, rng: np.random.Generator, transform: Any
) -> Iterator[tuple[str, pm.Model]]:
    """120 rows of three log-normal exposures that correlate at 0.5."""
    z = np.sqrt(0.5) * (rng.normal(size=(120, 3)) + rng.normal(size=(120, 1)))
    X, y = pd.DataFrame(transform(z), columns=NAMES), compute_mean(z) + 0.7 * rng.normal(size=120)
    if scenario == "censored":
        log_limit = ndtri(0.4)
        X.loc[z[:, 0] < log_limit, "x1"] = transform(log_limit - np.log(2) / 2)
        yield "model", bkm.regression(X, y, detection_limits={"x1": transform(log_limit)})
        yield "limit/√2", bkm.regression(X, y)
    else:
        # A quarter of the cells, more of them where the outcome is high.
        X = X.mask(rng.random(X.shape) < 0.5 * expit(1.5 * y)[:, None])
        yield "model", bkm.regression(X, y, missing="impute")
        is_complete = X.notna().all(axis=1).to_numpy()
        yield "complete cases", bkm.regression(X[is_complete], y[is_complete])


def build_survey_models(rng: np.random.Generator) -> Iterator[tuple[str, pm.Model]]:
    """15 strata of 2 PSUs of about 10 rows. Selection depends on the noise times x1.

    PSUs hold half of an active exposure's variance, all of the null one's, and a fifth of the
    noise's.
    """
    psu = np.arange(30).repeat(40)
    shares = np.array([0.5, 0.5, 1.0, 0.2])
    columns = np.sqrt(shares) * rng.normal(size=(30, 4))[psu]
    columns += np.sqrt(1 - shares) * rng.normal(size=columns.shape)
    z, noise = columns[:, :3], columns[:, 3]
    probability = 0.06 + 0.38 * expit(2 * noise * z[:, 0])
    rows = rng.random(len(psu)) < probability
    X, y = pd.DataFrame(z[rows], columns=NAMES), (compute_mean(z) + noise)[rows]
    design = bkm.SurveyDesign(1 / probability[rows], psu[rows] // 2, psu[rows] % 2)
    yield "model", bkm.regression(X, y, design=design)
    yield "no design", bkm.regression(X, y, family="normal")


def run_replication(scenario: str, index: int, has_comparator: bool) -> Iterator[Record]:
    rng = np.random.default_rng([len(scenario), index])
    # Every other incomplete data set keeps its exposures in skewed, original units.
    transform = np.exp if index % 2 and scenario != "survey" else np.positive
    models = (
        build_survey_models(rng)
        if scenario == "survey"
        else build_incomplete_models(scenario, rng, transform)
    )
    for method, model in models:
        yield {"scenario": scenario, "index": index, "method": method} | estimate_effects(
            model, transform, index
        )
        if not has_comparator:
            return


def summarize_records(records: list[Record]) -> pd.DataFrame:
    table = pd.DataFrame(records).assign(variable=[NAMES] * len(records))
    table = table.explode(["error", "covered", "pip", "variable"]).infer_objects()
    is_paired = table.groupby(["scenario", "index"])["method"].transform("nunique") > 1
    table = table.assign(paired_error=table["error"].where(is_paired), is_sure=table["pip"] > 0.9)
    return table.groupby(["scenario", "variable", "method"]).agg(
        count=("index", "size"),
        coverage=("covered", "mean"),
        bias=("error", "mean"),
        paired_rmse=("paired_error", lambda errors: np.sqrt((errors**2).mean())),
        pip_over_90=("is_sure", "mean"),
    )


def main() -> None:
    scenarios = ["censored", "missing", "survey"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=scenarios, default=scenarios)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument(
        "--compared", type=int, default=200, help="how many get the simpler method too"
    )
    parser.add_argument("--out", type=Path, default=Path("study_designs.jsonl"))
    options = parser.parse_args()
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    records = list(map(json.loads, lines))
    done = {(record["scenario"], record["index"]) for record in records}
    with options.out.open("a") as file:
        for index in range(options.replications):
            for scenario in (x for x in options.scenarios if (x, index) not in done):
                for record in run_replication(scenario, index, index < options.compared):
                    print(json.dumps(record), file=file, flush=True)
                    records.append(record)
    print(summarize_records(records).round(3).to_string())


if __name__ == "__main__":
    main()
