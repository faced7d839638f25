"""Collecting a pass's statistics, and telling when rounding means that it must be repeated."""

import numpy as np

from fastem._families.gaussian.values import GaussianMoments
from fastem._kernels.gaussian.linalg import elimination_scratch, for_matrices
from fastem._kernels.gaussian.moments import Layout, collect
from fastem._kernels.gaussian.single import check_statistics
from fastem._kernels.runtime.threads import Launch
from fastem._types import Array

_CANCELLATION = {4: 1e3, 8: 1e5}  # the most that a squared shift may exceed the variance by


def _scratch(n_workers: int, d: int) -> tuple[Array, Array]:
    return np.empty((n_workers, 2, d, d)), elimination_scratch(n_workers, d)


class Collector:
    """Fills `stats` from a pass's sums, and says whether they are sound.

    Moments about a point far from the mean cancel. So do small variances and angles in float32.
    """

    def __init__(
        self, layout: Layout, means: Array, sums: Array, stats: GaussianMoments, floors: Array,
        live: Array, n_threads: int,
    ) -> None:  # fmt: skip
        itemsize, moments = layout.points.itemsize, stats.for_kernels
        self._spoilt = np.zeros(1, bool)
        arguments = layout, sums, means, moments, floors, _CANCELLATION[itemsize], self._spoilt
        self._stages = [Launch(collect, arguments, len(live), live=live)]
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
