"""Telling when rounding has spoilt a pass's statistics, so that it must be repeated."""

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


class Check:
    """Each call says whether `stats`, summed in floats of `itemsize` bytes, are sound.

    Moments about a point far from the mean cancel. So do small variances and angles in float32.
    """

    def __init__(
        self, stats: GaussianMoments, floors: Array, itemsize: int, live: Array, n_threads: int
    ) -> None:
        moments, self._spoilt = stats.for_kernels, np.zeros(1, bool)
        arguments = moments, floors, _CANCELLATION[itemsize], self._spoilt
        self._stages = [Launch(check_cancellation, arguments, len(live), live=live)]
        if itemsize == 4:
            checked, tasks = (moments.covariances, floors, self._spoilt), (live, n_threads)
            self._stages.append(
                for_matrices(check_statistics, checked, _scratch, moments.covariances, *tasks)
            )

    def __call__(self) -> bool:
        self._spoilt[0] = False
        for stage in self._stages:
            stage()
        return not self._spoilt[0]
