"""Attributes are the truth, however they are changed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import problem


@pytest.fixture
def used():
    """A model that has already cached what it needs, and its rows."""
    case = problem("full")
    model = case.stepped(2, tol=1e9).fit(case.X)
    model.predict(case.X), model.sample()
    return model, case.X


def test_scores_follow_an_edit_in_place(used):
    model, X = used
    before, centre = model.score_samples(X), X.mean(axis=0)
    model.means_[:] = centre + (model.means_ - centre) / 2
    model.precisions_cholesky_[:] *= 2
    assert_allclose(model.score_samples(centre + (X - centre) / 2), before + 3 * np.log(2))


def test_samples_follow_covariances_edited_between_predictions(used):
    model, X = used
    before, labels = model.sample(50, random_state=0)
    model.covariances_[:] *= 4
    model.predict(X)
    means = model.means_[labels]
    assert_allclose(model.sample(50, random_state=0)[0] - means, 2 * (before - means))


def test_any_square_root_of_the_precision_will_do(used):
    model, X = used
    before = model.score_samples(X)
    model.precisions_cholesky_ = np.linalg.cholesky(4 * model.precisions_)
    model.means_ = model.means_ / 2
    assert_allclose(model.score_samples(X / 2), before + 3 * np.log(2))
