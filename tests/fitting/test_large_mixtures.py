"""Many components: growth finds them, and shortlists change a fit's cost but not its meaning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from benchmarks.quality.scoring import recovered
from fastem import CategoricalMixture, GaussianMixture, Mixture, MultinomialMixture, select
from fastem._fitting import checkpoint, tuning
from fastem._fitting.growth import Growth
from fastem._fitting.shortlisting import Shortlisted
from tests.support import bits, scattered_clusters

pytestmark = pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
K = 32


def spiral(d, n=12_000):
    """A smooth density, along which components creep for many steps."""
    rng = np.random.default_rng(0)
    turn = rng.uniform(5, 25, n)
    plane = np.column_stack([turn * np.cos(turn), turn * np.sin(turn)])
    return rng.normal(plane @ np.linalg.qr(rng.normal(size=(d, 2))).Q.T, 0.7)


def topics(n=6000):
    rng = np.random.default_rng(0)
    groups = rng.integers(K, size=n)
    return rng.multinomial(40, rng.dirichlet(np.full(60, 0.3), K)[groups]), groups


SHAPES = {"tiles": ("full", 2), "rows": ("full", 7), "along rows": ("diag", 17)}


@pytest.fixture(params=SHAPES)
def creeping(request):
    kind, d = SHAPES[request.param]
    return GaussianMixture(K, covariance_type=kind, random_state=0), spiral(d)


def test_a_converged_fit_is_a_maximum_of_the_exact_likelihood(creeping, anchors):
    model, X = creeping
    assert model.fit(X).converged_
    assert anchors[-1] is None
    assert anchors.count(None) < len(anchors) / 10
    assert any(anchor.rounded for anchor in anchors if anchor)
    score = model.score(X)
    assert_allclose([model.lower_bound_, model.lower_bounds_[-1]], score, rtol=1e-12)
    assert_allclose(model.log_likelihood_, score * len(X), rtol=1e-12)
    assert len(model.lower_bounds_) == model.n_iter_
    assert (np.diff(model.lower_bounds_) >= 0).all()
    anchors.clear()
    with pytest.warns(ConvergenceWarning):
        model.set_params(algorithm="em", warm_start=True, tol=0, max_iter=30).fit(X)
    assert not anchors
    assert 0 <= model.score(X) - score < 1e-6


def test_the_same_bits_from_any_source_and_thread_count(creeping, anchors, tmp_path):
    model, X = creeping
    expected = bits(model.fit(X))
    assert any(anchors)
    np.save(tmp_path / "rows.npy", X)
    assert (
        bits(model.set_params(n_threads=1, memory_limit="3MB").fit(tmp_path / "rows.npy"))
        == expected
    )
    model.set_params(n_threads=None, memory_limit=None)
    assert bits(model.fit(lambda: iter(np.array_split(X, 7)))) == expected


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_checkpoint_resumes_on_shortlists(anchors, tmp_path, monkeypatch, upgraded):
    X, model = spiral(7), GaussianMixture(K, random_state=0, checkpoint=tmp_path)
    whole, n_passes, step = clone(model).fit(X), len(anchors), Shortlisted.step
    renewed = next(i for i in range(9, n_passes) if anchors[i] is not anchors[i - 1])
    for stop in renewed, renewed + 2, n_passes - 1:
        anchors.clear()

        def interrupted(run, evaluation, stop=stop):
            if len(anchors) == stop:
                raise KeyboardInterrupt
            step(run, evaluation)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Shortlisted, "step", interrupted)
            model.fit(X)
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "CODE_IDENTITY", "later") if upgraded else None
            model.fit(X)
        if upgraded:
            assert model.converged_
            assert model.lower_bounds_[-1] == pytest.approx(model.score(X), rel=1e-12)
            assert model.score(X) > whole.lower_bounds_[stop // 2]
        else:
            assert (len(anchors), bits(model)) == (n_passes, bits(whole))


def test_a_fit_that_runs_out_of_steps_reports_its_exact_likelihood(anchors):
    X = spiral(7)
    with pytest.warns(ConvergenceWarning, match="in 4 iterations"):
        model = GaussianMixture(K, max_iter=4, random_state=0).fit(X)
    assert (model.n_iter_, anchors.count(None), anchors[-1]) == (4, 1, None)
    assert_allclose(model.log_likelihood_, model.score(X) * len(X), rtol=1e-12)


def test_rows_that_float32_would_blur_are_not_rounded(anchors):
    X, groups = scattered_clusters(8000, 3, K)
    near, far = (GaussianMixture(K, random_state=0) for _ in "ab")
    near.fit(X)
    anchors.clear()
    assert recovered(groups, far.fit(X + 1e9).predict(X + 1e9))
    assert any(anchors)
    assert not any(anchor.rounded for anchor in anchors if anchor)
    assert_allclose(far.lower_bound_, near.lower_bound_, atol=1e-6)


def test_components_that_all_overlap_take_whole_passes(anchors):
    X = np.random.default_rng(0).normal(size=(20_000, 10))
    model = GaussianMixture(K, covariance_type="spherical", tol=1e-4, random_state=0).fit(X)
    assert anchors == [None] * len(anchors)
    assert len(anchors) > model.n_iter_


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_growth_alone_finds_scattered_clusters(kind, monkeypatch):
    monkeypatch.setattr(Growth, "_seeded", lambda *_: None)
    X, groups = scattered_clusters(9000, 3, 40)
    assert recovered(
        groups, GaussianMixture(40, covariance_type=kind, random_state=0).fit_predict(X)
    )


@pytest.mark.parametrize("kind", ["tied", "VEV"])
def test_components_that_share_parameters_are_searched_for_without_growth(kind, monkeypatch):
    monkeypatch.delattr(Growth, "fit")
    X, groups = scattered_clusters(9000, 3, 40)
    model = GaussianMixture(40, covariance_type=kind, random_state=0)
    assert recovered(groups, model.fit_predict(X))


def test_growth_takes_missing_cells_and_weights():
    X, groups = scattered_clusters(60_000, 12, K)
    rng = np.random.default_rng(1)
    X[rng.random(X.shape) < 0.02] = np.nan
    kept = (groups > 1) | (rng.random(len(X)) < 0.02)  # two groups are few rows of great weight
    X, groups = X[kept], groups[kept]
    model = GaussianMixture(K, covariance_type="diag", random_state=0)
    assert recovered(groups, model.fit_predict(X, sample_weight=np.where(groups > 1, 1, 50)))


def test_growth_finds_a_cluster_that_its_samples_would_miss():
    X, groups = scattered_clusters(400_000, 2, K - 1)
    X[:30], groups[:30] = np.random.default_rng(1).normal(-160, 1, (30, 2)), K - 1
    assert recovered(groups, GaussianMixture(K, random_state=0).fit_predict(X))


@pytest.mark.parametrize("kind", [MultinomialMixture, CategoricalMixture])
def test_counts_grow_and_use_shortlists(kind, anchors):
    counts, groups = topics()
    X = counts if kind is MultinomialMixture else counts > 0
    model = kind(K, random_state=0).fit(X)
    assert recovered(groups, model.predict(X))
    assert any(anchors)
    assert model.converged_
    assert_allclose(model.log_likelihood_, model.score(X) * len(X), rtol=1e-12)


def test_candidates_of_a_selection_each_have_their_own_shortlists(anchors):
    X, _ = scattered_clusters(8000, 2, 33)
    chosen = select(GaussianMixture(random_state=0), X, n_components=[3, 32, 33, 34])
    assert chosen.best_.n_components == 33
    assert {anchor.params.weights.size for anchor in anchors if anchor} == {32, 33, 34}


def test_a_component_that_collapses_after_growth_is_put_elsewhere(monkeypatch):
    X, groups = scattered_clusters(8000, 2, K)
    fit = Growth.fit

    def with_one_stray(growth, *arguments):
        best = fit(growth, *arguments)
        best.params.parts[0].means[0, 0] = 1e3
        return best._replace(memory=None)

    monkeypatch.setattr(Growth, "fit", with_one_stray)
    model = GaussianMixture(K, random_state=0)
    assert recovered(groups, model.fit_predict(X))
    monkeypatch.setattr(tuning, "REPAIRS", 0)
    with pytest.warns(UserWarning):
        assert not recovered(groups, model.fit_predict(X))


@pytest.mark.parametrize("k", [12, 40])
def test_counts_in_the_thousands_use_every_component(k):
    rng = np.random.default_rng(0)
    groups = rng.integers(k, size=6000)
    counts = rng.poisson(rng.uniform(1000, 10_000, (k, 3))[groups])
    assert recovered(groups, Mixture(k, poisson=[0, 1, 2], random_state=0).fit_predict(counts))


@pytest.mark.parametrize("seed", range(2))
def test_rows_that_are_nearly_all_alike_leave_no_component_empty(seed):
    X, _ = scattered_clusters(20_000, 3, 40, seed)
    X[:19_800] = 0
    assert GaussianMixture(40, random_state=seed).fit(X).weights_.min() * len(X) > 0.5


def test_counts_whose_lists_would_be_long_take_whole_passes(anchors):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(3, rng.dirichlet(np.full(30, 5.0), 12)[rng.integers(12, size=4000)])
    model = MultinomialMixture(K, tol=1e-5, n_init=1, random_state=0).fit(counts)
    assert model.converged_
    assert anchors == [None] * len(anchors)
    assert model.n_iter_ > 2 * tuning.LEG  # so the question was put again
