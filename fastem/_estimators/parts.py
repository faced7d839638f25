"""Between an estimator's public arguments and attributes, and each family's own values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastem._estimators import arguments as check
from fastem._families.categorical import CategoricalFamily
from fastem._families.counts import MultinomialFamily, PoissonFamily
from fastem._families.family import Family
from fastem._families.gaussian import STRUCTURES, GaussianFamily, GaussianParams
from fastem._families.gaussian import prior as gaussian_prior
from fastem._families.gaussian.values import diagonals, factorise, precisions
from fastem._families.packing import MOST_LEVELS
from fastem._families.tabular import DEFAULT_ALPHA, TableParams
from fastem._types import Array


class Part(ABC):
    """One family's share of an estimator."""

    attributes: ClassVar[tuple[str, ...]]
    """Those that `restore` reads."""
    starts: ClassVar[dict[str, tuple[str, str]]]
    """For each name allowed in `fixed`: its starting argument, and its field of the parameters."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def absent(self) -> list[str]:
        """The attributes that `restore` needs, but that the estimator lacks."""
        return [n for n in self.attributes if n != "n_trials_" and not hasattr(self.estimator, n)]

    @abstractmethod
    def family(self, names: tuple[str, ...], fixed: frozenset[str]) -> Family:
        """The family as the arguments describe it, before it has seen any data."""

    @abstractmethod
    def given(self, family: Any, k: int) -> dict[str, Array]:
        """The starting values among the arguments, as fields of the family's parameters."""

    @abstractmethod
    def publish(self, family: Any, params: Any) -> dict[str, Any]:
        """The fitted attributes."""

    @abstractmethod
    def restore(self, family: Any, k: int) -> tuple[Family, Any]:
        """The family and its parameters, from attributes that a user may have edited."""


