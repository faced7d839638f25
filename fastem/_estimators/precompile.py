"""Compiling every kernel ahead of time."""

import itertools
import warnings
from typing import Any

import numpy as np

from fastem._engine.expectation import FLOAT32_ROWS
from fastem._estimators.mixtures import (
    CategoricalMixture,
    GaussianMixture,
    Mixture,
    MultinomialMixture,
)
from fastem._fitting.tuning import GROWN_FROM
from fastem._kernels import text
from fastem._kernels.callbacks import python_steps
from fastem._kernels.gaussian.linalg import precision_factors
from fastem._kernels.tables import WIDEST_BAND
from fastem._kernels.target import lanes_of
from fastem._kernels.tile import Workspace
from fastem.families import Poisson


def _exercise(model: Any, rows: Any) -> None:
    model.set_params(n_init=2, max_iter=3, random_state=0).fit(rows)
    model.predict(rows)
    model.impute(rows[:300])
    model.sample(1)


def _grow(model: Any, rows: Any) -> None:
    """Many components take the steps for shortlists."""
    model.set_params(n_components=GROWN_FROM, max_iter=6, tol=0, random_state=0).fit(rows)


def precompile() -> None:
    """Fill the disk cache with every kernel, for this processor. It takes about a minute.

    Kernels vary with the dtype, with the number of columns up to five, and with the number of
    classes up to a few registers of them, so a small fit of each kind is enough.
    """
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):
        for d, dtype, kind in itertools.product(
            range(1, 6), (np.float64, np.float32), ("full", "tied", "diag")
        ):
            rows = rng.normal(size=(FLOAT32_ROWS, d)).astype(dtype)
            _exercise(GaussianMixture(2, covariance_type=kind), rows)
            rows[0, 0] = np.nan
            _exercise(GaussianMixture(2, covariance_type=kind), rows)
        rows[:, -1] = 0  # so that a floor binds
        _exercise(GaussianMixture(2, covariance_type="VVE"), rows)
        precision_factors(np.eye(1))
        for dtype in np.float64, np.float32:  # wide enough to be screened
            _exercise(GaussianMixture(8), rng.normal(size=(FLOAT32_ROWS, 32)).astype(dtype))
        for d, offset in itertools.product((2, 16), (0, 1e9)):  # the offset forbids float32
            rows = rng.normal(size=(32, d))[rng.integers(32, size=1 << 17)] * 30 + offset
            _grow(GaussianMixture(covariance_type="diag"), rng.normal(rows))
        for estimator in MultinomialMixture, CategoricalMixture:
            _grow(estimator(), rng.integers(3, size=(4096, 12)))
        counts = rng.integers(3, size=(FLOAT32_ROWS, 12))
        for registers in range(1, WIDEST_BAND + 1):
            _exercise(MultinomialMixture(registers * lanes_of(np.float64)), counts)
            _exercise(CategoricalMixture(registers * lanes_of(np.float64)), counts)
        kinds: dict[str, Any] = {"gaussian": [0], "categorical": [1], "poisson": [2]}
        for absent in ("", *kinds):
            _exercise(Mixture(2, **{k: v for k, v in kinds.items() if k != absent}), counts)
        for n in 3, 7:  # numbers of groups that no model above has
            groups = [(str(c), Poisson(), [c]) for c in range(n)]
            _exercise(Mixture(2, families=groups), counts)
        space = Workspace.holding(1, np.dtype(np.float64), 1)
        python_steps(
            lambda *_: counts, lambda *_: counts, 1, 1, space, 0
        )  # binding them compiles them
        for n_levels in 1 << 7, 1 << 15:  # each takes wider codes
            _exercise(CategoricalMixture(), np.arange(2 * n_levels)[:, None] // 2)
        for n_words, index in itertools.product(text.WORD_COUNTS, (np.int32, np.int64)):
            text.factorise(np.zeros(1, np.uint8), np.arange(2).astype(index), 8 * n_words)
        text.plainly_quoted(memoryview(bytes(8)), ord(","), ord('"'))
