"""What a fitted estimator can do with data: one result for each row, and criteria."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError
lazy import pyarrow as pa

from fastem import _checks as check
from fastem._engine.encoding import Encoder, Input
from fastem._engine.model import Model, Params
from fastem._engine.prediction import LABELS, Outputs, Predictions, Predictor
from fastem._estimators import arguments
from fastem._estimators.caution import warn
from fastem._estimators.columns import Features, arrange, column_or_values
from fastem._estimators.groups import Entry
from fastem._estimators.saving import save
from fastem._estimators.snapshot import Snapshot
from fastem._inference.criteria import Totals, mean_score
from fastem._mixing import Proportions
from fastem._sources import Budget, Chunk, open_source, write_table
from fastem._types import Array, Data
lazy from fastem._report.plots import plot_model, plot_trace
lazy from fastem._report.summary import summary


class Restored(NamedTuple):
    """The attributes, checked and in the families' own forms."""

    features: Features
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
    prior: Any
    random_state: Any
    weight_kind: Any
    weights_: Array

    @abstractmethod
    def _entries(self) -> Sequence[Entry]: ...

    def _unfitted_model(self, features: Features, k: int) -> Model:
        entries = self._entries()
        names = ["weights", *(name for e in entries if e.short for name in e.group.fixable)]
        fixed = arguments.fixed_of(self, names)
        if self.prior is not None and not any(entry.group.continuous for entry in entries):
            check.choice("prior", self.prior, ["default", "mclust"])
        groups = (
            entry.group.bound(labels, fixed if entry.short else frozenset(), self)
            for entry, labels in zip(entries, features.labels())
        )
        return Model(tuple(groups), k, Proportions("weights" in fixed))

    @property
    def params_(self) -> dict[str, dict[str, Any]]:
        """For each group of columns, its parameters by name. The arrays are the model's own."""
        self._check_fitted()
        return {
            entry.name: {key: getattr(self, f"{key}_") for key in entry.group.parameters}
            if entry.short
            else vars(self)["group_params_"][entry.name]
            for entry in self._entries()
        }

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def _restored(self, scoring: bool = False) -> Restored:
        """Public attributes are the truth, so the cache lasts only while their bytes stay the
        same."""
        state, cached = vars(self), _CACHE.get(self)
        if cached is None or not cached[0].matches(state, scoring):
            self._check_fitted()
            cached = _CACHE[self] = Snapshot(state), self._restore()
        return cached[1]

    def _restore(self) -> Restored:
        entries, k = self._entries(), np.size(self.weights_)
        for name in (
            e.spelling.format(key) for e in entries for key in e.group.absent(e.values(self))
        ):
            raise NotFittedError(f"This {type(self).__name__} has no {name}. Call fit first.")
        weights = check.distribution("weights_", self.weights_, (max(k, 1),))
        features = Features.of(self, entries)
        model = self._unfitted_model(features, k)
        pairs = zip(model.groups, entries)
        groups, parts = zip(*(group.restored(e.values(self), e.spelling, k) for group, e in pairs))
        return Restored(
            features, Predictor(replace(model, groups=groups), Params(weights[None], parts))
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
        source = open_source(X, expected=restored.features.names)
        weights, labels = column_or_values(source, sample_weight), column_or_values(source, labels)
        kept = tuple(map(source.position, [keep] if isinstance(keep, str) else keep))
        columns = restored.features.find(source, type(self).__name__, (weights, labels, *kept))
        n_threads = arguments.thread_count(self.n_threads)
        budget = Budget(self.memory_limit, n_threads)
        return restored, Input(source, columns, budget, n_threads, weights, labels, kept, every_row)

    def _per_row(self, X: Data, outputs: Outputs, field: str) -> Any:
        (_, predictor), data = self._open(X, scoring=True, every_row=True)
        groups = predictor.model.groups
        chunks, encoder = data.chunks(groups), data.encoder(groups)
        n_threads, k = chunks.threads(data.n_threads), predictor.model.n_components
        return chunks.stack(
            lambda chunk: getattr(predictor.of_chunk(encoder, outputs, n_threads, chunk)[1], field),
            lambda: getattr(Predictions.empty(0, k, outputs), field),
        )

    def predict(self, X: Data) -> Array:
        """Each row's likeliest component."""
        return self._labels(X)

    def _labels(self, X: Data) -> Array:
        return self._per_row(X, LABELS, "labels")

    def predict_proba(self, X: Data) -> Array:
        """Each row's posterior probability of each component."""
        return self._per_row(X, Outputs(posterior=True), "posterior")

    def score_samples(self, X: Data) -> Array:
        """The log density of each row's observed cells."""
        return self._per_row(X, Outputs(), "scores")

    def impute(self, X: Data) -> Array:
        """The model's columns, with each missing cell at its conditional mean or likeliest
        level."""
        (features, predictor), data = self._open(X, every_row=True)
        groups = predictor.model.groups
        chunks = data.chunks(groups)
        fill = partial(_impute, predictor, data.encoder(groups), chunks.threads(data.n_threads))
        empty = [
            [levels[:0] for levels in group.levels] or np.empty((0, len(group.names)))
            for group in groups
        ]
        return chunks.stack(
            lambda chunk: arrange(features, fill(chunk)), lambda: arrange(features, empty)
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
        groups = predictor.model.groups
        chunks = data.chunks(groups)
        outputs, n_threads = Outputs(labels=True, posterior=proba), chunks.threads(data.n_threads)
        tabulate = partial(
            _tabulate, predictor, data.encoder(groups), outputs, n_threads, data.budget.chunk_bytes
        )
        if n := write_table(path, chunks.transform(tabulate), data.source.paths, exact_text):
            warn(
                f"{n:,} {'cell' if n == 1 else 'cells'} of {path} got a leading apostrophe, since "
                "a spreadsheet runs text that starts with =, +, - or @. To write such text "
                "exactly, pass exact_text=True.",
                UserWarning,
            )

    def _asked_kind(self, found: str | None) -> str:
        """How to read weights: as the user says, or else as they were `found` to be in fitting."""
        asked = check.choice("weight_kind", self.weight_kind, arguments.WEIGHT_KINDS)
        return found if found and asked == "auto" else asked

    def _totals(self, X: Data, sample_weight: Any, criterion: str) -> Totals:
        (_, predictor), data = self._open(X, sample_weight)
        wide, spikes = (model := predictor.model).without_spikes(predictor.params)
        predictor = Predictor(model, wide) if spikes.any() else predictor
        mean, weighing = mean_score(predictor, data, hard=criterion == "ICL")
        asked = self._asked_kind(getattr(self, "weight_kind_", None))
        return Totals(mean, weighing.sample_size(asked, criterion), model.n_parameters)

    def score(self, X: Data, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        (_, predictor), data = self._open(X, sample_weight)
        return mean_score(predictor, data, hard=False)[0]

    def aic(self, X: Data, sample_weight: Any = None) -> float:
        """Akaike's criterion, -2 log L + 2 p. Lower is better."""
        return self._totals(X, sample_weight, "AIC").aic

    def bic(self, X: Data, sample_weight: Any = None) -> float:
        """The Bayesian criterion, -2 log L + p log n. Lower is better. As in `aic` and `icl`,
        a component gets no credit for being narrower than the data can show."""
        return self._totals(X, sample_weight, "BIC").bic

    def icl(self, X: Data, sample_weight: Any = None) -> float:
        """BIC with each row in its likeliest component, which favours distinct clusters."""
        return self._totals(X, sample_weight, "ICL").bic

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw rows in random order. Returns them, and the component that each came from."""
        n_samples, (features, predictor) = (
            check.integer("n_samples", n_samples, 1),
            self._restored(),
        )
        rng = np.random.default_rng(
            arguments.seed_of(self.random_state if random_state is None else random_state)
        )
        parts, labels = predictor.model.sample(predictor.params, n_samples, rng)
        return arrange(features, parts), labels

    def summary(self) -> str:
        """The components' sizes and estimates, the criteria, convergence and anything amiss."""
        self._restored()
        return summary(self)

    def plot(self, X: Data = None, kind: str = "model", columns: Any = None) -> Any:
        """Draw the components, over a sample of `X` if given, and return the Matplotlib figure.

        `columns` chooses among the model's. `kind="trace"` draws the objective at each iteration.
        """
        self._restored()
        if check.choice("kind", kind, ("model", "trace")) == "trace":
            return plot_trace(self)
        if X is None:
            return plot_model(self, columns)
        (_, predictor), data = self._open(X)
        return plot_model(self, columns, (predictor, data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to an `.npz` file that `fastem.load` reads back to the bit."""
        self._restored()
        save(self, path)


_CACHE: WeakKeyDictionary[FittedMixture, Any] = WeakKeyDictionary()


def _impute(predictor: Predictor, encoder: Encoder, n_threads: int, chunk: Chunk) -> list[Any]:
    batch, _ = predictor.of_chunk(encoder, Outputs(), n_threads, chunk)
    groups = enumerate(predictor.model.groups)
    return [
        group.impute(predictor, index, encoder.own_chunk(index, chunk), batch, n_threads)
        for index, group in groups
    ]


def _tabulate(
    predictor: Predictor,
    encoder: Encoder,
    outputs: Outputs,
    n_threads: int,
    chunk_bytes: int,
    chunks: Iterable[Chunk],
) -> Iterable[Any]:
    step = max(1, chunk_bytes // (32 + 16 * predictor.model.n_components * outputs.posterior))
    for chunk in (piece for whole in chunks for piece in whole.pieces(step)):
        batch, out = predictor.of_chunk(encoder, outputs, n_threads, chunk)
        observed = sum(f.n_observed(part) for f, part in zip(encoder.groups, batch.parts))
        names = [
            "label",
            "score",
            "n_observed",
            *(f"proba_{k}" for k in range(out.posterior.shape[1])),
        ]
        columns = [out.labels, out.scores, observed, *out.posterior.T]
        kept = chunk.kept if chunk.kept is not None else pa.table({})
        yield pa.table([*kept.columns, *columns], names=[*kept.column_names, *names])
