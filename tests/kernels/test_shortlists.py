"""A pass over shortlists is the twin's E step with the other pairs left out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem._engine.expectation import evaluate
from fastem._engine.shortlists import Anchor, shortlisted
from fastem._kernels.tile_lists import TILE_ROWS
from fastem.reference.em import e_step, m_step
from tests.support import FAMILIES, assert_close, prepared, problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def check(case, bits, gathered=True, rounded=False, weights=None, labels=None, tolerance=1e-10):
    model, params, data = prepared(case, weights, labels)
    rows = shortlisted(data.rows, model, Anchor(params, bits, rounded), gathered)
    found = evaluate(rows, model, params)
    assert (rows.listing.gathered, found.float32) == (gathered, rounded)
    scores, posterior = e_step(case.X, case.twin, labels, bits=bits)
    weights = np.ones(len(scores)) if weights is None else weights
    assert_allclose(found.log_likelihood, np.average(scores, weights=weights), rtol=tolerance)
    fitted = model.maximise(found.statistics())
    attributes = {"weights_": fitted.weights[0]}
    for group, part in zip(model.groups, fitted.parts):
        attributes |= {f"{key}_": value for key, value in group.published(part).items()}
    twin = m_step(case.X, case.twin, weights[:, None] * posterior)
    assert_close(type("Fitted", (), attributes), twin, tolerance)
    return (posterior == 0).mean()


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_leaves_out_the_same_pairs_as_its_twin(family, missing):
    case, rng = problem(family, 2501, d=5, k=6, missing=missing), np.random.default_rng(0)
    labels = np.where(rng.random(2501) < 0.1, rng.integers(6, size=2501), -1)
    assert check(case, 2.0) > 0.2
    assert check(case, 2.0, weights=rng.integers(1, 4, 2501) * 1.0, labels=labels) > 0.2


@pytest.mark.parametrize("rounded", [False, True], ids=["float64", "float32"])
def test_gathered_rows_of_any_length_on_every_target(rounded):
    for d in 5, 8, 15, 16, 17, 39:
        check(
            problem("diag", 1301, d, k=5),
            50.0,
            rounded=rounded,
            tolerance=1e-5 if rounded else 1e-10,
        )


def test_gathered_counts_on_every_target():
    assert check(problem("mixed", 1301, d=5, k=5), 2.0) > 0.2


@pytest.mark.parametrize("rounded", [False, True], ids=["float64", "float32"])
def test_wide_lists_for_tiles_leave_out_nothing_on_every_target(rounded):
    case, weights = problem("diag", 3001, d=3, k=7), 1.0 + np.arange(3001) % 3
    labels = np.where(np.arange(3001) % 9, -1, np.arange(3001) % 7)
    check(case, 80.0, False, rounded, weights, labels, 1e-5 if rounded else 1e-10)


def test_a_tile_lists_what_any_of_its_rows_needs_and_no_more():
    case = problem("full", 20_001, d=2, k=40)
    model, params, data = prepared(case)
    rows = shortlisted(data.rows, model, Anchor(params, 1.0, False))
    X, (components, starts) = rows.held.parts
    assert sorted(map(tuple, X)) == sorted(map(tuple, case.X))
    needed = np.logical_or.reduceat(
        e_step(X, case.twin, bits=1.0)[1] > 0, range(0, len(X), TILE_ROWS)
    )
    assert components.tolist() == needed.nonzero()[1].tolist()
    assert np.diff(starts).tolist() == needed.sum(axis=1).tolist()
    assert needed.mean() < 0.5
    bounds = (e_step(X, case.twin, bits=bits)[0].mean() for bits in (1.0, np.inf))
    assert next(bounds) < evaluate(rows, model, params).log_likelihood[0] < next(bounds)


def test_lists_may_be_longer_than_the_room_that_is_first_set_aside():
    assert check(problem("spherical", 3000, d=2, k=200), 30.0) < 0.1


@pytest.mark.parametrize("gathered", [True, False])
def test_a_row_far_from_every_component_keeps_its_likeliest(gathered):
    case = problem("diag", 2000, d=2, k=4)
    case.X[7] = 1e10
    model, params, data = prepared(case)
    rows = shortlisted(data.rows, model, Anchor(params, 5.0, True), gathered)
    expected = e_step(case.X, case.twin)[0].mean()
    assert_allclose(evaluate(rows, model, params).log_likelihood, expected, rtol=1e-6)
