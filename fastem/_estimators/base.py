"""Fitting, for every estimator."""

import functools
import inspect
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import _checks as check
from fastem._engine.encoding import Input, Positions
from fastem._engine.expectation import evaluate
from fastem._engine.model import Model
from fastem._engine.rows import Meter
from fastem._engine.weighing import UNKNOWN
from fastem._estimators import arguments, stepwise
from fastem._estimators.caution import warn
from fastem._estimators.columns import Features, column_or_values, free_columns
from fastem._estimators.groups import attributes_of
from fastem._estimators.progress import watching
from fastem._estimators.snapshot import Snapshot
from fastem._estimators.uncertainty import UncertaintyMixin
from fastem._fitting import recipe
from fastem._fitting.beginning import Initial
from fastem._fitting.checkpoint import Checkpoint, digest_of
from fastem._fitting.limits import only_weights_are_free
from fastem._fitting.optimisers import within_range
from fastem._fitting.preparation import Prepared
from fastem._fitting.recipe import Candidate, Fit, Job
from fastem._sources import Budget, Source, open_source
from fastem._types import Array, Data


class BaseMixture(UncertaintyMixin):
    algorithm: Any
    checkpoint: Any
    n_components: Any
    verbose: Any
    verbose_interval: Any
    warm_start: Any
    weights_init: Any

    adjusted_log_likelihood_: float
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
        return self._fit(open_source(X), sample_weight, labels)

    def fit_predict(
        self, X: Data, y: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Array:
        """`fit`, and then `predict` on the same rows."""
        source = open_source(X)  # as in scikit-learn, a subclass's own `fit` may call this
        return self._fit(source, sample_weight, labels)._labels(source)

    def _fit(self, source: Source, sample_weight: Any, labels: Any) -> Self:
        warm = self.warm_start in (True,) and self.__sklearn_is_fitted__()
        features, job, candidate = self._order(source, sample_weight, labels, warm)
        checkpoint = self._checkpoint(features, job.seed, warm and self._restored().params)
        with within_range(), watching(self.verbose, self.verbose_interval, job.meter) as watch:
            job = job._replace(checkpoint=checkpoint, watch=watch)
            (fit,), data = recipe.fit(job, [candidate])
            assert isinstance(fit, Fit)
            attributes = self._attributes(fit, features, data)
        if warm and not fit.converged:
            attributes["_unfinished"] = (
                Snapshot(vars(self) | attributes),
                _outline(data),
                fit.end,
            )
        if candidate.settings.max_iter:
            self._warn(fit, attributes, data)
        if checkpoint:
            checkpoint.clear()
        self._adopt(attributes | stepwise.kept_after(self, attributes, features, fit, data))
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
        source, warm = open_source(X, once=True), self.__sklearn_is_fitted__()
        order = self._order(source, sample_weight, labels, warm, online=True)
        with within_range():
            self._adopt(stepwise.continue_fit(self, *order))
        return self

    def _features_to_go_on_with(self) -> Features:
        stream = vars(self).get("_stream")
        if stream and stream.published.matches(vars(self)):  # which spares restoring the model
            return stream.features
        return self._restored().features

    def _choose_columns(
        self, source: Source, taken: tuple[Any, ...]
    ) -> tuple[tuple[int, ...], Positions]:
        """The features, and each group's columns, as positions in the source."""
        features = free_columns(source, taken)
        if not features:
            raise ValueError("No column is left to model, once weights and labels are set aside.")
        return features, (features,)

    def _order(
        self, source: Source, sample_weight: Any, labels: Any, warm: bool, online: bool = False
    ) -> tuple[Features, Job, Candidate]:
        """Check the arguments, and put them as the recipe takes them. No row is read."""
        settings, k = (
            arguments.settings_of(self),
            check.integer("n_components", self.n_components, 1),
        )
        taken = column_or_values(source, sample_weight), column_or_values(source, labels)
        if warm:
            features = self._features_to_go_on_with()
            columns = features.find(source, type(self).__name__, taken)
            if len(self.weights_) != k:
                raise ValueError(
                    f"n_components is {k}, but the fit to go on from has {len(self.weights_)}."
                )
        else:
            chosen, columns = self._choose_columns(source, taken)
            features = Features.choose(source, chosen, columns)
        model, n_threads = self._unfitted_model(features, k), arguments.thread_count(self.n_threads)
        data = Input(source, columns, Budget(self.memory_limit, n_threads), n_threads, *taken)
        kind = self._asked_kind(getattr(self, "weight_kind_", None) if warm else None)
        needs_size = None if self.prior is None else "A prior"
        job = Job(data, arguments.seed_of(self.random_state), kind, Meter(), needs_size)
        if warm and not online:
            pairs = zip(model.groups, self._restored().model.groups)
            model = replace(model, groups=tuple(new.calibrated_like(old) for new, old in pairs))
            return features, job, Candidate(model, settings, self._warm_initial, has_initial=True)
        given = [n for n, v in vars(self).items() if n.endswith("_init") and v is not None]
        if not warm:
            self._check_fixed(given)
        return features, job, Candidate(model, settings, self._initial, given != ["n_init"])

    def _check_fixed(self, given: list[str]) -> None:
        keys = {
            name: key for e in self._entries() if e.short for name, key in e.group.fixable.items()
        }
        for name in arguments.fixed_of(self, ["weights", *keys]):
            if (argument := f"{keys.get(name, name)}_init") not in given:
                raise ValueError(
                    f'fixed holds "{name}" at their starting values, so {argument} must be given.'
                )

    def _initial(self, model: Model, data: Prepared) -> Initial:
        k, weights = model.n_components, self.weights_init
        if weights is not None:
            weights = check.distribution("weights_init", weights, (k,))[None]
        pairs = zip(model.groups, self._entries())
        return Initial(
            weights, tuple(g.initial(e.starting_values(self), "{}_init", k) for g, e in pairs)
        )

    def _warm_initial(self, model: Model, data: Prepared) -> Initial:
        """If the last warm start ran out of iterations and nothing has changed, with what
        acceleration had learnt. A loop of short fits then converges as one long fit does."""
        weights, parts = self._restored().params
        snapshot, outline, end = vars(self).get("_unfinished", (None, None, None))
        unchanged = snapshot and snapshot.matches(vars(self)) and outline == _outline(data)
        fields, objective = (
            tuple(p._asdict() for p in parts),
            getattr(self, "lower_bound_", -np.inf),
        )
        return Initial(weights, fields, objective, end if unchanged else None)

    def _checkpoint(
        self, features: Features, seed: int, start: Any, *context: Any
    ) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        # Without `families`, a call must keep the digest that it had before there were any.
        settings = self.get_params().items()
        shaping = sorted(
            (n, v) for n, v in settings if n not in _INCIDENTAL and (n != "families" or v)
        )
        call = type(self).__name__, shaping, features, context
        return Checkpoint(
            self.checkpoint, call, (None if self.random_state is None else seed, start)
        )

    def _parameter_attributes(self, fit: Fit, features: Features) -> dict[str, Any]:
        attributes = {
            "weights_": np.array(fit.params.weights[0]),
            "degenerate_": fit.model.degenerate(fit.params)[0],
            "algorithm_": self.algorithm,
            "converged_": fit.converged,
            "n_iter_": len(fit.history),
            "lower_bound_": fit.objective,
            "lower_bounds_": fit.history,
            "n_parameters_": fit.model.n_parameters,
            **features.attributes(),
        }
        return attributes | attributes_of(self._entries(), fit.model.groups, fit.params.parts)

    def _attributes(self, fit: Fit, features: Features, data: Prepared) -> dict[str, Any]:
        mean = fit.log_likelihood
        if np.isnan(mean):
            mean = float(evaluate(data.rows, *fit[:2], statistics=False).log_likelihood[0])
        if not np.isfinite(mean) and fit.history:
            raise FloatingPointError("a row's probability underflowed in every component")
        wide, spikes = fit.model.without_spikes(fit.params)
        adjusted = mean
        if spikes.any():
            adjusted = float(
                evaluate(data.rows, fit.model, wide, statistics=False).log_likelihood[0]
            )
        return self._parameter_attributes(fit, features) | {
            "log_likelihood_": mean * data.rows.count,
            "adjusted_log_likelihood_": adjusted * data.rows.count,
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
        model, (weights, parts) = fit.model, fit.params
        for group, part in zip(model.groups, parts):
            for caution in group.cautions(part, weights * data.rows.least_count):
                warn(caution)
        sizes = attributes["weights_"] * max(data.rows.least_count, data.weighing.n_rows)
        if (sizes < 0.5).any() and not only_weights_are_free(fit.model):
            warn(
                f"Empty component {check.flagged(range(len(sizes)), sizes < 0.5)}: it holds "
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


def _outline(data: Prepared) -> str:
    return digest_of((data.weighing, data.facts))
