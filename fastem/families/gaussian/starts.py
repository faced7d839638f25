"""Starts that use the distances between rows: k-means++ and k-means, in standardised units."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Stats
from fastem._engine.rows import Rows
from fastem._engine.trial import Trial
from fastem._kernels.gaussian.seeding import spread_seeds
from fastem._sources.batch import Batch
from fastem._types import Array
from fastem.families.gaussian.values import GaussianMoments

_LLOYD_STEPS = 8


def seeded(
    group: Any, sample: Batch, rows: Rows, seeds: Array, kinds: Array, rng: np.random.Generator
) -> tuple[Array, GaussianMoments]:
    (numbers,), weights, k = sample.parts, sample.row_weights(), seeds.shape[1]
    if group.missing:
        numbers = np.where(np.isnan(numbers), group.columns.means, numbers)
    spread = (kinds == "kmeans") | (kinds == "k-means++")
    if k > 1 and spread.any():
        chosen, draws = seeds[spread].copy(), rng.random((spread.sum(), k, 2 + int(math.log(k))))
        shares = weights / weights.max()
        spread_seeds(numbers, group.columns.scales, shares, chosen, draws, rows.n_threads)
        seeds[spread] = chosen
    broad = group.around(numbers[seeds.ravel()], seeds.shape)
    means, scattered = broad.centre, kinds == "random"  # each coordinate from a row of its own
    picks = rng.integers(sample.size, size=means[scattered].shape)
    means[scattered] = numbers[picks, np.arange(group.d)]
    if k > 1 and (moved := kinds == "kmeans").any():
        means[moved] = _lloyd(group, rows.holding(sample._replace(labels=None)), means[moved])
    return seeds, broad


def _lloyd(group: Any, rows: Rows, means: Array) -> Array:
    """k-means is hard EM with the weights and covariances held."""
    group = replace(group, covariance_type="diag", prior=None)
    model, engine = Model((group,), means.shape[1]), Engine(rows)
    broad = Stats(
        np.ones(means.shape[:2]), (group.around(means.reshape(-1, group.d), means.shape[:2]),)
    )
    trial = Trial.of(model, model.maximise(broad), hard=True)
    means, settled = trial.params.parts[0].means, group.columns.scales / 50
    for _ in range(_LLOYD_STEPS):
        (evaluation,) = engine.evaluate([trial])
        moves = evaluation.stats.parts[0].mean - means
        means += moves
        if (np.abs(moves) <= settled).all():
            break
    return means
