"""The four estimators. docs/reference.md describes every argument and attribute."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from fastem._estimators import arguments as check
from fastem._estimators.base import BaseMixture
from fastem._estimators.caution import warn
from fastem._estimators.columns import Layout, Positions, free_columns
from fastem._estimators.parts import (
    CategoricalPart,
    GaussianPart,
    MultinomialPart,
    Part,
    PoissonPart,
)
from fastem._fitting.fit import Fit, measure
from fastem._fitting.prediction import Predictor
from fastem._fitting.preparation import Prepared
from fastem._fitting.weighing import UNKNOWN
from fastem._inference import latent_class
from fastem._inference.criteria import relative_entropy
from fastem._sources import Table
from fastem._types import Array


class GaussianMixture(BaseMixture):
    """A mixture of Gaussians, with the interface of scikit-learn's.

    `covariance_type` is "full", "tied", "diag", "spherical", or one of mclust's 14 names. Fitting
    sets `weights_`, `means_`, `covariances_`, `precisions_` and `precisions_cholesky_`. NaN is
    missing.

    >>> heights = [[160.0], [162.0], [179.0], [181.0], [183.0]]
    >>> GaussianMixture(2, random_state=0).fit(heights).means_.round(1).ravel()
    array([181., 161.])
    """

    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        reg_covar: float | None = None,
        variance_floor: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        algorithm: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        weight_kind: str = "auto",
        prior: Any = None,
        fixed: Collection[str] = (),
        n_threads: int | None = None,
        memory_limit: str | int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep_arguments(locals())

    def _parts(self) -> tuple[Part, ...]:
        return (GaussianPart(self),)


class CategoricalMixture(BaseMixture):
    """A latent class model: within a class, columns are independent and each has its own levels.

    Fitting sets `weights_`, and `categories_` and `probabilities_` with one entry for each column.
    It also sets `g_squared_`, `degrees_of_freedom_`, `relative_entropy_` and `identified_`.
    """

    categories_: list[Array]
    probabilities_: list[Array]
    g_squared_: float
    degrees_of_freedom_: float
    relative_entropy_: float
    identified_: bool

    def __init__(
        self,
        n_components: int = 1,
        *,
        alpha: float | None = None,
        probabilities_init: Any = None,
        handle_unknown: str = "error",
        algorithm: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        weight_kind: str = "auto",
        prior: Any = None,
        fixed: Collection[str] = (),
        n_threads: int | None = None,
        memory_limit: str | int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep_arguments(locals())

    def _parts(self) -> tuple[Part, ...]:
        return (CategoricalPart(self),)

    def _attributes(self, fit: Fit, layout: Layout, data: Prepared) -> dict[str, Any]:
        model, rows = fit.model, data.rows
        n_levels = model.families[0].packing.n_levels  # type: ignore[attr-defined]
        (measured,) = measure(rows, [fit])
        goodness = {
            "g_squared_": latent_class.g_squared(Predictor(model, fit.params), rows),
            "degrees_of_freedom_": latent_class.degrees_of_freedom(
                n_levels, rows.count, model.n_parameters
            ),
            "relative_entropy_": relative_entropy(measured.entropy[0], model.n_components),
            "identified_": "probabilities" in model.families[0].fixed
            or data.weighing.n_labelled > 0
            or latent_class.identified(n_levels, model.n_components),
        }
        if data.weight_kind == UNKNOWN:
            goodness |= dict.fromkeys(["g_squared_", "degrees_of_freedom_"], math.nan)
        fit = fit._replace(log_likelihood=float(measured.log_likelihood[0]))
        return super()._attributes(fit, layout, data) | goodness

    def _warn(self, fit: Fit, attributes: dict[str, Any], data: Prepared) -> None:
        super()._warn(fit, attributes, data)
        if not attributes["identified_"]:
            warn(
                f"The model is not identified: with {fit.model.n_components} classes on these "
                "columns, "
                "other parameters fit exactly as well. Use fewer classes or more columns."
            )


class MultinomialMixture(BaseMixture):
    """A mixture of multinomials over rows of counts, dense or sparse.

    Fitting sets `weights_` and `probabilities_`. Scores include the multinomial coefficient.
    """

    probabilities_: Array
    n_trials_: int

    def __init__(
        self,
        n_components: int = 1,
        *,
        alpha: float | None = None,
        probabilities_init: Any = None,
        algorithm: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        weight_kind: str = "auto",
        prior: Any = None,
        fixed: Collection[str] = (),
        n_threads: int | None = None,
        memory_limit: str | int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep_arguments(locals())

    def _parts(self) -> tuple[Part, ...]:
        return (MultinomialPart(self),)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


class Mixture(BaseMixture):
    """A mixture over Gaussian, categorical and Poisson columns, each given by name or number.

    Within a component the three kinds are independent. Fitting sets the attributes of each kind
    that is present, `rates_` for Poisson columns, and `columns_`, each kind's positions among the
    features.
    """

    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    categories_: list[Array]
    probabilities_: list[Array]
    rates_: Array
    columns_: dict[str, list[int]]

    def __init__(
        self,
        n_components: int = 1,
        *,
        gaussian: Sequence[str | int] = (),
        categorical: Sequence[str | int] = (),
        poisson: Sequence[str | int] = (),
        covariance_type: str = "full",
        reg_covar: float | None = None,
        variance_floor: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        alpha: float | None = None,
        probabilities_init: Any = None,
        handle_unknown: str = "error",
        rates_init: Any = None,
        algorithm: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        weight_kind: str = "auto",
        prior: Any = None,
        fixed: Collection[str] = (),
        n_threads: int | None = None,
        memory_limit: str | int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep_arguments(locals())

    def _kinds(self) -> dict[str, Sequence[str | int]]:
        kinds = {}
        for kind in _PARTS:
            columns = getattr(self, kind)
            columns = (
                () if columns is None else [columns] if isinstance(columns, str | int) else columns
            )
            if not isinstance(columns, Collection):
                raise check.refuse(kind, "a list of column names or numbers", columns)
            kinds[kind] = list(columns)
        if not any(kinds.values()):
            raise ValueError("Name the columns to model in gaussian=, categorical= or poisson=.")
        return {kind: columns for kind, columns in kinds.items() if columns}

    def _parts(self) -> tuple[Part, ...]:
        return tuple(_PARTS[kind](self) for kind in self._kinds())

    def _choose_columns(
        self, table: Table, taken: tuple[Any, ...]
    ) -> tuple[tuple[int, ...], Positions]:
        columns = tuple(
            tuple(f for c in group for f in table.features(table.position(c)))
            for group in self._kinds().values()
        )
        uses = Counter(column for group in columns for column in group)
        for column in (column for column, n in uses.items() if n > 1):
            raise ValueError(
                f"{table.place(None, column)} is named twice. Give each column one kind."
            )
        # Without names, later tables are matched by position, so unused columns keep their places.
        unused = () if table.names else free_columns(table, taken)
        order = {feature: (c, feature) for c, span in table.elements.items() for feature in span}
        return tuple(sorted({*uses, *unused}, key=lambda c: order.get(c, (c, 0)))), columns

    def _parameter_attributes(self, fit: Fit, layout: Layout) -> dict[str, Any]:
        columns = {kind: list(group) for kind, group in zip(self._kinds(), layout.groups)}
        return super()._parameter_attributes(fit, layout) | {"columns_": columns}


_PARTS: dict[str, Any] = {
    "gaussian": GaussianPart,
    "categorical": CategoricalPart,
    "poisson": PoissonPart,
}
