"""Maximum-likelihood and EM estimation for large Gaussian mixtures and categorical counts."""

from fastem._estimators.base import DegenerateFitWarning
from fastem._estimators.mixtures import (
    CategoricalMixture,
    GaussianMixture,
    Mixture,
    MultinomialMixture,
)
from fastem._estimators.model_file import load
from fastem._estimators.selection import Selection, select
from fastem._estimators.streaming import CategoricalStats, GaussianStats
from fastem._sources import scan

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
    "load",
    "scan",
    "select",
]
