"""Maximum-likelihood and EM estimation for large Gaussian mixtures and categorical counts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastem import families as families
    from fastem._estimators.caution import DegenerateFitWarning as DegenerateFitWarning
    from fastem._estimators.loading import load as load
    from fastem._estimators.mixtures import CategoricalMixture as CategoricalMixture
    from fastem._estimators.mixtures import GaussianMixture as GaussianMixture
    from fastem._estimators.mixtures import Mixture as Mixture
    from fastem._estimators.mixtures import MultinomialMixture as MultinomialMixture
    from fastem._estimators.precompile import precompile as precompile
    from fastem._estimators.selection import Selection as Selection
    from fastem._estimators.selection import select as select
    from fastem._estimators.streaming import CategoricalStats as CategoricalStats
    from fastem._estimators.streaming import GaussianStats as GaussianStats
    from fastem._sources import scan as scan

__version__ = "0.1.0"

# Names load on first use, so that `fastem --help` waits for neither Numba nor scikit-learn.
_HOMES = {
    "GaussianMixture": "_estimators.mixtures",
    "CategoricalMixture": "_estimators.mixtures",
    "MultinomialMixture": "_estimators.mixtures",
    "Mixture": "_estimators.mixtures",
    "GaussianStats": "_estimators.streaming",
    "CategoricalStats": "_estimators.streaming",
    "select": "_estimators.selection",
    "Selection": "_estimators.selection",
    "load": "_estimators.loading",
    "scan": "_sources",
    "precompile": "_estimators.precompile",
    "DegenerateFitWarning": "_estimators.caution",
}
__all__ = [*_HOMES, "families"]


def __getattr__(name: str) -> Any:
    if name == "families":
        return import_module("fastem.families")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastem' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"fastem.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
