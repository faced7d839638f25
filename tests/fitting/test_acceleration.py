import numpy as np
import pytest

from fastem import CategoricalMixture, GaussianMixture, MultinomialMixture

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=4000)
NUMBERS = RNG.normal(size=(4000, 2)) + np.array([[0, 0], [2, 0], [1, 2]])[LABELS]
ANSWERS = RNG.random((4000, 7)) < RNG.uniform(0.2, 0.8, (3, 7))[LABELS]
COUNTS = RNG.multinomial(12, RNG.dirichlet(np.full(6, 6), 3)[LABELS])
CASES = {
    **{
        kind: (GaussianMixture, {"covariance_type": kind}, NUMBERS)
        for kind in ("full", "tied", "diag", "VEV")
    },
    "missing": (GaussianMixture, {}, np.where(RNG.random((4000, 2)) < 0.15, np.nan, NUMBERS)),
    "prior": (GaussianMixture, {"prior": "default"}, NUMBERS),
    "categorical": (CategoricalMixture, {}, ANSWERS),
    "multinomial": (MultinomialMixture, {}, COUNTS),
}


def fitted(case, **settings):
    kind, arguments, rows = CASES[case]
    return kind(3, n_init=1, random_state=0, **arguments, **settings).fit(rows)


@pytest.mark.parametrize("case", CASES)
def test_climbs_steadily_to_a_fixed_point_of_plain_em(case):
    model = fitted(case)
    assert model.converged_
    assert model.n_iter_ > 3
    assert np.diff(model.lower_bounds_).min() > -1e-13
    reached = model.lower_bound_
    model.set_params(algorithm="em", warm_start=True, tol=1e-13, max_iter=20_000).fit(
        CASES[case][2]
    )
    assert -1e-13 < model.lower_bound_ - reached < 1e-6


def test_takes_far_fewer_passes_than_plain_em():
    def passes_to_come_close(model):
        trace = np.array(model.lower_bounds_)
        return np.argmax(trace > trace[-1] - 1e-5) + 1 + model.n_passes_ - len(trace)

    plain = [
        passes_to_come_close(fitted(case, algorithm="em", tol=1e-10, max_iter=5000))
        for case in CASES
    ]
    quick = [passes_to_come_close(fitted(case)) for case in CASES]
    assert np.exp(np.log(np.divide(plain, quick)).mean()) > 2.5


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("tol", [1e-4, 1e-6, 1e-9])
def test_tol_bounds_the_remaining_gain(tol, dtype):
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(40_000, 2)) + 1.5 * (rng.random((40_000, 1)) < 0.3)).astype(dtype)
    loose = GaussianMixture(2, n_init=1, tol=tol, random_state=0).fit(X)
    exact = X.astype(np.float64)
    tight = GaussianMixture(2, n_init=1, tol=1e-13, random_state=0).fit(exact)
    assert tight.score(exact) - loose.score(exact) < tol
