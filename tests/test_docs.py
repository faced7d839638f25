"""Every example in the README, the manual and the docstrings runs."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import numpy
import pandas
import pytest
from click.testing import CliRunner

import fastem
from fastem._cli import main
from fastem._estimators import mixtures, streaming

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def desk(shared, tmp_path, monkeypatch):
    """A folder with the files that the examples name, and the names that they assume."""
    monkeypatch.chdir(tmp_path)
    for name in "faithful", "galton", "penguins":
        shutil.copy(shared / "csv" / f"{name}.csv", tmp_path)
    rng = numpy.random.default_rng(0)
    km = rng.normal(rng.choice([3, 10, 25], 2000))
    trips = pandas.DataFrame({"id": range(2000), "km": km, "minutes": rng.normal(2 * km, 2)})
    trips.to_csv("trips.csv", index=False)
    Path("trips").mkdir()
    trips[:900].to_parquet("trips/a.parquet", index=False)
    trips[900:].to_parquet("trips/b.parquet", index=False)
    model = fastem.GaussianMixture(2, random_state=0).fit("faithful.csv")
    patients = pandas.DataFrame(rng.poisson(rng.gamma(2, 2, (300, 2))), columns=["gp", "clinic"])
    patients = patients.assign(prescribed=9, taken=rng.binomial(9, rng.choice([0.3, 0.9], 300)))
    patients = patients.assign(height=km[:300], weight=trips["minutes"], sex=rng.random(300) < 0.5)
    return {
        "patients": patients,
        "fastem": fastem,
        "numpy": numpy,
        "pandas": pandas,
        "model": model,
    }


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, desk):
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), desk)
        for line in re.findall(r"^fastem (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(line, comments=True))
            assert result.exit_code == 0, f"fastem {line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("module", [mixtures, streaming])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
