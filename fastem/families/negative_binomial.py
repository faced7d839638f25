"""The negative binomial family.

It has no sufficient statistics, so each component gathers a histogram. A small count has a bin of
its own. A larger one is spread over the Chebyshev nodes of its octave, with the weights that
interpolate any smooth function of it, such as its log density. Cell b * d + j is column j's bin b.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
lazy from scipy.special import betaln, digamma, zeta
lazy from scipy.stats import nbinom

from fastem._sources import Chunk, Source
from fastem._sources.batch import Ragged
from fastem._trees import live_index, ratio
from fastem._types import Array
from fastem.families.tables.counts import CountFamily
from fastem.families.tables.family import TableMeans, TableParams

_EXACT_POWER, _LARGEST_POWER = 8, 32  # of two: counts with their own bins, and all counts
_NODES = 16  # in an octave; interpolation then errs by under 1e-12 of the log density's range
_LEAST_MEAN, _LEAST_DISPERSION = 1e-10, 1e-8  # which keep logs finite, and are Poisson in effect
_BACKGROUND = 0.02  # the share of all the rows in a start, which keeps it from being a point
_NEWTON_STEPS, _QUANTILES = 60, 4096

_N_EXACT = 2**_EXACT_POWER
_POINTS = np.polynomial.chebyshev.chebpts1(_NODES)
_LAGRANGE = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, _NODES - 1))
_OCTAVES = 2.0 ** np.arange(_EXACT_POWER, _LARGEST_POWER)
_BINS = np.append(np.arange(_N_EXACT), np.outer(_OCTAVES, (3 + _POINTS) / 2))
"""The count that each bin stands for."""


def _binned(counts: Array) -> Ragged:
    """From (rows, columns) counts, of which NaN gets no entry."""
    seen, d = ~np.isnan(counts), counts.shape[1]
    values, columns = counts[seen], seen.nonzero()[1]
    large = values >= _N_EXACT
    sizes = np.where(large, _NODES, 1)
    bins, weights = values.repeat(sizes), np.ones(sizes.sum())
    octaves = np.searchsorted(_OCTAVES, values[large], side="right") - 1
    within = 2 * values[large] / _OCTAVES[octaves] - 3
    spread = large.repeat(sizes)
    bins[spread] = (_N_EXACT + _NODES * octaves[:, None] + np.arange(_NODES)).ravel()
    terms = np.polynomial.chebyshev.chebvander(within, _NODES - 1)
    weights[spread] = np.einsum("ij,jk->ik", terms, _LAGRANGE).ravel()
    offsets = np.append(0, sizes.cumsum())[np.append(0, seen.sum(axis=1).cumsum())]
    return Ragged(offsets, bins * d + columns.repeat(sizes), weights, len(_BINS) * d)


def _dispersions(shares: Array, counts: Array, means: Array) -> Array:
    """For (..., bins) `shares` that sum to 1, by Newton's method on the log of 1 / dispersion."""
    excess = (shares * (counts - means[..., None]) ** 2).sum(axis=-1) - means
    dispersions = np.maximum(excess / means**2, _LEAST_DISPERSION)
    moving = dispersions > _LEAST_DISPERSION  # with no excess variance, Poisson is the maximum
    for _ in range(_NEWTON_STEPS):
        if not moving.any():
            break
        r, mean, own = 1 / dispersions[moving], means[moving], shares[moving]
        shifted = counts + r[:, None]
        slope = (own * (digamma(shifted) - digamma(r)[:, None])).sum(axis=1) - np.log1p(mean / r)
        bend = (own * (zeta(2, shifted) - zeta(2, r)[:, None])).sum(axis=1) + mean / r / (r + mean)
        step = np.clip(np.nan_to_num(slope / np.abs(slope + r * bend)), -1, 1)
        dispersions[moving] = np.maximum(np.exp(-step) / r, _LEAST_DISPERSION)
        moving[moving] = np.abs(step * slope * r) > 1e-13 + 1e-15 * r  # the gain, and its rounding
    return dispersions


