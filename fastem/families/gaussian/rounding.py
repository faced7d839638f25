"""Telling when rounding has spoilt a pass's statistics, so that it must be repeated."""

from collections.abc import Iterator

import numpy as np

from fastem._kernels.gaussian.linalg import elimination_scratch, for_matrices
from fastem._kernels.gaussian.moments import check_cancellation
from fastem._kernels.gaussian.single import check_statistics
from fastem._kernels.runtime.threads import Launch
from fastem._types import Array
from fastem.families.gaussian.values import GaussianMoments

_CANCELLATION = {4: 1e3, 8: 1e5}  # the most that a squared shift may exceed the variance by


def _scratch(n_workers: int, d: int) -> tuple[Array, Array]:
    return np.empty((n_workers, 2, d, d)), elimination_scratch(n_workers, d)


def checks(
    stats: GaussianMoments, floors: Array, itemsize: int, spoilt: Array, live: Array, n_threads: int
) -> Iterator[Launch]:
    """Moments about a point far from the mean cancel. So do small variances and angles in floats
    of 4 bytes."""
    moments = stats.for_kernels
    arguments = moments, floors, _CANCELLATION[itemsize], spoilt
    yield Launch(check_cancellation, arguments, len(live), live=live)
    if itemsize == 4:
        checked = moments.covariances, floors, spoilt
        yield for_matrices(check_statistics, checked, _scratch, checked[0], live, n_threads)
