"""Fitting, for every estimator."""

from __future__ import annotations

import functools
import inspect
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem._estimators import arguments as check
from fastem._estimators.caution import warn
from fastem._estimators.columns import Layout, Positions, column_or_values, free_columns
from fastem._estimators.limits import check_size
from fastem._estimators.progress import watching
from fastem._estimators.snapshot import Snapshot
from fastem._estimators.uncertainty import UncertaintyMixin
from fastem._families.categorical import CategoricalFamily
from fastem._families.gaussian import GaussianFamily
from fastem._families.model import Model
from fastem._fitting.checkpoint import Journal, check_folder, digest_of, digest_of_rows
from fastem._fitting.em import Fits, run_em, within_range
from fastem._fitting.encoding import Input
from fastem._fitting.fit import Fit, Given, Settings, begin, measure, new_run, winner
from fastem._fitting.handover import handed_over
from fastem._fitting.preparation import Prepared, Surveyed, find_levels, prepare, survey
from fastem._fitting.rows import Meter
from fastem._fitting.weighing import UNKNOWN, kind_needed
from fastem._sources import Budget, Chunk, Table, open_table
from fastem._sources.stream import Stream
from fastem._types import Array, Data


class Job(NamedTuple):
    """A fit whose arguments have been checked, but whose data has not been read."""

    settings: Settings
    layout: Layout
    model: Model
    data: Input


