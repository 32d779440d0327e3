"""The report as a reader gets it: parsed from the written file."""

import base64
import os
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from bkm.plots.display import Display
from bkm.posterior.draws import open_fit
from bkm.report import methods, sections, write_report
from bkm.spec import Spec
from bkm.specification import Specification
from tests.conftest import SINGLE_CHAIN

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKUP = '<script>alert("x")</script> $a_{ {{ 7 }} &amp;'
OPTIONS = {"draws": 8, "ci_prob": 0.8}


class Report(HTMLParser):
    """A file's tags, its figures' SVG, and each section's text, table rows and omissions."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.figures, self.section, self.element = set(), [], "header", None
        self.texts, self.rows, self.omissions = {}, {}, {}
        self.source = path.read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.element = "omission" if attributes.get("class") == "unavailable" else tag
        assert attributes.get("href", "#").startswith("#")
        if tag == "section":
            self.section = attributes["id"]
        elif tag == "img":
            encoded = attributes["src"].removeprefix("data:image/svg+xml;base64,")
            self.figures.append(base64.b64decode(encoded, validate=True).decode())
        elif tag == "tr":
            self.rows.setdefault(self.section, []).append([])
        elif tag == "td":
            self.rows[self.section][-1].append("")

    def handle_endtag(self, tag):
        self.element = None

    def handle_data(self, data):
        self.texts[self.section] = self.texts.get(self.section, "") + data
        if self.element == "td":
            self.rows[self.section][-1][-1] += data
        elif self.element == "omission":
            self.omissions[self.section] = data


@pytest.fixture(scope="module")
def fit():
    """A fit whose rows, clusters and one covariate level have labels, with one extreme outcome."""
    rng, n = np.random.default_rng(0), 60
    index = pd.Index([f"secret {k}" for k in range(n)])
    X = pd.DataFrame(rng.normal(size=(n, 2)), index, ["lead", MARKUP])
    covariates = pd.DataFrame({"town": ["a", "b"] * 29 + ["a", "secret town"]}, index)
    y = (0.3 * X["lead"] * (1 + X[MARKUP]) + 0.05 * rng.normal(size=n)).rename("weight")
    y.iloc[7] += 1.5
    clusters = [f"secret clinic {k % 6}" for k in range(n)]
    options = dict(covariates=covariates, clusters=clusters, family=bkm.Normal(noise_sd=0.5))
    return bkm.sample(bkm.regression(X, y, **options), 20, tune=40, **SINGLE_CHAIN)


@pytest.fixture(scope="module")
def report(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    display = dict(labels={"lead": "Blood\x01 <i>lead</i>"}, log_base={"weight": "e"})
    with pytest.warns(UserWarning, match="missing from font"):
        assert write_report(fit, path, title=MARKUP, **display, **OPTIONS) == path
    assert os.listdir(path.parent) == [path.name]
    return Report(path)


@pytest.fixture
def skip_figures(monkeypatch):
    monkeypatch.setattr(sections, "render_figure", lambda _, text: sections.Paragraph(text))


def test_every_section_is_present_with_valid_figures(report):
    assert not report.omissions
    assert "effect-modification" not in report.texts
    assert len(report.texts.keys() - {"header"}) == 10 and len(report.figures) == 8
    assert all(ElementTree.fromstring(svg).tag.endswith("svg") for svg in report.figures)


def test_tables_hold_the_numbers_of_the_public_functions(fit, report):
    expected = 100 * np.expm1(bkm.single_effects(fit, **OPTIONS)[["mean", "lower", "upper"]])
    actual = [row[-3:] for row in report.rows["single-variable-effects"][1:]]
    np.testing.assert_allclose(np.array(actual, float), expected, rtol=0.006)
    assert "Percent change in weight" in report.texts["single-variable-effects"]
    (row,) = (row for row in report.rows["parameters"] if row[:1] == ["sigma"])
    interval = np.quantile(fit["posterior"]["sigma"], [0.1, 0.9])
    np.testing.assert_allclose(np.array(row[-2:], float), interval, rtol=0.006)


def test_failed_checks_are_repeated_under_the_title(fit, report):
    assert str(bkm.convergence(fit)) in report.texts["header"]
    assert "extreme_y" in report.texts["header"]


def test_no_row_cluster_or_rare_level_is_named(fit, report):
    assert "secret 7" in bkm.check_model(fit).loc["extreme_y", "remedy"]
    assert "town[secret town]" in fit["posterior"]["covariate"]
    assert not any("secret" in text for text in [report.source, *report.figures])


def test_levels_that_are_row_labels_are_withheld(tmp_path, skip_figures):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=24), "who": ["secret a", "secret b"] * 12})
    X.index = pd.MultiIndex.from_arrays([X["who"], range(24)], names=["subject", "visit"])
    fit = bkm.sample(bkm.regression(X, rng.normal(size=24)), 3, tune=20, **SINGLE_CHAIN)
    report = Report(write_report(fit, tmp_path / "report.html"))
    assert "secret" not in report.source
    assert "rows' labels" in report.omissions["overall-effect"]


def test_user_text_stays_text(report):
    assert not report.tags & {"script", "i", "link"}
    assert all(MARKUP in report.texts[name] for name in ("header", "methods", "interactions"))
    assert "<i>lead</i>" in report.texts["variable-selection"]


def test_methods_state_the_data_model_and_sampling(report):
    for phrase in [
        *("outcome ln(weight)", "2 variables", "60 rows", "1 covariate (town)", "6 clusters"),
        *("Gaussian process", "spike-and-slab", "normal (noise_sd = 0.5)", "main effect"),
        *("1 chain of 20 draws after 40 warm-up", "80% equal-tailed"),
    ]:
        assert phrase in report.texts["methods"]


def test_methods_show_components_that_they_have_no_phrase_for(fit, monkeypatch):
    monkeypatch.setattr(Spec, "registry", dict(Spec.registry))

    @dataclass(frozen=True)
    class Censored(bkm.Normal):
        limit: float = 0.0

    @dataclass(frozen=True)
    class Extended(Specification):
        row_notes: pd.Series | None = None
        is_tempered: bool = False

    (draws,) = open_fit(fit)
    notes = pd.Series(["secret"] * 3, ["secret"] * 3)
    extended = Extended(**vars(draws.specification), row_notes=notes, is_tempered=True)
    draws.specification = replace(extended, family=Censored(limit=2.5))
    text = methods.describe_methods([draws], Display())
    assert "Censored(limit=2.5)" in text and "row notes: ⟨3 values⟩" in text and "tempered" in text
    assert "secret" not in text + methods.tabulate_specification(draws).to_string()


@pytest.mark.parametrize(
    ("name", "expected_omissions"),
    [
        *((name, set()) for name in ("levy", "g_prior", "counts", "softmax", "sum_kernel")),
        ("pooled", set()),
        ("adjusted", {"interactions"}),
        ("diffusion", {"variable-selection"}),
        ("term", {"shares-of-variance"}),
        (
            "precomputed_labelled",
            {"variable-selection", "overall-effect", "single-variable-effects", "interactions"},
        ),
    ],
)
def test_fits_of_format_1_omit_only_what_they_lack(
    name, expected_omissions, tmp_path, skip_figures
):
    report = Report(write_report(bkm.load(FIXTURES / f"{name}.nc"), tmp_path / "report.html"))
    assert set(report.omissions) == expected_omissions
    assert report.rows["parameters"][1:] and "line 1" not in report.source


def test_a_survival_fit_with_a_modifier_a_survey_and_a_pymc_prior(tmp_path, skip_figures):
    rng, n = np.random.default_rng(0), 48
    X, sex = pd.DataFrame(rng.lognormal(size=(n, 2)), columns=["a", "b"]), ["f", "m"] * 24
    model = bkm.survival(
        X,
        rng.exponential(1 / X["a"]),
        np.arange(n) % 3 > 0,
        modifiers=pd.DataFrame({"sex": sex}),
        design=bkm.SurveyDesign(rng.uniform(1, 3, n), psu=[f"secret {k // 4}" for k in range(n)]),
        prior=bkm.GaussianProcess(amplitude=pm.HalfNormal.dist(1.5)),
    )
    fit, options = bkm.sample(model, 8, tune=20, **SINGLE_CHAIN), {"scale": "ratio", "time": 0.5}
    report = Report(write_report(fit, tmp_path / "report.html", **options))
    for phrase in "proportional hazards", "32 had an event", "12 primary", "scale=1.5)":
        assert phrase in report.texts["methods"]
    header, *rows = report.rows["effect-modification"]
    expected = bkm.single_effects(fit, by="sex", others_at=[0.5], **options)
    assert not header and len(rows) == 4 and "secret" not in report.source
    assert float(rows[-1][-1]) == pytest.approx(expected["difference_upper"].iloc[-1], rel=0.006)


def test_differences_between_levels_are_percent_changes_too(tmp_path, skip_figures):
    rng, sex = np.random.default_rng(0), pd.DataFrame({MARKUP: [0, 1] * 20})
    X = pd.DataFrame({"dose": rng.normal(size=40)})
    y = (0.4 * X["dose"] * sex[MARKUP] + 0.1 * rng.normal(size=40)).rename("weight")
    fit = bkm.sample(bkm.regression(X, y, modifiers=sex), 4, tune=20, **SINGLE_CHAIN)
    report = Report(write_report(fit, tmp_path / "report.html", log_base={"weight": 2}))
    expected = 100 * (2 ** bkm.single_effects(fit, by=MARKUP, others_at=[0.5])["difference"] - 1)
    actual = float(report.rows["effect-modification"][-1][-3])
    assert actual == pytest.approx(expected.iloc[-1], rel=0.006)
    assert "script" not in report.tags  # the modifier's name is a column's heading


def test_a_fit_without_row_data_keeps_its_selection_and_parameters(fit, report, tmp_path):
    shared = Report(write_report(bkm.remove_row_data(fit), tmp_path / "report.html", **OPTIONS))
    assert "remove_row_data" in shared.omissions["overall-effect"]
    assert len(shared.figures) == 1
    for name in "convergence", "parameters":
        assert shared.rows[name] == report.rows[name]


def test_a_failure_keeps_the_existing_file_and_the_open_figures(fit, tmp_path, monkeypatch):
    def raise_error(*arguments, **options):
        plt.figure()
        raise RuntimeError("drawing failed")

    monkeypatch.setattr(sections, "plot_residuals", raise_error)
    path, figure = tmp_path / "report.html", plt.figure()
    path.write_text("earlier")
    open_numbers = plt.get_fignums()
    with pytest.raises(RuntimeError, match="drawing failed"):
        write_report(fit, path)
    assert path.read_text() == "earlier" and os.listdir(tmp_path) == [path.name]
    assert plt.get_fignums() == open_numbers
    plt.close(figure)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"path": "absent/report.html"}, FileNotFoundError, "absent/report.html"),
        ({"path": "."}, ValueError, "not a regular file"),
        ({"idata": pd.DataFrame()}, bkm.FitError, "not a DataFrame"),
        ({"variables": ["led"]}, bkm.DataError, "no variables"),
        ({"log_base": {"led": 2}}, bkm.DataError, "which this fit lacks"),
        ({"log_base": {"lead": 1e200}, "draws": 2}, bkm.DataError, "is a logarithm to base"),
        ({"method": "unbiased"}, ValueError, "method must be"),
        ({"scale": "ratio"}, ValueError, "always positive"),
        ({"draws": 0}, ValueError, "draws must be"),
        ({"titel": "Lead"}, TypeError, "Did you mean 'title'"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(
    fit, options, error, message, tmp_path, monkeypatch, skip_figures
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        write_report(**{"idata": fit, "path": "report.html"} | options)
    assert not os.listdir(tmp_path)
