"""Problems whose groups anyone can see, and how often a default fit finds them."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import oddities, starts, ties
from .scoring import PROBLEMS, Problem

__all__ = ["PROBLEMS", "oddities", "solved", "starts", "ties"]


def solved(problem: Problem, library: Any, seeds: Iterable[int], **shape: Any) -> list[bool]:
    with warnings.catch_warnings(action="ignore"):
        return [bool(problem.pose(library, np.random.default_rng(s), **shape)) for s in seeds]
