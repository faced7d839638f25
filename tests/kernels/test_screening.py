"""Screening skips work on wide, separated data, and changes no bit."""

import numpy as np
import pytest

from fastem import GaussianMixture
from fastem._kernels.tile import Workspace
from tests.support import bits


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("d", "k", "spread"), [(32, 8, 3.0), (37, 11, 1.0), (45, 9, 0.3)])
def test_results_are_those_of_the_plain_kernel(d, k, spread, dtype, monkeypatch):
    rng = np.random.default_rng(d)
    means, labels = spread * rng.normal(size=(k, d)), rng.integers(k, size=17_003)
    X = (means[labels] + rng.normal(size=(len(labels), d)) * (1 + labels[:, None] / k)).astype(
        dtype
    )
    queries = X[:3001].copy()
    queries[::97, 5] = np.nan

    def results():
        model = GaussianMixture(k, algorithm="em", means_init=means, max_iter=2, tol=1e3).fit(X)
        return bits([model.covariances_, model.predict(queries), model.score_samples(queries)])

    screened, holding, asked = results(), Workspace.holding, []

    def plain(*arguments, **options):
        asked.append(options["may_screen"])
        return holding(*arguments, **options | {"may_screen": False})

    monkeypatch.setattr(Workspace, "holding", plain)
    assert results() == screened
    assert any(asked)