class GaussianPart(Part):
    attributes = ("means_", "covariances_", "precisions_cholesky_")
    starts: ClassVar = {
        "means": ("means_init", "means"),
        "covariances": ("precisions_init", "covariances"),
    }

    def absent(self) -> list[str]:
        """Covariances and factors each give the other."""
        absent = super().absent()
        return absent if len(absent) > 1 or absent == ["means_"] else []

    def family(self, names: tuple[str, ...], fixed: frozenset[str]) -> GaussianFamily:
        estimator, d = self.estimator, len(names)
        name = estimator.covariance_type
        if d == 1 and isinstance(name, str):
            name = {"E": "EEE", "V": "VVV"}.get(name, name)  # mclust's names for one column
        floor = estimator.variance_floor
        if (
            floor is not None
            and (floor := check.array("variance_floor", floor, (d,), ())).min() < 0
        ):
            raise check.refuse("variance_floor", "at least 0", estimator.variance_floor)
        return GaussianFamily(
            names=names,
            fixed=fixed,
            structure=STRUCTURES[check.choice("covariance_type", name, STRUCTURES)],
            reg_covar=check.non_negative("reg_covar", estimator.reg_covar, 0.0),
            variance_floor=floor,
            prior=_checked_prior(estimator.prior, d),
        )

    def _inward(self, name: str, family: GaussianFamily, k: int) -> Array:
        """A stack of covariances, precisions or factors, from its public shape."""
        d, kind = family.d, self.estimator.covariance_type
        shape = {"tied": (d, d), "diag": (k, d), "spherical": (k,)}.get(kind, (k, d, d))
        values = check.array(name, getattr(self.estimator, name), shape)
        if kind == "spherical":
            values = values[:, None].repeat(d, axis=1)
        elif len(shape) == 3 and family.structure.diagonal:
            values = values.diagonal(0, 1, 2).copy()
        values = values.reshape(1, -1, d, d)[:, :1] if family.structure.pooled else values[None]
        if diagonals(values).min() <= 0:
            raise ValueError(
                f"{name} must be positive definite, but its diagonal holds "
                f"{diagonals(values).min()}."
            )
        return values

    def _outward(self, values: Array, k: int) -> Array:
        kind, values = self.estimator.covariance_type, values[0]
        if kind in ("tied", "spherical", "diag"):
            return np.array(
                values[0] if kind == "tied" else values[:, 0] if kind == "spherical" else values,
                order="C",
            )
        matrices = values[:, None] * np.eye(values.shape[1]) if values.ndim == 2 else values
        return np.array(np.broadcast_to(matrices, (k, *matrices.shape[1:])), order="C")

    def given(self, family: GaussianFamily, k: int) -> dict[str, Array]:
        fields = {}
        if self.estimator.means_init is not None:
            fields["means"] = _checked_means("means_init", self.estimator.means_init, k, family.d)
        if self.estimator.precisions_init is not None:
            given = self._inward("precisions_init", family, k)
            # A computed inverse is a little lopsided, and one triangle alone is far less accurate.
            even = (given + given.swapaxes(2, 3)) / 2 if given.ndim == 4 else given
            covariances = precisions(factorise(even))
            scales = np.sqrt(diagonals(given))
            lopsided = (
                given.ndim == 4
                and np.abs(
                    (given - given.swapaxes(2, 3)) / scales[..., None] / scales[..., None, :]
                ).max()
                > 1e-5
            )
            factors = factorise(covariances)
            if lopsided or not np.isfinite(factors).all():
                raise ValueError("precisions_init must be symmetric and positive definite.")
            fields |= {
                "covariances": covariances,
                "factors": factors,
                "floored": np.zeros((1, k), bool),
            }
        return fields

    def publish(self, family: GaussianFamily, params: GaussianParams) -> dict[str, Any]:
        k = params.means.shape[1]
        return {
            "means_": np.array(params.means[0]),
            "covariances_": self._outward(params.covariances, k),
            "precisions_": self._outward(precisions(params.factors), k),
            "precisions_cholesky_": self._outward(params.factors, k),
        }

    def restore(self, family: GaussianFamily, k: int) -> tuple[Family, GaussianParams]:
        means = _checked_means("means_", self.estimator.means_, k, family.d)
        if not hasattr(self.estimator, "precisions_cholesky_"):
            covariances = self._inward("covariances_", family, k)
            if not np.isfinite(factors := factorise(covariances)).all():
                raise ValueError("covariances_ must be positive definite.")
            return family, GaussianParams(means, covariances, factors, np.zeros((1, k), bool))
        factors = self._inward("precisions_cholesky_", family, k)
        if hasattr(self.estimator, "covariances_"):
            covariances = self._inward("covariances_", family, k)
        else:
            covariances = precisions(factorise(precisions(factors)))
        if factors.ndim == 4 and np.tril(factors, -1).any():
            # scikit-learn takes any square root of the precision.
            factors = factorise(precisions(factorise(precisions(factors))))
            if not np.isfinite(factors).all():
                raise ValueError("precisions_cholesky_ must not be singular.")
        return family, GaussianParams(means, covariances, factors, np.zeros((1, k), bool))


def _checked_means(name: str, value: Any, k: int, d: int) -> Array:
    means = check.array(name, value, (k, d))
    if np.abs(means).max() > 1e141:
        raise ValueError(f"{name} holds {np.abs(means).max():.3g}, which is too large to square.")
    return means[None]


def _checked_prior(prior: Any, d: int) -> Mapping[str, Any] | None:
    if prior is None or (isinstance(prior, str) and prior == "default"):
        return None if prior is None else {}
    if not isinstance(prior, Mapping) or set(prior) - set(gaussian_prior.KEYS):
        raise check.refuse(
            "prior", f'None, "default", or a dict with keys among {gaussian_prior.KEYS}', prior
        )
    shapes: dict[str, Any] = {"mean": [(d,), ()], "scale": [(d, d), (d,), ()]}
    checked = {
        key: check.array(f'prior["{key}"]', value, *shapes[key])
        if key in shapes
        else check.non_negative(f'prior["{key}"]', value)
        for key, value in prior.items()
    }
    scale = np.asarray(checked.get("scale", 1.0))
    if (np.linalg.eigvalsh(scale) if scale.ndim == 2 else scale).min() <= 0:
        raise check.refuse('prior["scale"]', "positive definite", prior["scale"])
    return checked


