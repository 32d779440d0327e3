"""Random sequences of sample, resume, checkpoint, load, save and interrupt lose nothing.

Every run has one seed, so every fit and file must be a prefix of one reference run.
"""

import contextlib
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pytest
import xarray as xr

import bkm

OPERATION_COUNT, MAX_DRAWS = 14, 6


def count_draws(fit):
    return fit["posterior"].sizes["draw"] if "posterior" in fit.children else 0


class Session:
    """A user's fits, files and open handles, and what each file is known to hold."""

    def __init__(self, model, options, reference, directory, seed, handles):
        self.model, self.options, self.reference = model, options, reference
        self.rng, self.handles = np.random.default_rng(seed), handles
        self.paths = [directory / "first.nc", directory / "second.nc"]
        self.fits = []
        self.contents = dict.fromkeys(self.paths, (0, frozenset()))

    def choose_item(self, items):
        return items[self.rng.integers(len(items))] if items else None

    def sample_fit(self):
        """Sample, with or without each of resume=, checkpoint= and an interrupt."""
        draws = int(self.rng.integers(1, MAX_DRAWS + 1))
        path = self.choose_item([None, *self.paths, *self.paths])
        resume = self.choose_item([None, *self.fits[-3:], *(x for x in self.paths if x.exists())])
        earlier = bkm.load(resume) if isinstance(resume, Path) else resume
        start = 0 if earlier is None else count_draws(earlier)
        saved = self.contents[path][0] if path else 0
        interrupt_after = self.choose_item([None, None, 1, 3, 6])
        finished = []

        def record_draw(trace, draw):
            finished.append(draw.draw_idx + 1 - self.options["tune"])
            if len(finished) == interrupt_after:
                raise KeyboardInterrupt

        try:
            with warnings.catch_warnings(action="ignore", category=bkm.ConvergenceWarning):
                fit = bkm.sample(
                    self.model,
                    draws,
                    resume=resume,
                    checkpoint=path,
                    callback=record_draw,
                    **self.options,
                )
        except KeyboardInterrupt:
            assert max(start, saved, *finished) <= 0
            return
        assert count_draws(fit) >= max(start, saved, *finished)
        if len(finished) != interrupt_after:
            assert count_draws(fit) == max(start + draws, saved)
        if path:
            assert count_draws(bkm.load(path)) == count_draws(fit)
        self.check_prefix(fit)
        self.fits.append(fit)

    def load_fit(self):
        if (path := self.choose_item(self.paths)).exists():
            self.fits.append(bkm.load(path))
            self.handles.enter_context(az.from_netcdf(path))

    def save_fit(self):
        if (path := self.choose_item(self.paths)).exists():
            fit = bkm.load(path)
            fit[f"notes_{self.rng.integers(1000)}"] = xr.Dataset({"value": 1})
            # HDF5 refuses to truncate a file that a handle has open.
            fit.to_netcdf(temporary := path.with_suffix(".tmp"))
            temporary.replace(path)

    def check_prefix(self, fit):
        if count := count_draws(fit):
            assert fit["posterior"].equals(self.reference["posterior"].isel(draw=slice(count)))

    def check_files(self):
        for path, (draw_count, groups) in self.contents.items():
            if groups or path.exists():
                fit = bkm.load(path)
                assert count_draws(fit) >= draw_count
                assert set(fit.groups) >= groups
                self.check_prefix(fit)
                self.contents[path] = count_draws(fit), frozenset(fit.groups)


@pytest.fixture(scope="module")
def reference(model, options):
    return bkm.sample(model, OPERATION_COUNT * MAX_DRAWS, **options)


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_operations_loses_draws_or_groups(model, options, reference, tmp_path, seed):
    with contextlib.ExitStack() as handles:
        session = Session(model, options, reference, tmp_path, seed, handles)
        operations = [session.sample_fit] * 3 + [session.load_fit, session.save_fit]
        for _ in range(OPERATION_COUNT):
            session.choose_item(operations)()
            session.check_files()
    assert set(tmp_path.iterdir()) <= set(session.paths)
