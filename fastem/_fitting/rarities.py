"""Finding the rows of rare clusters, of which a plain sample holds few or none."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastem._engine.model import Model, Params
from fastem._engine.prediction import LABELS, Predictor
from fastem._fitting import tuning
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.sampling import Draw, by_appeal
from fastem._fitting.search import Search, rare_components
from fastem._sources.batch import Batch
from fastem._types import Array

_GAUGE_ROWS = 8192  # enough for the scores' tail to hold some dozens


class Rarity(NamedTuple):
    """It marks out the rows that a fit explains badly, or gives to a component of little weight,
    which may be stretched over several clusters."""

    predictor: Predictor
    median: float  # of the scores
    spread: float  # from there down to their tail
    small: Array  # for each component, the appeal of its rows
    weight: float  # of all the rows
    n_threads: int

    @classmethod
    def of(cls, model: Model, params: Params, data: Prepared) -> Rarity:
        predictor, rows, (weights,) = Predictor(model, params), data.rows, params.weights
        gauge = data.sample.first(_GAUGE_ROWS)
        scores = np.maximum(predictor(gauge, LABELS, rows.n_threads).scores, -1e300)
        low, median = np.quantile(scores, [tuning.TAIL, 0.5], method="lower")
        rare = rare_components(weights)
        small = np.where(rare, tuning.TAIL / max(rare.sum(), 1) / weights, 0.0)
        return cls(predictor, median, max(median - low, 1), small, rows.weight, rows.job_threads)

    def surprises(self, batch: Batch) -> tuple[Array, Array]:
        """How many spreads below the median each row scores, and its component."""
        scores, labels, _ = self.predictor(batch, LABELS, self.n_threads)
        return np.minimum((self.median - scores) / self.spread, 1e100), labels

    def appeal(self, batch: Batch) -> Array:
        surprises, labels = self.surprises(batch)
        appeals = np.where(surprises > 1, surprises**2, 0.0)
        appeals += self.small[labels] if self.small.any() else 0.0
        return appeals if batch.weights is None else appeals * (batch.weights / self.weight)

    def boost(self, batch: Batch) -> Array:
        """How many times its usual chance each row has, to be in a large sample."""
        return np.clip(self.surprises(batch)[0], 1, 1e10) ** 4

    def at_stake(self, draw: Draw) -> float:
        """What the rare rows may gain, for each row of the data. A small component is always
        worth a first look."""
        if self.small.any():
            return np.inf
        surprises, _ = self.surprises(draw.batch)
        shares = draw.batch.row_weights() / self.weight / draw.chances(draw.batch, draw.size)
        return float(self.spread * (shares * surprises)[surprises > tuning.SURPRISE].sum())


def with_rare_clusters(
    best: Mapping[Search, Fits], data: Prepared, rng: np.random.Generator
) -> Iterator[tuple[Search, Fits]]:
    """Each search's fit after moves for its rare rows, if it has any. One read serves them all."""
    rarities = [Rarity.of(search.model, fit.params, data) for search, fit in best.items()]
    appeals = [rarity.appeal for rarity in rarities]
    draws = by_appeal(data.rows, appeals, tuning.RARE_ROWS, rng) if best else []
    for (search, fit), rarity, draw in zip(best.items(), rarities, draws):
        if draw:
            yield search, search.with_rare_rows(fit, draw, rarity.at_stake(draw))
