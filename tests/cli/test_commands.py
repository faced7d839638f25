import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastem
from fastem._cli import main
from tests.support import ROOT, start_python


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def described(run, arguments):
    return {c["name"]: c for c in strict(run(f"describe {arguments} --json").stdout)["columns"]}


@pytest.mark.parametrize("command", main.commands)
def test_help(run, command):
    assert main.commands[command].get_short_help_str(80) in run(f"{command} -h").stdout


def test_predict(run, model, trips):
    assert not run(f"predict {model} trips.csv -o out.csv --keep id --proba").stdout
    out = pd.read_csv("out.csv")
    assert list(out) == ["id", "label", "score", "n_observed", "proba_0", "proba_1"]
    assert (out.id == trips.id).all() and (out.label == trips.group).all()


def test_ctrl_c_while_writing_leaves_nothing(run, model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastem._sources.output._conformed", interrupt)
    assert run(f"predict {model} trips.csv -o out.csv", 130).stderr.endswith("Interrupted.\n")
    assert sorted(path.name for path in Path().iterdir()) == [model, "trips.csv"]


def test_predict_can_pass_over_unknown_levels(run):
    run("fit trips.csv --family categorical --columns city -o m.npz")
    Path("new.csv").write_text("id,city\n1,Oslo\n2,Rome\n")
    assert "Rome" in run("predict m.npz new.csv -o out.csv", 1).stderr
    assert not Path("out.csv").exists()
    run("predict m.npz new.csv -o out.csv --handle-unknown missing")
    assert pd.read_csv("out.csv").n_observed.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "line"),
    [("m.csv", "predict m.csv trips.csv -o m.csv"), ("m.png", "show m.png --plot m.png")],
)
def test_the_model_is_an_input_too(run, model, name, line):
    before = Path(model).rename(name).read_bytes()
    assert "would replace the input" in run(line, 1).stderr
    assert Path(name).read_bytes() == before


def test_show(run, model):
    fitted = fastem.load(model)
    assert run(f"show {model}").stdout == fitted.summary() + "\n"
    fitted.lower_bound_ = -np.inf
    fitted.save(model)
    shown = strict(run(f"show {model} --json").stdout)
    assert shown["means_"] == fitted.means_.tolist() and shown["lower_bound_"] is None
    assert shown["bic"] == pytest.approx(fitted.bic("trips.csv"))
    assert "not a fastem model" in run("show trips.csv", 1).stderr


def test_show_draws(run, model):
    run(f"show {model} --plot a.png --columns km --trace b.svg")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG") and "<svg" in Path("b.svg").read_text()
    assert ".png, .svg or .pdf" in run(f"show {model} --plot a.doc", 1).stderr


def test_without_matplotlib_the_error_names_the_extra(model):
    program = """
        import sys
        from fastem._cli import main

        sys.modules["matplotlib"] = None
        main(["show", sys.argv[1], "--plot", "a.png"])
    """
    process = start_python(program, model, cwd=Path.cwd(), PYTHONPATH=ROOT)
    assert "fastem[plot]" in process.communicate(timeout=300)[1]
    assert process.returncode == 1


def test_describe_uses_the_observed_values_of_every_chunk(run, trips):
    trips.loc[::7, ["km", "city"]] = None
    trips.assign(same=0.1, none=None).to_csv("gaps.csv", index=False)
    columns = described(run, "gaps.csv --memory-limit 32KB --categorical group")
    km, city = columns["km"], columns["city"]
    assert (km["count"], km["missing"], city["count"], city["missing"]) == (257, 43, 257, 43)
    expected = trips.km.mean(), trips.km.sem(), trips.km.std(), trips.km.var(ddof=0)
    found = km["mean"], km["standard_error"], km["sd"], km["mle_variance"]
    assert found == pytest.approx(expected, rel=1e-12)
    p = (trips.city == "Oslo").sum() / 257
    assert city["probabilities"] == pytest.approx([1 - p, p])
    assert city["standard_error"] == pytest.approx([np.sqrt(p * (1 - p) / 257)] * 2)
    assert columns["group"]["counts"] == [200, 100]
    assert (columns["same"]["mean"], columns["same"]["sd"]) == (0.1, 0)
    assert columns["none"]["kind"] == "empty"
    text = run("describe gaps.csv").stdout
    assert "all different" in text and f"{p:.4f}" in text and "t17" not in text


def test_describe_weights(run):
    Path("a.csv").write_text("x,c,n\n0,a,3\n4,b,1\n,,2\n9,z,0\n")
    x, c = described(run, "a.csv --weights n").values()
    assert (x["mean"], x["mle_variance"], x["count"], x["missing"]) == (1, 3, 4, 2)
    assert (c["categories"], c["probabilities"]) == (["a", "b"], [0.75, 0.25])


def test_both_spellings_of_an_accent_are_one_level(run):
    Path("a.csv").write_text("drink\ncaf\u00e9\ncafe\u0301\ntea\n", encoding="utf-8")
    drink = described(run, "a.csv")["drink"]
    assert (drink["categories"], drink["counts"]) == (["caf\u00e9", "tea"], [2, 1])


def test_describe_one_value_late_numbers_and_identifiers(run):
    n = 70_000
    frame = pd.DataFrame({"id": [f"u{i}" for i in range(n)], "one": np.nan, "late": np.nan})
    frame.loc[0, "one"], frame.loc[n - 3 :, "late"] = 5, [1, 1, 4]
    frame.to_csv("a.csv", index=False)
    columns = described(run, "a.csv --memory-limit 8MB")
    assert (columns["id"]["kind"], columns["id"]["count"]) == ("identifier", n)
    assert (columns["one"]["mean"], columns["one"]["sd"]) == (5, None)
    assert (columns["late"]["mean"], columns["late"]["missing"]) == (2, n - 3)


@pytest.mark.parametrize("row", [2, 2500])
@pytest.mark.parametrize("word", ["oops", "inf"])
def test_describe_refuses_a_stray_word(run, row, word):
    cells = [word if i == row else str(i / 8) for i in range(1, 3000)]
    Path("a.csv").write_text("\n".join(["x", *cells]))
    assert f'a.csv, row {row:,}, column "x"' in run("describe a.csv", 1).stderr


def test_demo_recovers_the_truth(run):
    text = run("demo --rows 200000").stdout
    pairs = np.array([line.split()[-2:] for line in text.splitlines()[3:9]], float)
    np.testing.assert_allclose(pairs[:, 1], pairs[:, 0], rtol=0.05)
    assert "The fit took" in text and "compiling" in text


def test_compile(run, monkeypatch):
    calls = []
    monkeypatch.setattr(fastem, "precompile", lambda: calls.append(1), raising=False)
    run("compile")
    assert calls == [1]
