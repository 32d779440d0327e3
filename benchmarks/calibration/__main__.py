"""Simulation-based calibration of every prior and family, through the public API.

Each replication draws parameters and data from an independent implementation of the model, fits
them with warm-up on, and ranks the truth among thinned draws. A correct sampler gives uniform
ranks. Results are saved as they come, and a rerun resumes from them.
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.calibration.faults import FAULTS
from benchmarks.calibration.plots import plot_ranks, plot_reliability
from benchmarks.calibration.replication import FAMILIES, PRIORS, THIN, run_replication
from benchmarks.calibration.uniformity import SIGNIFICANCE_LEVEL, build_test_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=list(PRIORS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--thin", type=int, default=THIN)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("calibration"))
    parser.add_argument("--break", dest="fault", choices=FAULTS, help="drop this on purpose")
    options = parser.parse_args()
    output_directory = options.out / f"without_{options.fault}" if options.fault else options.out
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / f"ranks_thinned_by_{options.thin}.jsonl"
    records = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
    done = {(record["index"], record["prior"], record["family"]) for record in records}
    # Replications go outermost, so that an interrupted run covers the whole grid.
    grid = product(range(options.replications), options.priors, options.families)
    jobs = [job for job in grid if job not in done]
    run = partial(run_replication, fault=options.fault, thin=options.thin)
    with ProcessPoolExecutor(options.workers) as pool, path.open("a") as file:
        for record in pool.map(run, *([job[k] for job in jobs] for k in (1, 2, 0))):
            print(json.dumps(record), file=file, flush=True)
            records.append(record)

    table = build_test_table(records)
    table.to_csv(output_directory / "tests.csv", float_format="%.4g")
    plot_ranks(records).savefig(output_directory / "ranks.png", dpi=110)
    if any(record["pip"] for record in records):
        plot_reliability(records).savefig(output_directory / "reliability.png", dpi=110)
    print(table.nsmallest(10, "p").to_string(float_format="%.3g"))
    passed_count = table["passed"].sum()
    print(f"{passed_count} of {len(table)} tests passed, at a joint level of {SIGNIFICANCE_LEVEL}.")
    sys.exit(not table["passed"].all())


if __name__ == "__main__":
    main()
