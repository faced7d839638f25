"""Spikes: components that owe their likelihood to being narrower than the data can show.

Tied or rounded values let such a component win any amount. So fits are compared with each spike
made as wide as the other components, in just those directions in which it is too narrow. If all
are that narrow, they may be true groups, so they get the width of one recorded value or, if it is
less, the data's.
"""

from typing import NamedTuple

import numpy as np

from fastem._kernels.runtime.blas import one_blas_thread
from fastem._trees import average, ratio, where
from fastem._types import Array
from fastem.families.gaussian.floors import LEAST_EIGENVALUE
from fastem.families.gaussian.values import (
    GaussianParams,
    diagonals,
    factorise,
    log_determinants,
    mismatch,
)

_NARROW = 300  # how many times less variance than the typical component, in an average direction
_SINGULAR = 2 * LEAST_EIGENVALUE  # of a component's variances: safely above the floor
_NO_GROWTH = 1e-6  # in the log determinant
_NAMED = 0.1  # of the largest column's part in the narrow directions, for another to be named


def collapsed(params: GaussianParams, sizes: Array) -> Array:
    """The components that are on a handful of rows, and floored or far narrower than the rest."""
    d = params.means.shape[2]
    needed = 2 if params.covariances.ndim == 3 else d + 1  # rows, for any covariance at all
    few = sizes < 2 * needed + 6
    if not few.any():
        return few
    narrow = mismatch(params.factors, average(params.covariances, sizes)) > _NARROW * d
    return few & (params.floored | narrow)


class Limits(NamedTuple):
    """Variances for each column."""

    spike: Array  # the greatest that is too small
    point: Array  # that gives a recorded value the density of 1 / resolution, and so no credit


def widened(
    params: GaussianParams, weights: Array, limits: Limits, fallen: Array
) -> tuple[GaussianParams, Array]:
    """The parameters without spikes, and flags for the (models, components, columns) that had one.

    The shapes of `fallen` components mean nothing, so they get the typical one.
    """
    means, covariances, factors, floored = params
    full = covariances.ndim == 4
    least = np.maximum(limits.spike, _SINGULAR * full * diagonals(covariances))
    loads = least * (np.einsum("mkij,mkij->mki", factors, factors) if full else factors**2)
    suspect = (loads.sum(axis=2) if full else loads.max(axis=2)) >= 1
    flags = np.zeros(means.shape, bool)
    if not (suspect.any() or fallen.any()):
        return params, flags
    suspect = suspect & ~fallen if fallen.any() else suspect
    shares, wide = weights / weights.sum(axis=1, keepdims=True), covariances.copy()
    offsets, standing = means - average(means, shares), shares * ~fallen
    if full:
        with one_blas_thread(means.shape[2]):
            for m, c in np.argwhere(suspect & np.isfinite(loads).all(axis=2)):
                model = covariances[m], least[m], shares[m], standing[m], offsets[m]
                extra, columns = _widening(c, factors[m, c], limits.point, *model)
                wide[m, c] += extra
                flags[m, c :: covariances.shape[1]] = columns
    else:
        flags, whole = loads >= 1, average(covariances + offsets**2, shares)
        alone = np.minimum(whole, limits.point)
        others = _among(~flags * standing[..., None], covariances, alone, axis=1)
        wide = np.where(flags, np.maximum(others, covariances), covariances)
    if fallen.any():
        wide = where(fallen, np.broadcast_to(average(wide, shares), wide.shape), wide)
    wider = wide, factorise(wide)
    sound = np.isfinite(wider[1].reshape(*wide.shape[:2], -1).sum(axis=2))  # unless scales are vast
    return GaussianParams(means, *where(sound, wider, (covariances, factors)), floored), flags


def grew(params: GaussianParams, wide: GaussianParams) -> Array:
    """The components that widening changed by more than rounding."""
    if wide is params:
        return np.zeros(params.floored.shape, bool)
    growth = log_determinants(wide.factors) - log_determinants(params.factors)
    return np.broadcast_to(np.abs(growth) > _NO_GROWTH, params.floored.shape)


def _among(shares: Array, variances: Array, otherwise: Array, axis: int) -> Array:
    """The mean of the `variances` that have any share."""
    total = shares.sum(axis, keepdims=True)
    mean = ratio((shares * variances).sum(axis, keepdims=True), total)
    return np.where(total > 0, mean, otherwise)


def _widening(
    c: int,
    factor: Array,
    point: Array,
    covariances: Array,
    least: Array,
    shares: Array,
    standing: Array,
    offsets: Array,
) -> tuple[Array | float, Array | bool]:
    """What to add to one model's matrix c, and the columns at fault."""
    unit = np.sqrt(least[c])[:, None]
    precisions, axes = np.linalg.eigh((unit * factor) @ (unit * factor).T)
    if not (axes := axes[:, precisions >= 1]).size:
        return 0.0, False
    parts, directions = np.square(axes).sum(axis=1), axes / unit
    within, between = directions.T @ covariances @ directions, offsets @ directions
    whole = (shares[:, None, None] * within).sum(axis=0) + (shares * between.T) @ between
    # Along these axes the data is uncorrelated, so any in which it has no spread stands apart.
    whole, turn = np.linalg.eigh(whole)
    axes, squares = axes @ turn, np.square(directions @ turn)
    # There every fit must get the same variance, whereas a floor follows the component's own.
    singular = _SINGULAR * shares @ (diagonals(covariances[None])[0] + offsets**2)
    alone = np.maximum(np.minimum(whole, point @ squares), singular @ squares)
    variances = np.einsum("ia,kij,ja->ka", turn, within, turn)
    wanted = _among((variances > least @ squares) * standing[:, None], variances, alone, axis=0)
    extra = unit * axes * np.sqrt(np.maximum(wanted - variances[c], 0))
    return extra @ extra.T, parts >= _NAMED * parts.max()
