"""The tables of cases that the race and the asv suite share."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import data


def count(n: int) -> str:
    """1000000 -> '1M'."""
    if n >= 1_000_000 and n % 1_000_000 == 0:
        return f"{n // 1_000_000}M"
    return f"{n // 1000}k" if n >= 10_000 and n % 1000 == 0 else f"{n:,}"


class Start(NamedTuple):
    """Gaussian parameters, in scikit-learn's shapes."""

    covariance: str
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def arguments(self) -> dict[str, Any]:
        """Textbook EM from here with no early stop, for scikit-learn and fastem alike."""
        invert = np.linalg.inv if self.covariance in ("full", "tied") else np.reciprocal
        return {
            "n_components": len(self.weights),
            "covariance_type": self.covariance,
            "weights_init": self.weights,
            "means_init": self.means,
            "precisions_init": invert(self.covariances),
            "tol": 0,
        }


class Blobs(NamedTuple):
    covariance: str
    n_rows: int
    columns: int
    k: int
    dtype: str = "float64"

    def __repr__(self) -> str:
        shape = f"{count(self.n_rows)} x {self.columns}"
        return f"{self.covariance}, {shape}, k={self.k}, {self.dtype}"

    def rows(self) -> np.ndarray:
        return data.blobs(self.n_rows, self.columns, self.k, self.dtype)

    def start(self) -> Start:
        """Near the true centres, but far enough off that every iteration moves the score."""
        k, d = self.k, self.columns
        means = data.centres(d, k) + np.random.default_rng(3).normal(0, d**-0.5, (k, d))
        unit = {
            "full": np.tile(np.eye(d), (k, 1, 1)),
            "tied": np.eye(d),
            "diag": np.ones((k, d)),
            "spherical": np.ones(k),
        }
        return Start(self.covariance, np.full(k, 1 / k), means, unit[self.covariance])


class Items(NamedTuple):
    kind: str
    k: int
    missing: float = 0.0
    n_rows: int = 1_000_000

    def __repr__(self) -> str:
        holes = f", {self.missing:.0%} missing" if self.missing else ""
        return f"{count(self.n_rows)} x {len(self.levels)} {self.kind} items, k={self.k}{holes}"

    @property
    def levels(self) -> list[int]:
        return LEVELS[self.kind]

    def rows(self) -> np.ndarray:
        return data.with_holes(data.answers(self.n_rows, self.levels, self.k), self.missing)

    def start(self) -> list[np.ndarray]:
        return data.profiles(self.levels, self.k, seed=3)


class Real(NamedTuple):
    name: str
    rows: Callable[[], np.ndarray]
    k: int

    def __repr__(self) -> str:
        return f"{self.name}, k={self.k}"


GAUSSIAN = [
    Blobs(*shape, dtype)
    for dtype in ("float64", "float32")
    for shape in [
        ("full", 1_000_000, 2, 4),
        ("full", 1_000_000, 8, 16),
        ("full", 200_000, 32, 32),
        ("full", 50_000, 128, 16),
        ("diag", 1_000_000, 16, 16),
        ("diag", 100_000, 64, 256),
    ]
]
TYPICAL = Blobs("full", 1_000_000, 8, 16)
COVARIANCES = ["full", "tied", "diag", "spherical"]
MCLUST = ["EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"]
MCLUST += ["VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"]

LEVELS = {"binary": [2] * 64, "4-level": [4] * 20, "unequal": [2, 3, 5, 7] * 5}
LATENT_CLASS = [Items(kind, k, gaps) for kind in LEVELS for k in (3, 8, 32) for gaps in (0, 0.1)]

REAL = [
    Real("flights, 327k x 4", data.flights, 12),
    Real("photo pixels, 2.25M x 3", data.pixels, 16),
    Real("photo patches, 30k x 64", partial(data.patches, 30_000), 16),
    Real("GvHD cytometry, 6,809 x 4", data.gvhd, 8),
    Real("Fashion-MNIST components, 70k x 20", partial(data.fashion_components, 20), 10),
]
CONVERGED = [
    Real("photo patches, 100k x 64", partial(data.patches, 100_000), 64),
    Real("photo pixels, 500k x 3", partial(data.pixels, 500_000), 64),
]

# A new process's first fit, for start-up and compilation times.
FIRST_FIT = """
import numpy as np
from {module} import {estimator}
X = np.random.default_rng(0).normal(size=(1000, 4)) + 6 * (np.arange(1000) % 3)[:, None]
{estimator}(3, random_state=0).fit({rows})
"""
FIRST_ROWS = {
    "GaussianMixture": "X",
    "CategoricalMixture": "X > 6",
    "MultinomialMixture": "abs(X).astype(int)",
}


def first_fit(estimator: str = "GaussianMixture", module: str = "fastem") -> str:
    return FIRST_FIT.format(module=module, estimator=estimator, rows=FIRST_ROWS[estimator])
