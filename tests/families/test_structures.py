"""mclust's 14 covariance models, each a constraint on volume, shape and orientation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem import GaussianMixture
from tests.support import problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
MODELS = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV")
MODELS += ("EVV", "VVV")


def letters_of(covariances):
    """The most constrained name that describes these matrices."""
    lengths, axes = np.linalg.eigh(covariances)
    volumes = np.exp(np.log(lengths).mean(axis=1, keepdims=True))
    shapes, eye = lengths / volumes, np.eye(lengths.shape[1])

    def same(a, b):
        return np.allclose(a, b, rtol=1e-7, atol=1e-9)

    turned = axes[0].T @ covariances @ axes[0]
    return (
        ("E" if same(volumes, volumes[0]) else "V")
        + ("I" if same(shapes, 1) else "E" if same(shapes, shapes[0]) else "V")
        + ("I" if same(covariances, covariances * eye) else "VE"[same(turned, turned * eye)])
    )


def clusters(missing):
    X = problem("full", n=400, missing=missing).X
    X[:150] = X[:150] * [3, 1, 0.5] + 4
    return X


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
@pytest.mark.parametrize("options", [{}, {"missing": 0.1}, {"prior": "default"}], ids=str)
def test_the_constraint_holds_and_the_objective_never_falls(name, algorithm, options):
    model = GaussianMixture(
        3,
        covariance_type=name,
        algorithm=algorithm,
        prior=options.get("prior"),
        n_init=1,
        max_iter=25,
        random_state=0,
    ).fit(clusters(options.get("missing", 0)))
    assert letters_of(model.covariances_) == name
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert_allclose(model.precisions_ @ model.covariances_, [np.eye(3)] * 3, atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_one_component_has_nothing_to_share(name):
    X = clusters(0)
    S = np.cov(X.T, ddof=0)
    expected = np.eye(3) * S.trace() / 3 if name[1] == "I" else S * np.eye(3) if "I" in name else S
    assert_allclose(GaussianMixture(covariance_type=name).fit(X).covariances_[0], expected, 1e-9)
