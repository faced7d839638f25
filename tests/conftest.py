import itertools
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "fastem",
    max_examples=int(os.environ.get("FASTEM_EXAMPLES", 15)),
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking takes thousands of fits
    deadline=None,  # an example may have to compile a kernel
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fastem")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"{SHARED} is missing")
        pytest.skip("needs ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def answers(shared):
    return json.loads((shared / "answers.json").read_text())


@pytest.fixture
def after_passes(monkeypatch):
    """`after_passes(n, action)` calls `action` once, as the nth pass from now over rows ends."""
    from fastem._kernels.merging import SumTree

    total = SumTree.total

    def arrange(n, action):
        passes = itertools.count(1)

        def watched(tree):
            if next(passes) == n:
                action()
            return total(tree)

        monkeypatch.setattr(SumTree, "total", watched)
        return passes

    return arrange


@pytest.fixture
def anchors(monkeypatch):
    """Those of every pass that a fit's last climb makes from now on: None for a whole pass. Small
    problems are allowed shortlists too."""
    from fastem._fitting import tuning
    from fastem._fitting.shortlisting import Shortlisted

    seen, step = [], Shortlisted.step

    def watched(run, evaluation):
        seen.extend([run.trial.anchor] * run._checked)
        step(run, evaluation)

    monkeypatch.setattr(Shortlisted, "step", watched)
    monkeypatch.setattr(tuning, "SHORTLISTED_PASS", 0)
    monkeypatch.setattr(tuning, "COPYING", 0)
    return seen
