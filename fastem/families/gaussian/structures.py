"""Constraints on the covariances, as in Celeux and Govaert (1995) and mclust.

A covariance is volume x orientation x shape x orientation', with a diagonal shape of determinant 1.
Each of the three is Equal across components, Variable, or the Identity.
"""

from typing import NamedTuple

import numpy as np

from fastem._kernels.gaussian.linalg import jacobi_sweep
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._trees import average
from fastem._types import Array

_ROUNDS = 30  # of coordinate ascent; the next M step carries on from where this one stops
_SETTLED = 1e-10


class Structure(NamedTuple):
    volume: str
    shape: str
    orientation: str

    @property
    def diagonal(self) -> bool:
        return self.orientation == "I"

    @property
    def spherical(self) -> bool:
        return self.shape == "I"

    @property
    def common(self) -> bool:
        """Whether all components have the same covariance."""
        return "V" not in self

    @property
    def pooled(self) -> bool:
        """Whether there is one full matrix, which is then held and factorised only once."""
        return self.common and not self.diagonal

    @property
    def coupled(self) -> bool:
        return "E" in self

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        return sum(copies[c] * size for c, size in zip(self, (1, d - 1, d * (d - 1) // 2)))

    def fit(self, scatter: Array, counts: Array, previous: Array | None, least: float) -> Array:
        """The likeliest covariances, given each component's own. No eigenvalue under `least` is
        divided by. `previous` covariances give a common orientation its start."""
        if self.common:
            scatter, counts = average(scatter, counts), counts[:, :1] * 0 + 1
        if self.spherical:
            scatter = scatter.mean(axis=2, keepdims=True).repeat(scatter.shape[2], axis=2)
        if self.common or not self.coupled:
            return scatter
        if self.diagonal:
            return self._axis_lengths(scatter, counts, least)
        with one_blas_thread(scatter.shape[2]):
            if self.orientation == "V":
                variances, axes = np.linalg.eigh(scatter)
                lengths = self._axis_lengths(variances, counts, least)
            else:
                lengths, axes = self._common_axes(scatter, counts, previous, least)
            covariances = (axes * lengths[..., None, :]) @ axes.swapaxes(-1, -2)
        return (covariances + covariances.swapaxes(-1, -2)) / 2

    def _axis_lengths(self, variances: Array, counts: Array, least: float) -> Array:
        """Volume times shape, given the variances along each component's axes."""
        variances = np.maximum(variances, least)
        volume = _geometric_mean(variances) if self.volume == "V" else np.ones((1, 1, 1))
        for _ in range(_ROUNDS):
            shape, before = _share(variances / volume, counts, self.shape), volume
            shape = shape / _geometric_mean(shape)
            volume = _share((variances / shape).mean(axis=2, keepdims=True), counts, self.volume)
            if self[:2] != ("V", "E") or np.abs(volume / before - 1).max() < _SETTLED:
                break
        return np.broadcast_to(volume * shape, variances.shape)

    def _common_axes(
        self, scatter: Array, counts: Array, previous: Array | None, least: float
    ) -> tuple[Array, Array]:
        # Matrices with common axes share them with any blend; an uneven one avoids ties.
        blend = counts * np.linspace(1, 2, counts.shape[1])
        axes = np.linalg.eigh(average(scatter if previous is None else previous, blend))[1].copy()
        turned = np.array(axes.swapaxes(-1, -2) @ scatter @ axes, order="C")
        lengths = self._axis_lengths(turned.diagonal(0, 2, 3), counts, least)
        for _ in range(_ROUNDS):
            jacobi_sweep(turned, np.array(counts[..., None] / lengths, order="C"), axes[:, 0])
            lengths, before = self._axis_lengths(turned.diagonal(0, 2, 3), counts, least), lengths
            if np.abs(average(np.log(before / lengths).sum(axis=2), counts)).max() < _SETTLED:
                break
        return lengths, axes


def _share(values: Array, counts: Array, letter: str) -> Array:
    return average(values, counts) if letter == "E" else values


def _geometric_mean(values: Array) -> Array:
    return np.exp(np.log(values).mean(axis=2, keepdims=True))


_MCLUST = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"
_USUAL = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
STRUCTURES = {name: Structure(*_USUAL.get(name, name)) for name in [*_USUAL, *_MCLUST.split()]}
