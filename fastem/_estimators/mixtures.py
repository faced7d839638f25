"""The four estimators. docs/reference.md describes every argument and attribute."""

import math
import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from fastem._engine.encoding import Positions
from fastem._engine.expectation import evaluate
from fastem._engine.group import Group
from fastem._engine.prediction import Predictor
from fastem._engine.weighing import UNKNOWN
from fastem._estimators.base import BaseMixture
from fastem._estimators.caution import warn
from fastem._estimators.columns import Features, free_columns
from fastem._estimators.groups import Entry, column_list, listed_entries
from fastem._fitting.preparation import Prepared
from fastem._fitting.recipe import Fit
from fastem._inference.criteria import relative_entropy
from fastem._sources import Source
from fastem._types import Array
from fastem.families import Categorical, Family, Gaussian, Multinomial, Poisson
from fastem.families.categorical import latent_class


class GaussianMixture(BaseMixture):
    """A mixture of Gaussians, with the interface of scikit-learn's.

    `covariance_type` is "full", "tied", "diag", "spherical", or one of mclust's 14 names. Fitting
    sets `weights_`, `means_`, `covariances_`, `precisions_` and `precisions_cholesky_`. NaN is
    missing.

    >>> heights = [[160.0], [162.0], [179.0], [181.0], [183.0]]
    >>> GaussianMixture(2, random_state=0).fit(heights).means_.round(1).ravel()
    array([181., 161.])
    """

    covariance_type: Any
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    resolution_: Array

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

    def _entries(self) -> Sequence[Entry]:
        return [Entry("gaussian", Gaussian(self.covariance_type))]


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

    def _entries(self) -> Sequence[Entry]:
        return [Entry("categorical", Categorical())]

    def _attributes(self, fit: Fit, features: Features, data: Prepared) -> dict[str, Any]:
        model, rows = fit.model, data.rows
        n_levels = model.groups[0].packing.n_levels  # type: ignore[attr-defined]
        measured = evaluate(rows, model, fit.params, statistics=False, entropy=True)
        goodness = {
            "g_squared_": latent_class.g_squared(Predictor(model, fit.params), rows),
            "degrees_of_freedom_": latent_class.degrees_of_freedom(
                n_levels, rows.count, model.n_parameters
            ),
            "relative_entropy_": relative_entropy(measured.entropy[0], model.n_components),
            "identified_": "probabilities" in model.groups[0].fixed
            or data.weighing.n_labelled > 0
            or latent_class.identified(n_levels, model.n_components),
        }
        if data.weight_kind == UNKNOWN:
            goodness |= dict.fromkeys(["g_squared_", "degrees_of_freedom_"], math.nan)
        fit = fit._replace(log_likelihood=float(measured.log_likelihood[0]))
        return super()._attributes(fit, features, data) | goodness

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

    def _entries(self) -> Sequence[Entry]:
        return [Entry("multinomial", Multinomial())]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


class Mixture(BaseMixture):
    """A mixture over groups of columns, which are independent within a component.

    `families` lists (name, family, columns), and fitting gives each an entry in `params_`. The
    short forms `gaussian`, `categorical` and `poisson` also set their own attributes, such as
    `means_` and `rates_`. `columns_` has each group's positions among the features.
    """

    families: Any = ()
    covariance_type: Any
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    resolution_: Array
    categories_: list[Array]
    probabilities_: list[Array]
    rates_: Array
    columns_: dict[str, list[int]]
    group_params_: dict[str, dict[str, Any]]
    group_support_: dict[str, dict[str, Any]]

    def __init__(
        self,
        n_components: int = 1,
        *,
        families: Sequence[tuple[str, Family | Group, Sequence[str | int]]] = (),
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

    def _entries(self) -> Sequence[Entry]:
        short = {
            "gaussian": Gaussian(self.covariance_type),
            "categorical": Categorical(),
            "poisson": Poisson(),
        }
        entries = [Entry(n, group, column_list(n, getattr(self, n))) for n, group in short.items()]
        entries = [entry for entry in entries if entry.columns] + listed_entries(self.families)
        if not entries:
            raise ValueError(
                "Name the columns to model in gaussian=, categorical=, poisson= or families=."
            )
        gaussians = [entry.short for entry in entries if isinstance(entry.group, Gaussian)]
        if gaussians and not any(gaussians) and self.covariance_type != "full":
            raise ValueError(
                "covariance_type is for gaussian=. In families=, pass it to Gaussian()."
            )
        for name, n in Counter(entry.name for entry in entries).most_common(1):
            if n > 1:
                raise ValueError(f'Two groups are named "{name}". Give each a name of its own.')
        return entries

    def _features_to_go_on_with(self) -> Features:
        entries, fitted = self._entries(), getattr(self, "columns_", {})
        same = [entry.name for entry in entries] == list(fitted)
        names = [name.casefold() for name in getattr(self, "feature_names_in_", ())]
        for entry, own in zip(entries, fitted.values() if names else ()):
            known = {name for c in own for name in (names[c], names[c].rpartition("[")[0])}
            same &= {c.casefold() for c in entry.columns if isinstance(c, str)} <= known
        if not same:
            raise ValueError(
                "The groups or their columns are not those of the fit to go on from. Put them "
                "back, or fit afresh."
            )
        return super()._features_to_go_on_with()

    def _choose_columns(
        self, source: Source, taken: tuple[Any, ...]
    ) -> tuple[tuple[int, ...], Positions]:
        def found(columns: Sequence[str | int]) -> tuple[int, ...]:
            return tuple(f for c in columns for f in source.features(source.position(c)))

        entries = self._entries()
        columns = tuple(found([*entry.columns, *entry.group.conditions]) for entry in entries)
        uses = Counter(column for entry in entries for column in found(entry.columns))
        for own in columns:  # a column that is only read may serve several groups
            uses |= Counter(own)
        for column in (column for column, n in uses.items() if n > 1):
            raise ValueError(
                f"{source.place(None, column)} is named twice. Give each column one kind."
            )
        # Without names, later tables are matched by position, so unused columns keep their places.
        unused = () if source.names else free_columns(source, taken)
        order = {feature: (c, feature) for c, span in source.elements.items() for feature in span}
        return tuple(sorted({*uses, *unused}, key=lambda c: order.get(c, (c, 0)))), columns

    def _parameter_attributes(self, fit: Fit, features: Features) -> dict[str, Any]:
        columns = {entry.name: list(own) for entry, own in zip(self._entries(), features.groups)}
        return super()._parameter_attributes(fit, features) | {"columns_": columns}
