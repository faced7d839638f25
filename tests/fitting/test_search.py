"""The start search, through default fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import fastem
from benchmarks.quality import PROBLEMS, solved
from fastem import CategoricalMixture, GaussianMixture, MultinomialMixture
from fastem._fitting import beginning


def blobs(rng, n, d, k, spread):
    centres, labels = rng.normal(size=(k, d)) * spread, rng.integers(k, size=n)
    return centres[labels] + rng.normal(size=(n, d)), centres, labels


@pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
def test_reaches_all_but_one_of_the_best_known_optima(shared, answers):
    missed, records = [], answers["gaussian"] + answers["latent_class"]
    for record in records:
        rows = pd.read_csv(shared / record["file"])[record["columns"]]
        rows = rows.drop(index=[row - 1 for row in record["drop_rows_1based"]])
        if "model" in record:
            model = GaussianMixture(record["k"], covariance_type=record["model"], random_state=0)
            model.fit(rows.dropna() * record["multiply_by"])
        else:
            model = CategoricalMixture(record["k"], random_state=0)
            model.fit(rows.dropna() if record["complete_cases_only"] else rows)
        best = record.get("best_known_loglik", record["loglik"])
        if model.log_likelihood_ < best - 0.01 or model.degenerate_.any():
            missed.append((record["dataset"], record.get("model"), record["k"]))
    assert len(missed) <= 1, missed


@pytest.mark.parametrize(("n", "d", "k"), [(600, 2, 8), (20_000, 5, 20), (150_000, 3, 10)])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_does_as_well_as_starting_from_the_truth(n, d, k, kind):
    X, centres, _ = blobs(np.random.default_rng(n), n, d, k, spread=8)
    truth = GaussianMixture(k, covariance_type=kind, means_init=centres).fit(X)
    found = GaussianMixture(k, covariance_type=kind, random_state=0).fit(X)
    assert found.lower_bound_ > truth.lower_bound_ - 1e-4


def test_sorted_rows_fit_as_well_as_shuffled_ones():
    X, _, labels = blobs(np.random.default_rng(0), 200_000, 3, 6, spread=6)
    shuffled, ordered = (
        GaussianMixture(6, random_state=0).fit(rows) for rows in (X, X[labels.argsort()])
    )
    assert ordered.lower_bound_ == pytest.approx(shuffled.lower_bound_, abs=1e-5)


@pytest.mark.parametrize(
    ("n", "size", "distance"), [(50_000, 20, 60), (400_000, 25, 100), (400_000, 600, 30)]
)
@pytest.mark.parametrize("seed", range(2))
def test_finds_a_small_distant_cluster(n, size, distance, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) + 8 * rng.integers(2, size=(n, 1))
    X[-size:] = rng.normal(size=(size, 2)) + np.array([distance, -distance])
    model = GaussianMixture(3, random_state=seed).fit(X)
    assert np.flatnonzero(model.predict(X) == 2).tolist() == list(range(n - size, n))
    assert model.means_[2] == pytest.approx(X[-size:].mean(axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_prefers_a_healthy_fit_to_a_spike_on_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    X = np.vstack([rng.normal(size=(150, 2)), rng.normal(size=(150, 2)) + 4, np.full((3, 2), -2.5)])
    spike = GaussianMixture(
        3,
        means_init=[[0, 0], [4, 4], [-2.5, -2.5]],
        precisions_init=np.eye(2) * np.array([1, 1, 1e4])[:, None, None],
    )
    with pytest.warns(UserWarning, match="Degenerate component 2"):
        spike.fit(X)
    found = GaussianMixture(3, random_state=seed).fit(X)
    assert not found.degenerate_.any()
    assert found.lower_bound_ < spike.lower_bound_


def test_finds_topics_in_sparse_counts():
    rng = np.random.default_rng(0)
    topics, labels = rng.dirichlet(np.full(400, 0.1), 6), rng.integers(6, size=20_000)
    counts = sparse.csr_array(rng.multinomial(25, topics[labels]))
    assert (
        adjusted_rand_score(labels, MultinomialMixture(6, random_state=0).fit_predict(counts))
        > 0.99
    )


def test_few_passes_touch_all_of_many_separated_rows():
    X = blobs(np.random.default_rng(0), 1_000_000, 4, 5, spread=20)[0]
    model = GaussianMixture(5, random_state=0).fit(X)
    assert model.converged_
    assert model.n_passes_ <= 6


SMALLER = {"rare_clusters": {"n": 300_000}, "own_loop_over_bic": {"n": 100, "d": 5, "most": 20}}


@pytest.mark.parametrize("name", [name for name, problem in PROBLEMS.items() if not problem.real])
def test_finds_the_groups_that_anyone_can_see(name):
    assert solved(PROBLEMS[name], fastem, [0], **SMALLER.get(name, {})) == [True]


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", ["penguins_with_year", "classes_converge", "default_prior"])
def test_finds_the_groups_in_real_data(name):
    assert solved(PROBLEMS[name], fastem, [0]) == [True]


@pytest.mark.parametrize("seed", range(4))
def test_more_starts_never_give_less_than_the_default(seed):
    X, model = np.random.default_rng(seed).random((6000, 3)), GaussianMixture(7, random_state=seed)
    default = model.fit(X).lower_bound_
    assert model.set_params(n_init=2).fit(X).lower_bound_ >= default


def test_one_start_leaves_no_component_empty_among_many_clusters():
    X = blobs(np.random.default_rng(0), 20_000, 2, 100, spread=300)[0]
    assert GaussianMixture(100, n_init=1, random_state=0).fit(X).weights_.min() > 1e-3


def test_a_component_that_collapses_after_its_start_is_put_elsewhere(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.vstack([blobs(rng, 600, 2, 3, spread=10)[0], np.zeros((3, 2))])
    X[-3:] = X[0]
    starts = beginning.draw_starts

    def doomed(*arguments):
        params = starts(*arguments)
        (means, covariances, factors, _), unit = params.parts[0], np.eye(2)
        means[0, 0], covariances[0, 0], factors[0, 0] = X[0], 1e-6 * unit, 1e3 * unit
        covariances[0, 1], factors[0, 1] = 100 * unit, unit / 10
        return params

    monkeypatch.setattr(beginning, "draw_starts", doomed)
    with pytest.warns(fastem.DegenerateFitWarning, match="collapsed"):
        GaussianMixture(3, n_init=1, algorithm="em", random_state=0).fit(X)
    assert GaussianMixture(3, n_init=1, random_state=0).fit(X).weights_.min() > 0.25


def test_a_probability_stuck_near_0_does_not_pass_for_convergence():
    """The first class lacks a level that it could use, and regains it by 2% a step."""
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=(40_000, 1))
    answers = (rng.random((40_000, 5)) < 0.25 + 0.5 * groups).astype(int)
    answers[:, 0] = rng.random(40_000) < 0.004 + 0.5 * groups[:, 0]
    best = CategoricalMixture(2, random_state=0).fit(answers)
    stuck = [table.copy() for table in best.probabilities_]
    stuck[0][stuck[0][:, 1].argmin()] = 1, 1e-30
    model = CategoricalMixture(2, weights_init=best.weights_, probabilities_init=stuck).fit(answers)
    assert model.converged_ and model.lower_bound_ == pytest.approx(best.lower_bound_, abs=1e-6)