class _TablePart(Part):
    starts: ClassVar = {"probabilities": ("probabilities_init", "values")}

    def _smoothing(self) -> dict[str, Any]:
        prior = self.estimator.prior
        if prior is not None and not isinstance(self.estimator._parts()[0], GaussianPart):
            check.choice("prior", prior, ["default"])
        return {
            "alpha": check.non_negative("alpha", self.estimator.alpha, DEFAULT_ALPHA),
            "prior": isinstance(prior, str),
        }

    @abstractmethod
    def _inward(self, name: str, family: Any, k: int) -> Array: ...

    def given(self, family: Any, k: int) -> dict[str, Array]:
        ((name, field),) = self.starts.values()
        return (
            {}
            if getattr(self.estimator, name) is None
            else {field: self._inward(name, family, k)[None]}
        )

    def publish(self, family: Any, params: TableParams) -> dict[str, Any]:
        return {self.attributes[0]: np.array(params.values[0])}

    def restore(self, family: Any, k: int) -> tuple[Family, TableParams]:
        return family, TableParams(self._inward(self.attributes[0], family, k)[None])


class CategoricalPart(_TablePart):
    attributes = ("probabilities_", "categories_")

    def family(self, names: tuple[str, ...], fixed: frozenset[str]) -> CategoricalFamily:
        unknown = check.choice(
            "handle_unknown", self.estimator.handle_unknown, ("error", "missing")
        )
        return CategoricalFamily(
            names=names, fixed=fixed, unknown_is_missing=unknown == "missing", **self._smoothing()
        )

    def _per_column(self, name: str, family: CategoricalFamily) -> Any:
        values = getattr(self.estimator, name)
        if not isinstance(values, list | tuple | np.ndarray) or len(values) != len(family.names):
            raise ValueError(
                f"{name} must be a list of {len(family.names)} arrays, one for each categorical "
                "column."
            )
        return values

    def _inward(self, name: str, family: CategoricalFamily, k: int) -> Array:
        tables = enumerate(zip(self._per_column(name, family), family.levels))
        return np.hstack(
            [check.distribution(f"{name}[{j}]", p, (k, len(levels))) for j, (p, levels) in tables]
        )

    def publish(self, family: CategoricalFamily, params: TableParams) -> dict[str, Any]:
        tables = [np.array(table) for table in family.by_column(params.values[0])]
        return {
            "categories_": [levels.copy() for levels in family.levels],
            "probabilities_": tables,
        }

    def restore(self, family: CategoricalFamily, k: int) -> tuple[Family, TableParams]:
        levels = tuple(np.array(column) for column in self._per_column("categories_", family))
        for j, column in enumerate(levels):
            if column.ndim != 1 or not 0 < len(set(column.tolist())) == len(column) <= MOST_LEVELS:
                raise ValueError(f"categories_[{j}] must be a 1-D array of distinct levels.")
        return super().restore(family.with_levels(levels), k)


class MultinomialPart(_TablePart):
    attributes = ("probabilities_", "n_trials_")

    def family(self, names: tuple[str, ...], fixed: frozenset[str]) -> MultinomialFamily:
        return MultinomialFamily(names=names, fixed=fixed, **self._smoothing())

    def _inward(self, name: str, family: Family, k: int) -> Array:
        return check.distribution(name, getattr(self.estimator, name), (k, len(family.names)))

    def publish(self, family: MultinomialFamily, params: TableParams) -> dict[str, Any]:
        return super().publish(family, params) | {"n_trials_": family.trials}

    def restore(self, family: MultinomialFamily, k: int) -> tuple[Family, TableParams]:
        trials = check.integer("n_trials_", getattr(self.estimator, "n_trials_", 1), 0)
        if trials > 2**62:
            raise check.refuse("n_trials_", "at most 2**62", trials)
        return super().restore(replace(family, trials=trials), k)


class PoissonPart(_TablePart):
    attributes = ("rates_",)
    starts: ClassVar = {"rates": ("rates_init", "values")}

    def family(self, names: tuple[str, ...], fixed: frozenset[str]) -> PoissonFamily:
        return PoissonFamily(names=names, fixed=fixed, **self._smoothing())

    def _inward(self, name: str, family: Family, k: int) -> Array:
        rates = check.array(name, getattr(self.estimator, name), (k, len(family.names)))
        if rates.min() < 0:
            raise ValueError(f"{name} must not be negative, but holds {rates.min()}.")
        return rates
