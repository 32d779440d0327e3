"""A small model and sampling options for the tests of `bkm.sampling`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bkm

HANG_TIMEOUT_SECONDS = 600


@pytest.fixture(scope="session")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    return X, np.sin(X[:, 0]) + 0.3 * rng.normal(size=30)


@pytest.fixture(scope="session")
def model(data):
    return bkm.regression(*data)


@pytest.fixture(scope="session")
def resume_options():
    return {"cores": 1, "progressbar": False, "compute_convergence_checks": False}


@pytest.fixture(scope="session")
def options(resume_options):
    return {"tune": 4, "chains": 2, "random_seed": 1, **resume_options}


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs source code in `tmp_path`, without thread-count variables."""

    def run(source, **variables):
        script = tmp_path / "script.py"
        script.write_text(source)
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
        environment |= {"PYTHONPATH": str(Path(bkm.__file__).parents[1]), **variables}
        result = subprocess.run(
            [sys.executable, script],
            cwd=tmp_path,
            env={name: value for name, value in environment.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=HANG_TIMEOUT_SECONDS,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
