"""Fitting, for every estimator."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem._estimators import arguments as check
from fastem._estimators.columns import Layout, Positions, column_or_values, free_columns
from fastem._estimators.limits import check_size
from fastem._estimators.progress import watching
from fastem._estimators.uncertainty import UncertaintyMixin
from fastem._families.categorical import CategoricalFamily
from fastem._families.gaussian import GaussianFamily
from fastem._families.model import Model
from fastem._fitting.checkpoint import Journal
from fastem._fitting.em import run_em, within_range
from fastem._fitting.encoding import Input
from fastem._fitting.fit import Fit, Given, Settings, begin, measure, winner
from fastem._fitting.handover import handed_over
from fastem._fitting.preparation import Prepared, prepare
from fastem._fitting.rows import Meter
from fastem._sources import Budget, Table, open_table
from fastem._types import Array, Data


class DegenerateFitWarning(UserWarning):
    """A variance is at its floor, or a model is not identified."""


class Job(NamedTuple):
    """A fit whose arguments have been checked, but whose data has not been read."""

    settings: Settings
    layout: Layout
    model: Model
    data: Input


class BaseMixture(UncertaintyMixin):
    checkpoint: Any
    n_components: Any
    verbose: Any
    verbose_interval: Any
    warm_start: Any
    weights_init: Any

    converged_: bool
    degenerate_: Array
    feature_names_in_: Array
    log_likelihood_: float
    lower_bound_: float
    lower_bounds_: list[float]
    n_features_in_: int
    n_iter_: int
    n_parameters_: int
    n_passes_: int
    n_samples_: float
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
        warm = self.warm_start in (True,) and self.__sklearn_is_fitted__()
        self._adopt(
            self._fitted_attributes(self._job(open_table(X), sample_weight, labels, warm), warm)
        )
        return self

    def fit_predict(
        self, X: Data, y: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Array:
        """`fit`, and then `predict` on the same rows."""
        table = open_table(X)
        return self.fit(table, y, sample_weight, labels).predict(table)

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
        model, budget = self._unfitted_model(layout, k), Budget(self.memory_limit)
        self._check_fixed(model, warm)
        return Job(
            settings,
            layout,
            model,
            Input(table, columns, budget, check.thread_count(self.n_threads), *taken),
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

    def _journal(self, job: Job, *context: Any) -> Journal | None:
        if self.checkpoint is None:
            return None
        shaping = sorted((n, v) for n, v in self.get_params().items() if n not in _INCIDENTAL)
        return Journal(self.checkpoint, (type(self).__name__, shaping, job.layout, context))

    def _generator(self, journal: Journal | None) -> np.random.Generator:
        seed = check.seed_of(self.random_state)
        return np.random.default_rng(
            journal.seed(seed) if journal and self.random_state is None else seed
        )

    def _prepare(
        self, job: Job, rng: np.random.Generator | None, meter: Meter, warm: bool = False
    ) -> tuple[Model, Prepared]:
        k, budget = job.model.n_components, job.data.budget
        check_size(job.model.families, k, budget)
        known = self._restored().model.families if warm else job.model.families
        families = tuple(
            replace(family, levels=old.levels) if isinstance(family, CategoricalFamily) else family  # type: ignore[attr-defined]
            for family, old in zip(job.model.families, known)
        )
        data = prepare(job.data, families, k, self.weight_kind, rng, meter)
        check_size(data.families, k, budget)
        return replace(job.model, families=data.families), data

    def _fitted_attributes(self, job: Job, warm: bool) -> dict[str, Any]:
        journal, meter = self._journal(job), Meter()
        rng = self._generator(journal)
        with within_range(), watching(self.verbose, self.verbose_interval, meter) as watch:
            wide = job.settings.n_init is None and not (warm or self._has_starts())
            model, data = self._prepare(job, rng if wide else None, meter, warm)
            given = self._given(model, warm)
            if job.settings.max_iter or not given.complete(model):
                check_estimable(model, data)
            run = begin(model, data, job.settings, given, rng)
            if warm:
                run.resume_from(getattr(self, "lower_bound_", -np.inf))
            data = data.journalled(journal)
            run_em(data.rows, [run], handed_over([run], journal, watch))
            fit = winner(run, data.rows, reorder=not given.any and data.sample.labels is None)
            attributes = self._attributes(fit, job.layout, data)
        if job.settings.max_iter:
            self._warn(fit, attributes)
        if journal:
            journal.clear()
        return attributes

    def _parameter_attributes(self, fit: Fit, layout: Layout) -> dict[str, Any]:
        attributes = {
            "weights_": np.array(fit.params.weights[0]),
            "degenerate_": fit.model.degenerate(fit.params)[0],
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
        weighted = data.weighing.weight != data.weighing.n_rows or data.weighing.n_fractional
        return self._parameter_attributes(fit, layout) | {
            "log_likelihood_": mean * data.rows.count,
            "n_samples_": data.rows.count,
            "weight_kind_": data.weighing.kind(self.weight_kind) if weighted else None,
            "n_passes_": data.rows.meter.passes,
        }

    def _adopt(self, attributes: dict[str, Any]) -> None:
        """Swap in all the fitted attributes in one step, which Ctrl-C cannot split."""
        kept = {n: v for n, v in vars(self).items() if not n.endswith("_") and n != "_stream"}
        self.__dict__ = kept | attributes

    def _warn(self, fit: Fit, attributes: dict[str, Any]) -> None:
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


def warn(message: str, kind: type[Warning] = DegenerateFitWarning) -> None:
    warnings.warn(message, kind, stacklevel=5)


def check_estimable(model: Model, data: Prepared) -> None:
    n_rows, k, family = data.weighing.n_rows, model.n_components, model.families[0]
    if max(n_rows, data.rows.count) < k:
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
