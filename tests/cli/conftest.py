import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fastem._cli import main


@pytest.fixture
def trips(tmp_path, monkeypatch):
    """Two plain groups in trips.csv, in the working folder."""
    monkeypatch.chdir(tmp_path)
    rng, group = np.random.default_rng(0), (np.arange(300) % 3 == 0).astype(int)
    frame = pd.DataFrame(
        {
            "id": [f"t{i}" for i in range(300)],
            "km": rng.normal(5 + 20 * group).round(3),
            "minutes": rng.normal(30 + 15 * group, 2).round(3),
            "city": np.where(rng.random(300) < 0.2 + 0.6 * group, "Oslo", "Bern"),
            "stops": rng.poisson(1 + 4 * group),
            "group": group,
        }
    )
    frame.to_csv("trips.csv", index=False)
    return frame


@pytest.fixture
def run(trips):
    def run(line, status=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def model(run):
    run("fit trips.csv --columns km,minutes -k 2 --seed 0 -o model.npz")
    return "model.npz"
