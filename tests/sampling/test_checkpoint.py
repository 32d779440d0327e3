"""A checkpoint never loses draws or the user's content, and has one writer."""

import os
import sys

import arviz as az
import numpy as np
import pytest
import xarray as xr

import bkm


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def count_draws(path):
    return bkm.load(path).posterior.sizes["draw"]


def test_resuming_an_older_fit_keeps_the_longer_checkpoint(model, options, resume_options, path):
    older = bkm.sample(model, 3, **options)
    longer = bkm.sample(model, 12, checkpoint=path, **options)
    fit = bkm.sample(model, 2, resume=older, checkpoint=path, **resume_options)
    assert fit.posterior.equals(longer.posterior)
    assert bkm.load(path).posterior.equals(longer.posterior)
    bkm.sample(model, 11, resume=older, checkpoint=path, **resume_options)
    assert count_draws(path) == 14


@pytest.mark.parametrize("change", [{"random_seed": 2}, {"initvals": {"sigma": 9.0}}])
def test_another_run_does_not_replace_a_checkpoint(model, options, resume_options, path, change):
    bkm.sample(model, 3, checkpoint=path, **options)
    other = bkm.sample(model, 6, **options | change)
    with pytest.raises(bkm.FitError, match="another run"):
        bkm.sample(model, 2, resume=other, checkpoint=path, **resume_options)
    assert count_draws(path) == 3


def test_a_stale_handle_does_not_hide_new_draws(model, options, resume_options, path):
    bkm.sample(model, 3, checkpoint=path, **options)
    with az.from_netcdf(path) as stale:
        bkm.sample(model, 10, checkpoint=path, **options)
        assert count_draws(path) == 10
        bkm.sample(model, 2, resume=path, checkpoint=path, **resume_options)
        assert count_draws(path) == 12
        bkm.sample(model, 2, resume=stale, checkpoint=path, **resume_options)
        assert count_draws(path) == 12


@pytest.mark.parametrize("draws", [4, 9])
def test_user_content_is_kept(model, options, path, draws):
    fit = bkm.sample(model, 4, checkpoint=path, **options)
    sigma = fit.posterior["sigma"]
    added = {"variance": sigma**2, "is_large": sigma > 0.3, "label": sigma.astype(str)}
    for name, values in added.items():
        fit["posterior"][name] = values
    fit["posterior_predictive"] = xr.Dataset({"y": sigma})
    fit["notes/nested"] = xr.Dataset({"ages": ("person", [30, 40])}, attrs={"unit": "year"})
    fit["constant_data"]["weight"] = xr.DataArray([1.0, 2.0], dims="person")
    fit.attrs["study"], fit["posterior"].attrs["author"] = "A", "B"
    fit["posterior"]["sigma"].attrs["unit"] = "kg"
    fit.to_netcdf(path)

    returned = bkm.sample(model, draws, checkpoint=path, **options)
    for result in returned, bkm.load(path):
        assert result.posterior.sizes["draw"] == draws
        for name, values in added.items():
            assert (result.posterior[name][:, :4] == values).all()
        assert result.posterior["variance"][:, 4:].isnull().all()
        for group in "posterior_predictive", "notes/nested", "constant_data":
            assert result[group].equals(fit[group])
        assert (result.attrs["study"], result.posterior.attrs["author"]) == ("A", "B")
        assert result["notes/nested"].attrs["unit"] == "year"
        assert result.posterior["sigma"].attrs["unit"] == "kg"
        assert np.isfinite(bkm.predict(result)).all(axis=None)


def test_a_group_appended_during_sampling_is_kept(model, options, path):
    def append_group(trace, draw):
        if (draw.chain, draw.draw_idx) == (0, 0):
            xr.Dataset({"value": 1}).to_netcdf(path, mode="a", group="notes")

    bkm.sample(model, 4, checkpoint=path, callback=append_group, **options)
    assert bkm.load(path)["notes"]["value"] == 1
    assert count_draws(path) == 4


@pytest.mark.parametrize("alias", ["fit.nc", "child/../fit.nc", "link.nc"])
def test_one_path_twice_is_refused(model, options, path, alias, monkeypatch):
    monkeypatch.chdir(path.parent)
    os.mkdir("child")
    os.symlink(path, "link.nc")
    with pytest.raises(bkm.FitError, match=r"checkpoint lists .*fit\.nc.* more than once"):
        bkm.sample_many([model, model], 3, checkpoint=[path, alias], **options)
    assert sorted(os.listdir()) == ["child", "link.nc"]


def test_a_symbolic_link_is_followed(model, options, path):
    (link := path.with_name("link.nc")).symlink_to(path)
    bkm.sample(model, 3, checkpoint=link, **options)
    assert link.is_symlink()
    assert count_draws(path) == 3


def test_a_second_process_is_refused(model, options, path, run_script):
    source = """
import bkm
try:
    bkm.sample(bkm.regression([[0.0], [1.0], [2.0], [4.0]], [0.1, 1.2, 0.3, 2.0]), 3,
               checkpoint="fit.nc")
except bkm.FitError as error:
    print(error)
"""
    outputs = []

    def start_second_process(trace, draw):
        if not outputs:
            outputs.append(run_script(source))

    bkm.sample(model, 3, checkpoint=path, callback=start_second_process, **options)
    assert "fit.nc' is in use" in outputs[0]
    assert count_draws(path) == 3


@pytest.mark.parametrize(("name", "value"), [("chains", 4), ("tune", 0), ("random_seed", 2)])
def test_other_settings_are_refused_by_name(model, options, resume_options, path, name, value):
    bkm.sample(model, 3, checkpoint=path, **options)
    with pytest.raises(bkm.FitError, match=f"Omit {name}"):
        bkm.sample(model, 5, checkpoint=path, **options | {name: value})
    assert count_draws(path) == 3
    bkm.sample(model, 5, checkpoint=path, **resume_options)
    assert count_draws(path) == 5


def test_the_same_generator_resumes_its_checkpoint(model, options, path):
    options = options | {"random_seed": np.random.default_rng(3)}
    for draws in 3, 5:
        bkm.sample_many([model], draws, checkpoint=[path], **options)
    assert count_draws(path) == 5


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX resource limits")
def test_a_full_disk_returns_the_draws_and_keeps_the_checkpoint(run_script, path):
    source = """
import os, resource, warnings, numpy as np, bkm
X = np.random.default_rng(0).normal(size=(30, 2))
model = bkm.regression(X, np.sin(X[:, 0]) + X[::-1, 1])
options = dict(tune=4, chains=2, cores=1, checkpoint="fit.nc", progressbar=False)
bkm.sample(model, 5, **options)
limit = os.path.getsize("fit.nc") + 1000
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
with warnings.catch_warnings(record=True) as caught:
    print(bkm.sample(model, 100, **options).posterior.sizes["draw"], caught[-1].message)
"""
    assert run_script(source).startswith("100 Writing checkpoint=")
    assert 5 <= count_draws(path) < 100
    assert sorted(os.listdir(path.parent)) == ["fit.nc", "script.py"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_checkpoint_with_fewer_draws_than_chains_gives_no_warning(model, options, path):
    bkm.sample(model, 1, checkpoint=path, **options)
    assert count_draws(path) == 1
