"""Goodness of fit and identifiability of a latent class model."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.prediction import Outputs, Predictor
from fastem._engine.rows import Rows
from fastem._sources.batch import Batch, in_multiples
from fastem._types import Array
from fastem.families.categorical.family import Categorical

MOST_PATTERNS = 1 << 21
"""Past this many distinct complete rows, G² is not worth its memory, and is NaN."""

_RANK_PARAMETERS = 1000


class _Patterns(NamedTuple):
    keys: Array
    weights: Array
    log_likelihood: float


def _distinct(keys: Array, weights: Array, log_likelihood: float) -> _Patterns | None:
    order = np.argsort(keys)
    keys = keys[order]
    firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])) if len(keys) else order
    if len(firsts) > MOST_PATTERNS:
        return None
    return _Patterns(keys[firsts], np.add.reduceat(weights[order], firsts), log_likelihood)


def _merge(a: _Patterns | None, b: _Patterns | None) -> _Patterns | None:
    if a is None or b is None:
        return None
    return _distinct(np.append(a.keys, b.keys), np.append(a.weights, b.weights), a[2] + b[2])


def _count(
    predictor: Predictor, n_threads: int, batches: Iterable[Batch], _: int
) -> _Patterns | None:
    family: Categorical = predictor.model.groups[0]  # type: ignore[assignment]
    found: _Patterns | None = _Patterns(np.empty(0, np.uint64), np.empty(0), 0.0)
    window = max(1024, 1 << 23 >> len(family.packing.sizes).bit_length())
    for batch in in_multiples(batches, window, window):
        if family.packing.missing.any():
            batch = batch.pick(
                np.flatnonzero(family.n_observed(batch.parts[0]) == len(family.names))
            )
        if batch.size:
            weights, scores = batch.row_weights(), predictor(batch, Outputs(), n_threads).scores
            found = _merge(
                found,
                _Patterns(family.packing.keys(batch.parts[0]), weights, (weights * scores).sum()),
            )
        if found is None:
            break
    return found


def g_squared(predictor: Predictor, rows: Rows) -> float:
    """2 sum n log(n / expected n), over the patterns of the complete rows."""
    found = rows.fold(partial(_count, predictor, rows.job_threads), _merge)
    if found is None or not len(found.keys):
        return math.nan
    saturated = (found.weights * (np.log(found.weights) - np.log(found.weights.sum()))).sum()
    return float(2 * (saturated - found.log_likelihood) * rows.count / rows.weight)


def degrees_of_freedom(n_levels: Array, count: float, n_parameters: int) -> int:
    """As in poLCA, the table has no more free cells than there are rows."""
    return min(math.prod(n_levels.tolist()) - 1, round(count)) - n_parameters


def identified(n_levels: Array, k: int) -> bool:
    """Whether, for almost all parameters, no others nearby give the same distribution."""
    levels = sorted((n for n in n_levels.tolist() if n > 1), reverse=True)
    n_parameters = k * sum(n - 1 for n in levels) + k - 1
    if k == 1:
        return True
    if len(levels) < 3 or n_parameters > math.prod(levels) - 1:
        return False
    thirds = [1, 1, 1]
    for n in levels:
        thirds[thirds.index(min(thirds))] *= n
    if sum(min(k, cells) for cells in thirds) >= 2 * k + 2:  # Allman, Matias and Rhodes (2009)
        return True
    return n_parameters > _RANK_PARAMETERS or _jacobian_rank(levels, k, n_parameters) > n_parameters


def _jacobian_rank(levels: list[int], k: int, n_parameters: int) -> int:
    """Of the map from unnormalised parameters to the table, at a random point, along random
    directions. The table's total counts for one more than the parameters."""
    rng, n = np.random.default_rng(0), n_parameters + 10
    probes = [rng.normal(size=(n, size)) for size in levels]
    factors = np.array([probe @ rng.normal(size=(probe.shape[1], k)) for probe in probes])
    others = factors.prod(axis=0) / factors
    jacobian = np.hstack(
        [(rest[:, :, None] * probe[:, None]).reshape(n, -1) for rest, probe in zip(others, probes)]
    )
    return int(
        np.linalg.matrix_rank(jacobian / np.abs(jacobian).max(axis=1, keepdims=True), rtol=1e-10)
    )
