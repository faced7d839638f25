"""Maximum-likelihood and EM estimation for large Gaussian mixtures and categorical counts."""

# Names load on first use, so that `fastem --help` waits for neither Numba nor scikit-learn.
lazy import fastem.families as families
lazy from fastem._estimators.caution import DegenerateFitWarning
lazy from fastem._estimators.loading import load
lazy from fastem._estimators.mixtures import (
    CategoricalMixture,
    GaussianMixture,
    Mixture,
    MultinomialMixture,
)
lazy from fastem._estimators.precompile import precompile
lazy from fastem._estimators.selection import Selection, select
lazy from fastem._estimators.streaming import CategoricalStats, GaussianStats
lazy from fastem._sources import scan

__version__ = "0.1.0"
__all__ = [
    "CategoricalMixture",
    "CategoricalStats",
    "DegenerateFitWarning",
    "GaussianMixture",
    "GaussianStats",
    "Mixture",
    "MultinomialMixture",
    "Selection",
    "families",
    "load",
    "precompile",
    "scan",
    "select",
]
