"""Gaussian columns."""

from fastem._families.gaussian.family import GaussianFamily
from fastem._families.gaussian.structures import STRUCTURES, Structure
from fastem._families.gaussian.values import GaussianMoments, GaussianParams

__all__ = ["STRUCTURES", "GaussianFamily", "GaussianMoments", "GaussianParams", "Structure"]