class BaseMixture(UncertaintyMixin):
    algorithm: Any
    checkpoint: Any
    prior: Any
    n_components: Any
    verbose: Any
    verbose_interval: Any
    warm_start: Any
    weights_init: Any

    algorithm_: str
    converged_: bool
    degenerate_: Array
    feature_names_in_: Array
    log_likelihood_: float
    lower_bound_: float
    lower_bounds_: list[float]
    n_features_in_: int
    n_iter_: int
    n_labelled_: int
    n_parameters_: int
    n_passes_: int
    n_samples_: float
    total_weight_: float
    weight_kind_: str | None

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` untouched, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Data, y: Any = None, sample_weight: Any = None, labels: Any = None) -> Self:
        """Estimate the parameters. If it fails or is interrupted, the estimator stays as it was.

        `y` is ignored. `labels` gives known components, -1 where unknown. It and `sample_weight`
        are arrays, or the name of a column.
        """
        return self._fit(open_table(X), sample_weight, labels)

    def fit_predict(
        self, X: Data, y: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Array:
        """`fit`, and then `predict` on the same rows."""
        table = open_table(X)  # as in scikit-learn, a subclass's own `fit` may call this
        return self._fit(table, sample_weight, labels)._labels(table)

    def _fit(self, table: Table, sample_weight: Any, labels: Any) -> Self:
        warm = self.warm_start in (True,) and self.__sklearn_is_fitted__()
        self._adopt(self._fitted_attributes(self._job(table, sample_weight, labels, warm), warm))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without the rows that `partial_fit` may be holding."""
        state = {n: v for n, v in super().__getstate__().items() if n != "_unfinished"}
        if "_stream" in state:
            state["_stream"] = state["_stream"]._replace(head=None)
        return state

    def partial_fit(
        self, X: Data, y: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Self:
        """Update the model by stepwise online EM, reading `X` only once. It may be an iterator."""
        from fastem._estimators.stepwise import continue_fit

        job = self._job(
            open_table(X, once=True), sample_weight, labels, self.__sklearn_is_fitted__()
        )
        with within_range():
            self._adopt(continue_fit(self, job))
        return self

    def _choose_columns(
        self, table: Table, taken: tuple[Any, ...]
    ) -> tuple[tuple[int, ...], Positions]:
        """The features, and each family's columns, as positions in the table."""
        features = free_columns(table, taken)
        if not features:
            raise ValueError("No column is left to model, once weights and labels are set aside.")
        return features, (features,)

    def _job(self, table: Table, sample_weight: Any, labels: Any, warm: bool = False) -> Job:
        settings, k = check.settings_of(self), check.integer("n_components", self.n_components, 1)
        taken = column_or_values(table, sample_weight), column_or_values(table, labels)
        if warm:
            layout = self._restored().layout
            columns = layout.find(table, type(self).__name__, taken)
            if len(self.weights_) != k:
                raise ValueError(
                    f"n_components is {k}, but the fit to go on from has {len(self.weights_)}."
                )
        else:
            features, columns = self._choose_columns(table, taken)
            layout = Layout.choose(table, features, columns)
        model, n_threads = self._unfitted_model(layout, k), check.thread_count(self.n_threads)
        self._check_fixed(model, warm)
        return Job(
            settings,
            layout,
            model,
            Input(table, columns, Budget(self.memory_limit, n_threads), n_threads, *taken),
        )

    def _check_fixed(self, model: Model, warm: bool) -> None:
        arguments = {
            name: start[0] for part in self._parts() for name, start in part.starts.items()
        }
        for name in () if warm else model.families[0].fixed:
            if getattr(self, argument := arguments.get(name, "weights_init")) is None:
                raise ValueError(
                    f'fixed holds "{name}" at their starting values, so {argument} must be given.'
                )

    def _given(self, model: Model, warm: bool) -> Given:
        k = model.n_components
        if warm:
            weights, parts = self._restored().params
            return Given(weights, tuple(part._asdict() for part in parts))
        weights = self.weights_init
        if weights is not None:
            weights = check.distribution("weights_init", weights, (k,))[None]
        return Given(
            weights, tuple(part.given(f, k) for part, f in zip(self._parts(), model.families))
        )

    def _has_starts(self) -> bool:
        return any(
            value is not None
            for name, value in vars(self).items()
            if name.endswith("_init") and name != "n_init"
        )

    def _journal(
        self, job: Job, surveyed: Surveyed, seed: int, start: Any, *context: Any
    ) -> Journal | None:
        if self.checkpoint is None:
            return None
        shaping = sorted((n, v) for n, v in self.get_params().items() if n not in _INCIDENTAL)
        rows = digest_of_rows(surveyed.rows, surveyed.families)
        return Journal(
            self.checkpoint,
            (type(self).__name__, shaping, job.layout, context),
            (rows, None if self.random_state is None else seed, start),
        )

    def _generator(self, journal: Journal | None, seed: int) -> np.random.Generator:
        return np.random.default_rng(
            journal.seed(seed) if journal and self.random_state is None else seed
        )

    def _survey(
        self,
        job: Job,
        weight_kind: str,
        meter: Meter,
        warm: bool = False,
        chunks: Stream[Chunk] | None = None,
    ) -> Surveyed:
        k = job.model.n_components
        check_size(job.model.families, k, job.data.budget)
        if self.checkpoint is not None and chunks is None:
            check_folder(self.checkpoint)
        known = self._restored().model.families if warm else job.model.families
        families = tuple(
            replace(family, levels=old.levels) if isinstance(family, CategoricalFamily) else family  # type: ignore[attr-defined]
            for family, old in zip(job.model.families, known)
        )
        if chunks is None:
            job.data.table.keep(job.data.budget)
        found = find_levels(job.data, chunks or job.data.chunks(families), families, meter)
        surveyed = survey(job.data, *found, k, weight_kind, meter)
        if surveyed.weight_kind == UNKNOWN and self.prior is not None:
            raise kind_needed("A prior")
        return surveyed

    def _prepare(
        self, job: Job, surveyed: Surveyed, rng: np.random.Generator | None
    ) -> tuple[Model, Prepared]:
        data = prepare(surveyed, job.model.n_components, rng)
        check_size(data.families, job.model.n_components, job.data.budget)
        return replace(job.model, families=data.families), data

    def _fitted_attributes(self, job: Job, warm: bool) -> dict[str, Any]:
        meter, seed = Meter(), check.seed_of(self.random_state)
        asked = self._asked_kind(getattr(self, "weight_kind_", None) if warm else None)
        with within_range(), watching(self.verbose, self.verbose_interval, meter) as watch:
            surveyed = self._survey(job, asked, meter, warm)
            journal = self._journal(job, surveyed, seed, warm and self._restored().params)
            rng = self._generator(journal, seed)
            wide = job.settings.n_init is None and not (warm or self._has_starts())
            model, data = self._prepare(job, surveyed, rng if wide else None)
            given = self._given(model, warm)
            if job.settings.max_iter or not given.complete(model):
                check_estimable(model, data)
            if unfinished := warm and self._unfinished_run(surveyed):
                run = new_run(model, unfinished, data.rows, job.settings)
            else:
                run = begin(model, data, job.settings, given, rng)
            if warm:
                run.resume_from(getattr(self, "lower_bound_", -np.inf))
            rows = replace(data.rows, journal=journal)
            run_em(rows, [run], handed_over([run], journal, watch))
            fit = winner(run, rows, reorder=not given.any and data.sample.labels is None)
            attributes = self._attributes(fit, job.layout, data._replace(rows=rows))
        if warm and not fit.converged:
            snapshot = Snapshot(vars(self) | attributes)
            attributes["_unfinished"] = snapshot, _outline(surveyed), run.result([0])
        if job.settings.max_iter:
            self._warn(fit, attributes, data)
        if journal:
            journal.clear()
        return attributes

    def _unfinished_run(self, surveyed: Surveyed) -> Fits | None:
        """Where the last warm start ran out of iterations, if nothing has changed since. With what
        acceleration had learnt, a loop of short fits converges as one long fit does."""
        snapshot, outline, fits = vars(self).get("_unfinished", (None, None, None))
        unchanged = snapshot and snapshot.matches(vars(self)) and outline == _outline(surveyed)
        return fits if unchanged else None

    def _parameter_attributes(self, fit: Fit, layout: Layout) -> dict[str, Any]:
        attributes = {
            "weights_": np.array(fit.params.weights[0]),
            "degenerate_": fit.model.degenerate(fit.params)[0],
            "algorithm_": self.algorithm,
            "converged_": fit.converged,
            "n_iter_": len(fit.history),
            "lower_bound_": fit.objective,
            "lower_bounds_": fit.history,
            "n_parameters_": fit.model.n_parameters,
            **layout.attributes(),
        }
        for part, family, params in zip(self._parts(), fit.model.families, fit.params.parts):
            attributes |= part.publish(family, params)
        return attributes

    def _attributes(self, fit: Fit, layout: Layout, data: Prepared) -> dict[str, Any]:
        mean = fit.log_likelihood
        if np.isnan(mean):
            mean = float(measure(data.rows, [fit], entropy=False)[0].log_likelihood[0])
        if not np.isfinite(mean) and fit.history:
            raise FloatingPointError("a row's probability underflowed in every component")
        return self._parameter_attributes(fit, layout) | {
            "log_likelihood_": mean * data.rows.count,
            "n_samples_": np.nan if data.weight_kind == UNKNOWN else data.rows.count,
            "total_weight_": float(data.weighing.weight),
            "weight_kind_": data.weight_kind,
            "n_labelled_": data.weighing.n_labelled,
            "n_passes_": data.rows.meter.passes,
        }

    def _adopt(self, attributes: dict[str, Any]) -> None:
        """Swap in all the fitted attributes in one step, which Ctrl-C cannot split."""
        stale = _fitted_names(type(self))
        self.__dict__ = {n: v for n, v in vars(self).items() if n not in stale} | attributes

    def _warn(self, fit: Fit, attributes: dict[str, Any], data: Prepared) -> None:
        family = fit.model.families[0]
        if isinstance(family, GaussianFamily) and not family.columns.varying.all():
            names = ", ".join(np.array(family.names)[~family.columns.varying][:20])
            warn(f"Column {names} is constant, so its variance is held at a floor. Leave it out.")
        if attributes["degenerate_"].any():
            components = ", ".join(map(str, np.flatnonzero(attributes["degenerate_"])))
            warn(
                f"Degenerate component {components}: it is narrower than the data can show, "
                "as its rows share a value or lie in a plane. Its variance is held at a floor."
            )
        sizes = attributes["weights_"] * max(data.rows.least_count, data.weighing.n_rows)
        if (sizes < 0.5).any() and not _only_weights_are_free(fit.model):
            warn(
                f"Empty component {', '.join(map(str, np.flatnonzero(sizes < 0.5)))}: it holds "
                "less than half a row. Use fewer components, or start it nearer to the rows."
            )
        if not fit.converged:
            warn(
                f"The fit did not converge in {len(fit.history)} iterations. Raise max_iter.",
                ConvergenceWarning,
            )


_INCIDENTAL = (
    "checkpoint",
    "memory_limit",
    "n_threads",
    "random_state",
    "verbose",
    "verbose_interval",
)


@functools.cache
def _fitted_names(cls: type) -> frozenset[str]:
    """What a fit replaces. A subclass's own attributes are not among them."""
    ours = (base for base in cls.__mro__ if base.__module__.startswith("fastem."))
    names = {name for base in ours for name in inspect.get_annotations(base) if name.endswith("_")}
    return frozenset({*names, "_stream", "_unfinished"})


def _outline(surveyed: Surveyed) -> str:
    return digest_of((surveyed.weighing, surveyed.facts))


def _only_weights_are_free(model: Model) -> bool:
    return all(
        f.fixed - {"weights"} and not f.n_parameters(model.n_components) for f in model.families
    )


def check_estimable(model: Model, data: Prepared) -> None:
    n_rows, k, family = data.weighing.n_rows, model.n_components, model.families[0]
    if max(n_rows, data.rows.count) < k and not _only_weights_are_free(model):
        raise ValueError(
            f"There are fewer rows than components: n_samples = {n_rows}, but n_components = {k}."
        )
    if not isinstance(family, GaussianFamily) or len(model.families) > 1:
        return
    bounded = family.reg_covar or family.variance_floor is not None or "covariances" in family.fixed
    if not (bounded or family.columns.varying.any()):
        raise ValueError(
            f"The rows are all identical (n_samples = {n_rows}), so the likelihood has no maximum: "
            "it grows without limit as the variance shrinks."
        )
