"""What a fitted estimator can do with data: one result for each row, and criteria."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError

from fastem._estimators import arguments as check
from fastem._estimators.caution import warn
from fastem._estimators.columns import Layout, arrange, column_or_values
from fastem._estimators.parts import Part
from fastem._estimators.snapshot import Snapshot
from fastem._families.model import Model, Params
from fastem._fitting.encoding import Encoder, Input
from fastem._fitting.imputation import impute
from fastem._fitting.prediction import Predictions, Predictor, Wanted
from fastem._inference.criteria import Totals, mean_score
from fastem._sources import Budget, Chunk, open_table, write_table
from fastem._types import Array, Data


class Restored(NamedTuple):
    """The attributes, checked and in the families' own forms."""

    layout: Layout
    predictor: Predictor

    @property
    def model(self) -> Model:
        return self.predictor.model

    @property
    def params(self) -> Params:
        return self.predictor.params


class FittedMixture(DensityMixin, BaseEstimator, ABC):
    fixed: Any
    memory_limit: Any
    n_threads: Any
    random_state: Any
    weight_kind: Any
    weights_: Array

    @abstractmethod
    def _parts(self) -> tuple[Part, ...]:
        """Gaussian columns, if any, come first."""

    def _unfitted_model(self, layout: Layout, k: int) -> Model:
        parts = self._parts()
        fixed = check.fixed_of(self, ["weights", *(name for part in parts for name in part.starts)])
        families = tuple(part.family(names, fixed) for part, names in zip(parts, layout.labels()))
        return Model(families, k, "weights" in fixed)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def _restored(self, scoring: bool = False) -> Restored:
        """Public attributes are the truth, so the cache lasts only while their bytes stay the
        same."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        state, cached = vars(self), _CACHE.get(self)
        if cached is None or not cached[0].matches(state, scoring):
            cached = _CACHE[self] = Snapshot(state), self._restore()
        return cached[1]

    def _restore(self) -> Restored:
        parts, k = self._parts(), np.size(self.weights_)
        for name in (name for part in parts for name in part.absent()):
            raise NotFittedError(f"This {type(self).__name__} has no {name}. Call fit first.")
        weights = check.distribution("weights_", self.weights_, (max(k, 1),))
        layout = Layout.of(self, parts)
        model = self._unfitted_model(layout, k)
        families, values = zip(*(part.restore(f, k) for part, f in zip(parts, model.families)))
        return Restored(
            layout,
            Predictor(Model(families, k, model.fixed_weights), Params(weights[None], values)),
        )

    def _open(
        self,
        X: Data,
        sample_weight: Any = None,
        keep: Sequence[str | int] = (),
        scoring: bool = False,
        labels: Any = None,
        every_row: bool = False,
    ) -> tuple[Restored, Input]:
        restored = self._restored(scoring)
        table = open_table(X, expected=restored.layout.names)
        weights, labels = column_or_values(table, sample_weight), column_or_values(table, labels)
        kept = tuple(map(table.position, [keep] if isinstance(keep, str) else keep))
        columns = restored.layout.find(table, type(self).__name__, (weights, labels, *kept))
        n_threads = check.thread_count(self.n_threads)
        budget = Budget(self.memory_limit, n_threads)
        return restored, Input(table, columns, budget, n_threads, weights, labels, kept, every_row)

    def _per_row(self, X: Data, wanted: Wanted, field: str) -> Any:
        (_, predictor), data = self._open(X, scoring=True, every_row=True)
        families = predictor.model.families
        chunks, encoder = data.chunks(families), data.encoder(families)
        n_threads, k = chunks.threads(data.n_threads), predictor.model.n_components
        return chunks.stack(
            lambda chunk: getattr(predictor.of_chunk(encoder, wanted, n_threads, chunk)[1], field),
            lambda: getattr(Predictions.empty(0, k, wanted), field),
        )

    def predict(self, X: Data) -> Array:
        """Each row's likeliest component."""
        return self._labels(X)

    def _labels(self, X: Data) -> Array:
        return self._per_row(X, Wanted(labels=True, scores=False), "labels")

    def predict_proba(self, X: Data) -> Array:
        """Each row's posterior probability of each component."""
        return self._per_row(X, Wanted(posterior=True), "posterior")

    def score_samples(self, X: Data) -> Array:
        """The log density of each row's observed cells."""
        return self._per_row(X, Wanted(), "scores")

    def impute(self, X: Data) -> Array:
        """The model's columns, with each missing cell at its conditional mean or likeliest
        level."""
        (layout, predictor), data = self._open(X, every_row=True)
        families = predictor.model.families
        chunks = data.chunks(families)
        fill = partial(impute, predictor, data.encoder(families), chunks.threads(data.n_threads))
        empty = [
            [c[:0] for c in f.levels] if hasattr(f, "levels") else np.empty((0, len(f.names)))
            for f in families
        ]
        return chunks.stack(
            lambda chunk: arrange(layout, fill(chunk)), lambda: arrange(layout, empty)
        )

    def predict_to(
        self,
        X: Data,
        path: str | os.PathLike[str],
        keep: Sequence[str | int] = (),
        proba: bool = False,
        exact_text: bool = False,
    ) -> None:
        """Stream the `keep` columns, `label`, `score` and `n_observed` to a Parquet or CSV file.

        With `proba`, columns `proba_0`, `proba_1`, ... follow. The file appears whole or not at
        all. In CSV, text that a spreadsheet would run gets an apostrophe, unless `exact_text`.
        """
        (_, predictor), data = self._open(X, keep=keep, every_row=True)
        families = predictor.model.families
        chunks = data.chunks(families)
        wanted, n_threads = (
            Wanted(labels=True, posterior=proba),
            chunks.threads(data.n_threads),
        )
        tabulate = partial(
            _tabulate, predictor, data.encoder(families), wanted, n_threads, data.budget.chunk_bytes
        )
        if n := write_table(path, chunks.transform(tabulate), data.table.paths, exact_text):
            warn(
                f"{n:,} {'cell' if n == 1 else 'cells'} of {path} got a leading apostrophe, since "
                "a spreadsheet runs text that starts with =, +, - or @. To write such text "
                "exactly, pass exact_text=True.",
                UserWarning,
            )

    def _asked_kind(self, found: str | None) -> str:
        """How to read weights: as the user says, or else as they were `found` to be in fitting."""
        asked = check.choice("weight_kind", self.weight_kind, check.WEIGHT_KINDS)
        return found if found and asked == "auto" else asked

    def _totals(self, X: Data, sample_weight: Any, criterion: str) -> Totals:
        (_, predictor), data = self._open(X, sample_weight)
        mean, weighing = mean_score(predictor, data, hard=criterion == "ICL")
        asked = self._asked_kind(getattr(self, "weight_kind_", None))
        return Totals(mean, weighing.sample_size(asked, criterion), predictor.model.n_parameters)

    def score(self, X: Data, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        (_, predictor), data = self._open(X, sample_weight)
        return mean_score(predictor, data, hard=False)[0]

    def aic(self, X: Data, sample_weight: Any = None) -> float:
        """Akaike's criterion, -2 log L + 2 p. Lower is better."""
        return self._totals(X, sample_weight, "AIC").aic

    def bic(self, X: Data, sample_weight: Any = None) -> float:
        """The Bayesian criterion, -2 log L + p log n. Lower is better."""
        return self._totals(X, sample_weight, "BIC").bic

    def icl(self, X: Data, sample_weight: Any = None) -> float:
        """BIC with each row in its likeliest component, which favours distinct clusters."""
        return self._totals(X, sample_weight, "ICL").bic

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw rows in random order. Returns them, and the component that each came from."""
        n_samples, (layout, predictor) = check.integer("n_samples", n_samples, 1), self._restored()
        rng = np.random.default_rng(
            check.seed_of(self.random_state if random_state is None else random_state)
        )
        parts, labels = predictor.model.sample(predictor.params, n_samples, rng)
        return arrange(layout, parts), labels

    def summary(self) -> str:
        """The components' sizes and estimates, the criteria, convergence and anything amiss."""
        from fastem._report.summary import summary

        self._restored()
        return summary(self)

    def plot(self, X: Data = None, kind: str = "model", columns: Any = None) -> Any:
        """Draw the components, over a sample of `X` if given, and return the Matplotlib figure.

        `columns` chooses among the model's. `kind="trace"` draws the objective at each iteration.
        """
        from fastem._report.plots import plot_model, plot_trace

        self._restored()
        if check.choice("kind", kind, ("model", "trace")) == "trace":
            return plot_trace(self)
        if X is None:
            return plot_model(self, columns)
        (_, predictor), data = self._open(X)
        return plot_model(self, columns, (predictor, data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to an `.npz` file that `fastem.load` reads back to the bit."""
        from fastem._estimators.model_file import save

        self._restored()
        save(self, path)


_CACHE: WeakKeyDictionary[FittedMixture, Any] = WeakKeyDictionary()


def _tabulate(
    predictor: Predictor,
    encoder: Encoder,
    wanted: Wanted,
    n_threads: int,
    chunk_bytes: int,
    chunks: Iterable[Chunk],
) -> Iterable[Any]:
    import pyarrow as pa

    step = max(1, chunk_bytes // (32 + 16 * predictor.model.n_components * wanted.posterior))
    for chunk in (piece for whole in chunks for piece in whole.pieces(step)):
        batch, out = predictor.of_chunk(encoder, wanted, n_threads, chunk)
        observed = sum(f.n_observed(part) for f, part in zip(encoder.families, batch.parts))
        names = [
            "label",
            "score",
            "n_observed",
            *(f"proba_{k}" for k in range(out.posterior.shape[1])),
        ]
        columns = [out.labels, out.scores, observed, *out.posterior.T]
        kept = chunk.kept if chunk.kept is not None else pa.table({})
        yield pa.table([*kept.columns, *columns], names=[*kept.column_names, *names])
