"""Between Gaussian parameters and the shapes in which users give and see them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem import _checks as check
from fastem._engine.group import LARGEST
from fastem._engine.scores import Label
from fastem._types import Array
from fastem.families.gaussian.structures import Structure
from fastem.families.gaussian.values import GaussianParams, diagonals, factorise, precisions


class Shapes(NamedTuple):
    """scikit-learn's for its four covariance types, and whole matrices for mclust's."""

    covariance_type: str
    structure: Structure
    k: int
    d: int

    @property
    def covariances(self) -> tuple[int, ...]:
        k, d = self.k, self.d
        return {"tied": (d, d), "diag": (k, d), "spherical": (k,)}.get(
            self.covariance_type, (k, d, d)
        )

    def _means(self, name: str, value: Any) -> Array:
        means = check.array(name, value, (self.k, self.d))
        if (largest := np.abs(means).max()) > 10 * LARGEST:
            raise ValueError(f"{name} holds {largest:.3g}, which is too large to square.")
        return means[None]

    def _inward(self, name: str, value: Any) -> Array:
        """A stack of covariances, precisions or factors."""
        values, d = check.array(name, value, self.covariances), self.d
        if self.covariance_type == "spherical":
            values = values[:, None].repeat(d, axis=1)
        elif values.ndim == 3 and self.structure.diagonal:
            values = values.diagonal(0, 1, 2).copy()
        values = values.reshape(1, -1, d, d)[:, :1] if self.structure.pooled else values[None]
        if (least := diagonals(values).min()) <= 0:
            raise ValueError(f"{name} must be positive definite, but its diagonal holds {least}.")
        return values

    def _outward(self, stack: Array) -> Array:
        values = stack[0]
        if self.covariance_type in ("tied", "spherical"):
            values = values[0] if self.covariance_type == "tied" else values[:, 0]
        elif self.covariance_type != "diag" and self.structure.diagonal:
            values = values[:, None] * np.eye(self.d)
        return np.array(np.broadcast_to(values, self.covariances), order="C")

    def initial(self, values: Mapping[str, Any], spelling: str) -> dict[str, Array]:
        fields = {}
        if "means" in values:
            fields["means"] = self._means(spelling.format("means"), values["means"])
        if "precisions" not in values:
            return fields
        given = even = self._inward(name := spelling.format("precisions"), values["precisions"])
        if not self.structure.diagonal:
            # A computed inverse is a little lopsided, and one triangle alone is far less accurate.
            even = (given + given.swapaxes(2, 3)) / 2
            scales = np.sqrt(diagonals(given))
            if np.abs((given - even) / scales[..., None] / scales[..., None, :]).max() > 5e-6:
                raise ValueError(f"{name} must be symmetric and positive definite.")
        covariances = precisions(factorise(even))
        if not np.isfinite(factors := factorise(covariances)).all():
            raise ValueError(f"{name} must be symmetric and positive definite.")
        floored = np.zeros((1, self.k), bool)
        return fields | {"covariances": covariances, "factors": factors, "floored": floored}

    def published(self, params: GaussianParams) -> dict[str, Any]:
        return {
            "means": np.array(params.means[0]),
            "covariances": self._outward(params.covariances),
            "precisions": self._outward(precisions(params.factors)),
            "precisions_cholesky": self._outward(params.factors),
        }

    def restored(self, values: Mapping[str, Any], spelling: str) -> GaussianParams:
        """Covariances and factors each give the other."""
        means = self._means(spelling.format("means"), values["means"])
        covariances, factors = (
            self._inward(spelling.format(key), values[key]) if key in values else None
            for key in ("covariances", "precisions_cholesky")
        )
        if factors is None:
            assert covariances is not None
            if not np.isfinite(factors := factorise(covariances)).all():
                raise ValueError(f"{spelling.format('covariances')} must be positive definite.")
        if covariances is None:
            covariances = precisions(factorise(precisions(factors)))
        if not self.structure.diagonal and np.tril(factors, -1).any():
            # scikit-learn takes any square root of the precision.
            factors = factorise(precisions(factorise(precisions(factors))))
            if not np.isfinite(factors).all():
                raise ValueError(f"{spelling.format('precisions_cholesky')} must not be singular.")
        return GaussianParams(means, covariances, factors, np.zeros((1, self.k), bool))

    def distinct(self, covariances: Array, columns: list[Any]) -> tuple[list[Label], Array]:
        """The entries that are parameters, with their labels."""
        if self.structure.spherical:
            return [(None, "variance", None)], covariances[:, :1]
        if self.structure.diagonal:
            return [(column, "variance", None) for column in columns], covariances
        i, j = np.triu_indices(self.d)
        labels: list[Label] = [
            (columns[a], "variance", None) if a == b else (columns[a], "covariance", columns[b])
            for a, b in zip(i, j)
        ]
        return labels, covariances[:, i, j]

    def unpacked(self, distinct: Array) -> Array:
        if self.covariance_type in ("diag", "spherical"):
            return distinct.reshape(self.covariances)
        i, j = np.diag_indices(self.d) if self.structure.diagonal else np.triu_indices(self.d)
        matrices = np.zeros(self.covariances)
        matrices[..., i, j] = matrices[..., j, i] = distinct
        return matrices
