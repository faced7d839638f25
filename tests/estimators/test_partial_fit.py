import pickle

import numpy as np
import pytest

import fastem
from fastem import CategoricalMixture, GaussianMixture, Mixture, MultinomialMixture

RNG, N = np.random.default_rng(0), 200_000
LABELS = RNG.integers(3, size=N)
X = RNG.normal(size=(N, 2)) + np.array([[0, 0], [3, 0], [1, 4]])[LABELS]
ANSWERS = RNG.random((N, 8)) < RNG.uniform(0.1, 0.9, (3, 8))[LABELS]
COUNTS = RNG.multinomial(10, RNG.dirichlet(np.ones(6), 3)[LABELS])
MIXED = np.column_stack(
    [np.where(RNG.random(X.shape) < 0.1, np.nan, X), ANSWERS[:, 0], COUNTS[:, 0]]
)


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (GaussianMixture, X),
        (CategoricalMixture, ANSWERS),
        (MultinomialMixture, COUNTS),
        (
            lambda k, **rest: Mixture(k, gaussian=[0, 1], categorical=[2], poisson=[3], **rest),
            MIXED,
        ),
    ],
)
def test_one_pass_comes_close_to_the_batch_fit(make, rows):
    online = make(3, random_state=0)
    for chunk in np.split(rows, [20, *range(5000, N, 5000)]):
        online.partial_fit(chunk)
    assert online.n_samples_ == pytest.approx(N)
    assert make(3, random_state=0).fit(rows).score(rows) - online.score(rows) < 1e-3


def test_reads_an_iterator_that_reuses_its_buffer():
    def chunks():
        buffer = np.empty((1000, 2))
        for chunk in np.split(X[:60_000], 60):
            buffer[:] = chunk
            yield buffer

    model = GaussianMixture(1).partial_fit(chunks())
    assert model.means_[0] == pytest.approx(X[:60_000].mean(axis=0))
    assert model.covariances_[0] == pytest.approx(np.cov(X[:60_000].T, ddof=0))


def test_goes_on_from_a_saved_fit_and_from_a_pickle(tmp_path):
    GaussianMixture(1).fit(X[:100]).save(tmp_path / "model.npz")
    model = fastem.load(tmp_path / "model.npz").partial_fit(X[100:101])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[101:300])
    assert model.covariances_[0] == pytest.approx(np.cov(X[:300].T, ddof=0))


def test_levels_and_gaps_may_first_appear_late():
    model = CategoricalMixture().fit([["b"], ["d"]])
    model.partial_fit([["a"], ["c"], ["c"], ["d"]]).partial_fit([[None], [None]])
    assert model.categories_[0].tolist() == ["a", "b", "c", "d"]
    assert model.probabilities_[0][0] == pytest.approx(np.array([1, 1, 2, 2]) / 6)


def test_a_column_may_be_constant_at_first():
    rows = np.column_stack([X[:50_000, 0], np.arange(50_000) // 40_000 * 1e-4])
    model = GaussianMixture(1, covariance_type="diag")
    for chunk in np.split(rows, 5):
        model.partial_fit(chunk)
    assert model.covariances_[0] == pytest.approx(rows.var(axis=0), rel=1e-6, abs=0)


def test_a_bad_chunk_changes_nothing():
    model = GaussianMixture(3, random_state=0).partial_fit(X[:40_000])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"row 1, column 0.*inf"):
        model.partial_fit([[0, 0], [np.inf, 0]])
    assert pickle.dumps(model) == before


def test_only_some_chunks_have_weights():
    model = GaussianMixture(1).partial_fit([[0.0], [4.0]])
    model.partial_fit([[0.0], [4.0]], sample_weight=[5, 1])
    assert (model.means_.item(), model.covariances_.item()) == pytest.approx((1, 3))


@pytest.mark.parametrize("form", ["array", "file", "function"])
@pytest.mark.parametrize("n_earlier", [0, 300, 40_000])
def test_the_order_of_one_call_does_not_matter(form, n_earlier, tmp_path):
    ordered = X[n_earlier:][LABELS[n_earlier:].argsort()]
    np.save(tmp_path / "rows.npy", ordered)
    forms = {"file": tmp_path / "rows.npy", "function": lambda: np.array_split(ordered, 20)}
    models = [GaussianMixture(3, random_state=0) for _ in range(2)]
    for model, rest in zip(models, (forms.get(form, ordered), X[n_earlier:])):
        for rows in [X[:n_earlier], rest][not n_earlier :]:
            model.partial_fit(rows)
        assert model.weights_ == pytest.approx([1 / 3] * 3, abs=0.01)
    assert models[0].score(X) == pytest.approx(models[1].score(X), abs=1e-5)


@pytest.mark.parametrize("n_earlier", [300, 40_000])
def test_goes_on_from_edited_attributes(n_earlier):
    model = GaussianMixture(3, random_state=0).partial_fit(X[:n_earlier])
    model.means_ += 100
    assert model.partial_fit(X[:1000] + 100).means_.min() > 99


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_arguments_set_after_predicting_count(begin):
    rows = np.array([[0]] * 9 + [[1]])
    model = getattr(CategoricalMixture(), begin)(rows)
    model.predict(rows)
    model.set_params(alpha=50).partial_fit(rows)
    assert model.probabilities_[0][0] == pytest.approx([68 / 120, 52 / 120])


def test_a_pickle_holds_no_rows():
    for fitted in GaussianMixture(3).partial_fit(X[:2000]), fastem.GaussianStats().update(X[:2000]):
        saved = pickle.dumps(fitted)
        assert not [value for value in X[:2000, 0] if value.tobytes() in saved]


@pytest.mark.parametrize("low", [0, 1])
def test_labels_of_an_earlier_call_keep_their_components(low):
    rng = np.random.default_rng(0)
    high = rng.random(2000) < 0.3
    X = rng.normal(size=(2000, 2)) + 6 * high[:, None]
    model = fastem.GaussianMixture(2, random_state=0)
    model.partial_fit(X[:200], labels=high[:200] ^ low).partial_fit(X)
    assert model.means_[[low, 1 - low], 0] == pytest.approx([0, 6], abs=0.2)


def test_the_kind_of_weights_is_judged_by_rows_that_have_them_and_may_be_changed():
    X, weights = np.random.default_rng(0).normal(size=(2000, 2)), np.tile([50, 150], 1000)
    model = fastem.GaussianMixture().partial_fit(X[:100]).partial_fit(X, sample_weight=weights)
    assert model.weight_kind_ == "unknown"
    model = fastem.GaussianMixture(weight_kind="frequency").fit(X, sample_weight=weights)
    model.set_params(weight_kind="sampling").partial_fit(X, sample_weight=weights)
    assert model.n_samples_ == pytest.approx(4000)
