"""The work in a large default fit. A seed fixes it, so a regression shows on a noisy machine."""

from typing import Any
from unittest import mock

import numpy as np

SHAPES = {"diag 24": ("diag", 24, 128), "full 3": ("full", 3, 96), "full 12": ("full", 12, 32)}


def curved(rows: int, columns: int) -> np.ndarray:
    """A noisy folded sheet, which is as smooth as real data and has no true number of clusters."""
    rng = np.random.default_rng(0)
    phases = rng.uniform(-1, 1, (rows, 2)) @ rng.normal(0, 3, (2, columns))
    return rng.normal(np.sin(phases + rng.uniform(0, 7, columns)), 0.05)


class Work:
    params, rehearsed = (list(SHAPES),), (["full 12"],)
    param_names = ("shape",)
    timeout = 600

    def track_whole_passes(self, shape: str) -> float:
        """The densities that the fit evaluates, search and all, as a number of whole passes."""
        import fastem
        from fastem._kernels import driver

        (kind, columns, k), n_rows, pairs = SHAPES[shape], 100_000, [0]
        job_of, each = driver.job_of, driver.BlockSums.__iter__

        def listing(space: Any, size: int, constants: Any, *rest: Any, **options: Any) -> Any:
            pairs[0] += size * constants.size
            return job_of(space, size, constants, *rest, **options)

        def summing(sums: Any) -> Any:
            pairs[0] += sums.n_pairs
            return each(sums)

        with (
            mock.patch("fastem._engine.shortlists.job_of", listing),
            mock.patch.object(driver.BlockSums, "__iter__", summing),
        ):
            model = fastem.GaussianMixture(k, covariance_type=kind, random_state=0)
            model.fit(curved(n_rows, columns))
        return pairs[0] / (n_rows * k)
