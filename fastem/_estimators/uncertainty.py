"""Standard errors, in the shapes of the attributes or as a table."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem._estimators import arguments as check
from fastem._estimators.caution import DegenerateFitWarning
from fastem._estimators.fitted import FittedMixture, Restored
from fastem._families.categorical import CategoricalFamily
from fastem._families.gaussian import GaussianFamily
from fastem._inference.scores import FIXED
from fastem._types import Array, Data

if TYPE_CHECKING:
    from fastem._inference.standard_errors import Errors

_Label = tuple[Any, str, Any]  # column, parameter, level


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
        return {
            name: self._shaped(restored, name, [g.errors for g in groups if g.attribute == name])
            for name in dict.fromkeys(group.attribute for group in groups)
        }

    def table(
        self, X: Data, sample_weight: Any = None, *, method: str = "sandwich", labels: Any = None
    ) -> list[dict[str, Any]]:
        """A dict for each parameter, with `component`, `column`, `parameter`, `level`, `estimate`,
        `standard_error`, and the `reason` if it has none. Pass the rows that were fitted."""
        restored, groups = self._errors(X, method, sample_weight, labels)
        described = {name: (names, values) for name, names, values in _described(restored)}
        rows = []
        for group in sorted(groups, key=lambda group: group.component is None):
            names, estimates = described[group.attribute]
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
        from fastem._inference.standard_errors import METHODS, check_supported, standard_errors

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

    def _shaped(self, restored: Restored, name: str, rows: list[Array]) -> Any:
        errors, families = np.array(rows), restored.model.families
        for family in families:
            if name == "probabilities_" and isinstance(family, CategoricalFamily):
                return [np.array(column) for column in family.by_column(errors)]
        shape, first = np.shape(getattr(self, name)), families[0]
        if isinstance(first, GaussianFamily) and name == "covariances_":
            return _unpacked(first, errors, shape)
        return errors.reshape(shape)


def _unpacked(family: GaussianFamily, errors: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) < 3 and not family.structure.pooled:
        return errors.reshape(shape)
    i, j = np.diag_indices(family.d) if family.structure.diagonal else np.triu_indices(family.d)
    matrices = np.zeros(shape)
    matrices[..., i, j] = matrices[..., j, i] = errors
    return matrices


def _described(restored: Restored) -> Iterator[tuple[str, list[_Label], Array]]:
    """Each attribute's name, labels and (components, values) estimates, ordered like `Errors`."""
    layout, (weights, parts) = restored.layout, restored.params
    yield "weights_", [(None, "weight", None)], weights.T
    for family, params, group in zip(restored.model.families, parts, layout.groups):
        columns = [layout.names[c] if layout.names else c for c in group]
        if isinstance(family, GaussianFamily):
            yield "means_", [(column, "mean", None) for column in columns], params.means[0]
            yield "covariances_", *_covariances(family, columns, params.covariances[0])
            continue
        name = family.parameter  # type: ignore[attr-defined]
        levels = getattr(family, "levels", [np.array([None])] * len(columns))
        kind = "rate" if name == "rates" else "probability"
        labels = [(c, kind, level) for c, own in zip(columns, levels) for level in own.tolist()]
        yield name + "_", labels, params.values[0]


def _covariances(
    family: GaussianFamily, columns: list[Any], values: Array
) -> tuple[list[_Label], Array]:
    if family.structure.spherical:
        return [(None, "variance", None)], values[:, :1]
    if family.structure.diagonal:
        return [(column, "variance", None) for column in columns], values
    i, j = np.triu_indices(family.d)
    labels: list[_Label] = [
        (columns[a], "variance", None) if a == b else (columns[a], "covariance", columns[b])
        for a, b in zip(i, j)
    ]
    return labels, values[:, i, j]
