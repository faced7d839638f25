import inspect
from pathlib import Path

import numpy as np
import pytest

import fastem
from fastem._cli.command import flag, with_flags
from fastem._cli.fit import fit

FIT = "fit trips.csv --columns km,minutes --seed 0"


def test_every_argument_of_the_estimators_and_of_scan_is_an_option():
    flags = {name for parameter in fit.params for name in parameter.opts}
    takers = fastem.GaussianMixture, fastem.CategoricalMixture, fastem.MultinomialMixture
    for taker in (*takers, fastem.Mixture, fastem.scan):
        assert {flag(name) for name in inspect.signature(taker).parameters} - flags <= {"--paths"}


def test_the_fit_is_the_librarys(run):
    result = run(f"{FIT} -k 2 --covariance_type=diag --reg-covar 0.5 --weights stops -o m.npz")
    expected = fastem.GaussianMixture(2, covariance_type="diag", reg_covar=0.5, random_state=0)
    expected.fit(fastem.scan("trips.csv", ["km", "minutes"]), sample_weight="stops")
    np.testing.assert_array_equal(fastem.load("m.npz").covariances_, expected.covariances_)
    assert result.stdout == expected.summary() + "\n"
    assert "Warning" not in result.stderr


def test_a_range_selects_and_includes_its_end(run):
    result = run(f"{FIT} -k 1:2 --covariance-type diag,spherical --criterion aic -o m.npz")
    best = fastem.load("m.npz")
    assert (best.n_components, best.covariance_type) == (2, "diag")
    assert result.stdout.startswith("4 candidates by AIC")


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("--family categorical --columns city", fastem.CategoricalMixture),
        ("--family multinomial --columns stops --columns group", fastem.MultinomialMixture),
        ("--gaussian km --categorical city --poisson stops", fastem.Mixture),
    ],
)
def test_families(run, options, kind):
    run(f"fit trips.csv {options} -o m.npz")
    assert type(fastem.load("m.npz")) is kind


def test_groups_of_any_family(run):
    run("fit trips.csv --group negative-binomial stops --group Gaussian(diag) km,minutes -o m.npz")
    (_, counts, _), (_, sizes, columns) = (model := fastem.load("m.npz")).families
    assert type(counts) is fastem.families.NegativeBinomial and columns == ["km", "minutes"]
    assert sizes.covariance_type == "diag" and list(model.params_) == ["stops", "km,minutes"]
    result = run("fit trips.csv --group Binomial stops", status=2)
    assert "Binomial is not one of Binomial(trials), Categorical()" in result.stderr


def test_labels_starts_and_warm_starts_keep_their_order(run, trips):
    trips.assign(group=1 - trips.group).to_csv("trips.csv", index=False)
    run(f"{FIT} -k 2 --labels group -o a.npz")
    run(f"{FIT} -k 2 --means-init [[25,45],[5,30]] --fixed means -o b.npz")
    run(f"{FIT} --warm-start a.npz -o c.npz")
    for name in "abc":
        np.testing.assert_allclose(fastem.load(f"{name}.npz").weights_, [1 / 3, 2 / 3])
    assert fastem.load("b.npz").means_.tolist() == [[25, 45], [5, 30]]


def test_columns_without_names_go_by_number(run):
    np.save("rows.npy", [[9.0, 0, 3], [9, 4, 1]])
    run("fit rows.npy --columns 1 --weights 2 -o m.npz")
    np.testing.assert_allclose(fastem.load("m.npz").means_, [[1]])


def test_a_warning_is_one_line_that_names_flags(run):
    result = run(f"{FIT} -k 4 --algorithm em --n-init 1 --max-iter 2")
    (line,) = (line for line in result.stderr.splitlines() if "converge" in line)
    assert line.startswith("Warning: ") and "--max-iter" in line


@pytest.mark.parametrize("output", ["trips.csv", "link.npz", "no/m.npz", ".", "new/", "other.csv"])
def test_a_bad_output_is_refused_before_the_fit(run, output, monkeypatch):
    Path("link.npz").symlink_to("trips.csv")
    monkeypatch.setattr(fastem.GaussianMixture, "fit", lambda *_, **__: pytest.fail("it fitted"))
    assert output in run(f"{FIT} -o {output}", 1).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["link.npz", "trips.csv"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fit nothing*.csv", 1, "No file matches"),
        ("fit trips.csv", 1, "holds text. Choose the columns to use with --columns"),
        ("fit trips.csv --columns kms", 1, 'Did you mean "km"?'),
        (f"{FIT} -k 9:1", 2, "a range such as 1:9"),
        (f"{FIT} --memory-limit lots", 1, "--memory-limit must be"),
        (f"{FIT} --alpha 1", 2, "--alpha does not apply"),
        (f"{FIT} --gaussian km", 2, "replace --columns"),
        (f"{FIT} --means-init [[1", 2, "is not JSON"),
        (f"{FIT} -k 1:2 --labels group", 2, "not a selection"),
    ],
)
def test_mistakes(run, line, status, words):
    result = run(line, status)
    assert words in result.stderr and not result.stdout


def test_the_flag_that_an_error_names_settles_it(run, trips):
    trips.to_csv("commas.csv", sep=";", decimal=",", index=False)
    line = FIT.replace("trips", "commas")
    assert '--decimal ","' in run(line, 1).stderr
    assert run(f"{line} --decimal ,").stdout == run(FIT).stdout


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass header=True or header=False.", "Pass --header or --no-header."),
        ('missing: pass missing=["?"].', 'missing: pass --missing "?".'),
        ("""thousands="'" or skip_rows=1""", """--thousands "'" or --skip-rows 1"""),
        ('a/header=1/skip_rows.csv, column "skip_rows"', None),
    ],
)
def test_only_options_are_respelt(message, expected):
    options = "header", "missing", "thousands", "skip_rows"
    assert with_flags(message, options) == (expected or message)
