"""Standard errors, in the shapes of the attributes or as a table."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import _checks as check
from fastem._engine.scores import FIXED, Label
from fastem._estimators.caution import DegenerateFitWarning
from fastem._estimators.fitted import FittedMixture, Restored
from fastem._types import Array, Data
lazy from fastem._inference.standard_errors import METHODS, Errors, check_supported, standard_errors


class UncertaintyMixin(FittedMixture):
    algorithm: Any

    def standard_errors(
        self, X: Data, method: str = "sandwich", sample_weight: Any = None, labels: Any = None
    ) -> dict[str, Any]:
        """A dict from attribute name to errors of the same shape. Pass the rows that were fitted,
        with their weights and labels.

        "sandwich" holds even if the model is imperfect; "hessian" and "opg" (the outer product of
        scores) assume that it is right. A parameter on the boundary or not identified gets NaN.
        """
        restored, groups = self._errors(X, method, sample_weight, labels)
        reasons = Counter(r for group in groups for r in group.reasons if r not in ("", FIXED))
        if reasons:
            counts = "; ".join(f"{reason}: {n:,}" for reason, n in reasons.items())
            message = f"Some standard errors are NaN ({counts}). table(X) gives each one's reason."
            warnings.warn(message, DegenerateFitWarning, stacklevel=2)
        shaped: dict[str, Any] = {}
        for (index, key), found in _by_parameter(groups).items():
            errors, k = np.array([each.errors for each in found]), len(self.weights_)
            if index is None:
                shaped["weights_"] = errors.ravel()
                continue
            entry, errors = (
                self._entries()[index],
                restored.model.groups[index].shaped(key, errors, k),
            )
            if entry.short:
                shaped[f"{key}_"] = errors
            else:
                shaped.setdefault("params_", {}).setdefault(entry.name, {})[key] = errors
        return shaped

    def table(
        self, X: Data, sample_weight: Any = None, *, method: str = "sandwich", labels: Any = None
    ) -> list[dict[str, Any]]:
        """A dict for each parameter, with `component`, `column`, `parameter`, `level`, `estimate`,
        `standard_error`, and the `reason` if it has none. Pass the rows that were fitted."""
        restored, groups = self._errors(X, method, sample_weight, labels)
        described = _estimates(restored)
        rows = []
        for group in sorted(groups, key=lambda group: group.component is None):
            names, estimates = described[group.group, group.key]
            values = estimates[group.component or 0].tolist(), group.errors.tolist(), group.reasons
            rows += [
                {"component": group.component, "column": column, "parameter": kind, "level": level}
                | {"estimate": estimate, "standard_error": error, "reason": reason or None}
                for (column, kind, level), estimate, error, reason in zip(names, *values)
            ]
        return rows

    def _errors(
        self, X: Data, method: str, sample_weight: Any, labels: Any
    ) -> tuple[Restored, list[Errors]]:
        check.choice("method", method, METHODS)
        check_supported(self._restored().predictor)
        if getattr(self, "algorithm_", self.algorithm) == "hard":
            raise ValueError(
                'There are no standard errors after algorithm="hard", which does not maximise the '
                'likelihood. Fit with algorithm="auto", or use a bootstrap.'
            )
        if labels is None:
            self._check_labelled(0)
        restored, data = self._open(X, sample_weight, labels=labels)
        kind = self._asked_kind(getattr(self, "weight_kind_", None))
        degenerate = np.broadcast_to(getattr(self, "degenerate_", False), len(self.weights_))
        found = standard_errors(restored.predictor, degenerate, data, method, kind)
        self._check_labelled(found.n_labelled)
        if found.shortfall:
            warnings.warn(
                f"These rows' log-likelihood is about {found.shortfall:.3g} below its maximum, "
                "so the standard errors may be wrong. Pass the rows, weights and labels that were "
                "fitted, after a converged fit.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return restored, found.groups

    def _check_labelled(self, n_labelled: int) -> None:
        fitted = getattr(self, "n_labelled_", n_labelled)
        if (fitted > 0) != (n_labelled > 0):
            raise ValueError(
                f"The model was fitted with {fitted:,} labelled rows, but these have "
                f"{n_labelled:,}. Pass the labels that fit had, since they change the errors."
            )


def _by_parameter(groups: list[Errors]) -> dict[tuple[int | None, str], list[Errors]]:
    found: dict[tuple[int | None, str], list[Errors]] = {}
    for each in groups:
        found.setdefault((each.group, each.key), []).append(each)
    return found


def _estimates(restored: Restored) -> dict[tuple[int | None, str], tuple[list[Label], Array]]:
    """Labels and (components, values) estimates, keyed and ordered like `Errors`."""
    features, (weights, parts) = restored.features, restored.params
    found: Any = {(None, "weights"): ([(None, "weight", None)], weights.T)}
    for index, (group, params, own) in enumerate(
        zip(restored.model.groups, parts, features.groups)
    ):
        columns = [features.names[c] if features.names else c for c in own]
        found |= {(index, key): pair for key, pair in group.estimates(params, columns).items()}
    return found
