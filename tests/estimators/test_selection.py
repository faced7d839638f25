import math
import warnings

import numpy as np
import pytest

import fastem
from fastem import CategoricalMixture, GaussianMixture
from fastem._fitting.optimisers import Optimiser

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 2)) @ [[1, 0.8], [0, 0.6]] + 6 * RNG.integers(3, size=(3000, 1)) * [
    1,
    -1,
]


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_finds_the_true_model_and_lists_the_best_first(criterion):
    kinds, template = ["full", "tied", "diag"], GaussianMixture(random_state=0)
    chosen = fastem.select(template, X, criterion, n_components=range(1, 6), covariance_type=kinds)
    assert (chosen.best_.n_components, chosen.best_.covariance_type) == (3, "tied")
    values = [row[criterion] for row in chosen.table_ if not row["collapsed"]]
    assert len(chosen.table_) == 15
    assert values == sorted(values)
    assert not hasattr(template, "weights_")


def test_the_table_agrees_with_the_winner():
    weights = RNG.integers(1, 4, len(X))
    chosen = fastem.select(GaussianMixture(random_state=0), X, "aic", weights, n_components=[2, 3])
    row, best = chosen.table_[0], chosen.best_
    for name in "aic", "bic", "icl":
        assert row[name] == pytest.approx(getattr(best, name)(X, sample_weight=weights))
    assert row["log_likelihood"] == pytest.approx(best.log_likelihood_)
    assert (row["n_parameters"], row["smallest_weight"]) == (17, best.weights_.min())
    posterior = best.predict_proba(X)
    entropy = np.average(-(posterior * np.log(posterior + 1e-300)).sum(axis=1), weights=weights)
    assert row["relative_entropy"] == pytest.approx(1 - entropy / math.log(3))


def test_candidates_share_their_reads():
    rows, sizes = np.tile(X, (30, 1)), range(1, 4)
    together = fastem.select(GaussianMixture(random_state=0), rows, n_components=sizes).best_
    apart = sum(GaussianMixture(k, random_state=0).fit(rows).n_passes_ for k in sizes)
    assert together.n_passes_ < apart


def test_failures_come_last_and_a_collapse_gets_no_credit_for_being_narrow():
    rows = np.vstack([X[:60] / 10, [[50, 50]] * 2])
    with pytest.warns(fastem.DegenerateFitWarning, match="component 1: it has collapsed"):
        chosen = fastem.select(GaussianMixture(random_state=0), rows, n_components=[1, 2, 100])
    assert [row["n_components"] for row in chosen.table_] == [2, 1, 100]
    outliers, plain, failed = chosen.table_
    assert outliers["collapsed"] and outliers["adjusted"] and not plain["adjusted"]
    assert outliers["bic"] == pytest.approx(chosen.best_.bic(rows))
    assert outliers["bic"] > -2 * outliers["log_likelihood"] + 11 * math.log(62) + 10
    assert "fewer rows than components" in failed["error"]
    assert math.isnan(failed["bic"])


def test_a_collapsed_candidate_wins_only_with_a_warning():
    with pytest.warns(fastem.DegenerateFitWarning) as caught:
        chosen = fastem.select(GaussianMixture(), [[0.0], [1.0], [5.0]], n_components=[3, 4])
    assert chosen.best_.n_components == 3
    assert "Every candidate" in str(caught[0].message)


def test_chooses_the_published_number_of_latent_classes(shared):
    template = CategoricalMixture(random_state=0)
    chosen = fastem.select(template, shared / "csv/carcinoma.csv", n_components=range(1, 5))
    assert chosen.table_[0]["bic"] == pytest.approx(697.1357, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"criterion": "best"}, "criterion"),
        ({"n_components": []}, "at least one value"),
        ({"covariance_type": ["full", "ful"]}, "ful"),
        ({"n_components": [5000]}, "No candidate could be fitted|fewer rows"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastem.select(GaussianMixture(), X, **arguments)


def test_a_choice_at_the_edge_is_reported():
    for tried, edge in ([1, 2], "largest"), ([4, 5], "smallest"):
        with pytest.warns(UserWarning, match=f"n_components.*{edge}"):
            fastem.select(GaussianMixture(random_state=0), X, n_components=tried)
    with warnings.catch_warnings(action="error"):
        fastem.select(GaussianMixture(random_state=0), X, n_components=[2, 3, 4])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_loser_goes_on_if_its_leader_collapses(monkeypatch):
    """The tied model leads by far, and is made to collapse once the loser has stopped."""
    rows = np.random.default_rng(0).normal(size=(20_000, 2)) @ [[1, 0.99], [0, 0.1]]
    model = GaussianMixture(n_init=1, random_state=0, tol=1e-9)
    choices = {"n_components": 5, "covariance_type": ["diag", "tied"]}
    alone = fastem.select(model, rows, "icl", **choices).table_
    best = next(row["log_likelihood"] for row in alone if row["covariance_type"] == "diag")
    advance, stopped = Optimiser.step, []

    def noting(run, evaluation):
        advance(run, evaluation)
        if run.done and run.model.groups[0].structure.diagonal:
            stopped.append(run.objective.max() * len(rows))

    def faulty(run):
        return run.model.groups[0].structure.pooled and bool(stopped)

    monkeypatch.setattr(Optimiser, "step", noting)
    monkeypatch.setattr(Optimiser, "faulty", property(faulty))
    table = fastem.select(model, rows, **choices).table_
    assert stopped[0] < best - 1
    loser = next(row for row in table if row["covariance_type"] == "diag")
    assert loser["log_likelihood"] == pytest.approx(best, abs=1e-3)