@dataclass(frozen=True, eq=False)
class NegativeBinomial(CountFamily):
    """Independent counts, each with a variance of mean + dispersion * mean**2."""

    parameters: ClassVar = ("means", "dispersions")
    fixable: ClassVar = {}
    largest_power: ClassVar = _LARGEST_POWER
    # Interpolation can leave a bin slightly negative.
    _roots: ClassVar[Any] = staticmethod(lambda means: np.sign(means) * np.sqrt(np.abs(means)))
    _squares: ClassVar[Any] = staticmethod(lambda roots: roots * np.abs(roots))

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Ragged, None]:
        return _binned(self._counts(chunk, source, columns).toarray()), None

    def _by_column(self, cells: Array) -> Array:
        """(..., columns, bins)"""
        return cells.reshape(*cells.shape[:-1], len(_BINS), -1).swapaxes(-1, -2)

    def _unobserved(self, survey: Array, n_rows: int) -> Array:
        return self._by_column(survey).sum(axis=1) == 0

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        """Without smoothing, which would put rows in the bins of vast counts."""
        marginal = self._mean_counts(sample, weights / weights.sum())
        return replace(super().calibrated(survey, n_rows, sample, weights), marginal=marginal)

    def n_observed(self, part: Ragged) -> Array:
        return part.matrix().sum(axis=1).round().astype(np.int64)

    @property
    def n_values(self) -> int:
        return 2 * len(self.names)

    @property
    def n_coordinates(self) -> int:
        return len(_BINS) * len(self.names)

    def _means_and_sizes(self, values: Array) -> tuple[Array, Array]:
        means, dispersions = np.split(values, 2, axis=-1)
        return np.maximum(means, _LEAST_MEAN), 1 / np.maximum(dispersions, _LEAST_DISPERSION)

    def table(self, values: Array) -> tuple[Array, float]:
        (mean, r), x = self._means_and_sizes(values[:, :, None]), _BINS[:, None]
        logs = -betaln(r, x + 1) - np.log(x + r) - r * np.log1p(mean / r) - x * np.log1p(r / mean)
        return logs.reshape(*values.shape[:2], -1).swapaxes(1, 2), 0.0

    def maximiser(
        self, out: TableParams, previous: TableParams | None, live: Array, n_threads: int
    ) -> Callable[[TableMeans, Array], None]:
        def maximise(stats: TableMeans, counts: Array) -> None:
            models = live_index(live)
            histograms = self._by_column(stats.means[models])
            used = histograms.any(axis=(0, 1, 2))
            totals = histograms.sum(axis=3)
            shares = ratio(histograms[..., used], totals[..., None])
            means = np.maximum((shares * _BINS[used]).sum(axis=3), _LEAST_MEAN)
            values = np.concatenate([means, _dispersions(shares, _BINS[used], means)], axis=2)
            if previous:
                values = np.where(np.tile(totals > 0, 2), values, previous.values[models])
            out.values[models] = values

        return maximise

    @property
    def has_prior(self) -> bool:
        return False

    def expected(self, params: TableParams) -> TableMeans:
        """The histograms of evenly spaced quantiles."""
        mean, r = self._means_and_sizes(params.values[:, :, None])
        levels = (np.arange(_QUANTILES)[:, None] + 0.5) / _QUANTILES
        quantiles = np.minimum(nbinom.ppf(levels, r, r / (r + mean)), 2.0**_LARGEST_POWER)
        return TableMeans(
            np.array([[_binned(q).matrix().mean(axis=0) for q in m] for m in quantiles])
        )

    def around(self, rows: Ragged, shape: tuple[int, int]) -> TableMeans:
        """Narrow, because components as dispersed as all the rows would never part."""
        own = self.by_cell(rows).toarray()
        return TableMeans((own + _BACKGROUND * self.marginal).reshape(*shape, -1))

    def split(self, stats: TableMeans, rng: np.random.Generator) -> tuple[TableMeans, TableMeans]:
        """Tilt each histogram smoothly, one half towards its larger counts."""
        means = stats.means + _BACKGROUND**2 * self.marginal
        histograms, logs = self._by_column(means), np.log1p(_BINS)
        shares = ratio(histograms, histograms.sum(axis=3, keepdims=True))
        offsets = logs - (shares * logs).sum(axis=3, keepdims=True)
        spreads = np.sqrt(np.abs((shares * offsets**2).sum(axis=3, keepdims=True)))
        tilt = np.tanh(rng.normal(0, 4, spreads.shape) * ratio(offsets, spreads))
        tilt = tilt.swapaxes(2, 3).reshape(means.shape)
        return TableMeans(means * (1 + tilt)), TableMeans(means * (1 - tilt))

    def n_parameters(self, k: int) -> int:
        return 2 * k * len(self.names)

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> Array:
        mean, r = self._means_and_sizes(params.values[0, labels])
        return rng.poisson(rng.gamma(r, mean / r))

    def _filling(self, params: TableParams, posterior: Array, counts: Array) -> Array:
        return posterior @ params.values[0, :, : len(self.names)]
