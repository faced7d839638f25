"""Conjugate priors: our own, and that of Fraley and Raftery (2007), which mclust uses.

A covariance is inverse Wishart, or inverse gamma where it is diagonal, and a mean is normal with
that covariance over `shrinkage`. To the M step it is just more scatter and more rows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem import _checks as check
from fastem._trees import leading
from fastem._types import Array
from fastem.families.gaussian.structures import Structure
from fastem.families.gaussian.values import GaussianParams, log_determinants, mismatch, square

KEYS = ("mean", "shrinkage", "dof", "scale")
_SHRINKAGE = 0.01  # rows at the data's mean
_ROWS = 2.0
"""Of a typical shape, that the default adds to each component. mclust's adds over d rows that are
much too narrow, so with many columns a component gains more by being empty than by fitting any."""


class Prior(NamedTuple):
    """One component's share."""

    mean: Array
    shrinkage: float
    scatter: Array
    rows: float

    def update(
        self, means: Array, scatter: Array, counts: Array, held: Array | None
    ) -> tuple[Array, Array, Array]:
        """The posterior's means (unless they are `held`), scatter for each row, and rows."""
        pull = self.shrinkage / (counts[..., None] + self.shrinkage)
        modes = means + pull * (self.mean - means) if held is None else held
        scatter = leading(counts, scatter) * (scatter + square(means - modes, scatter))
        scatter += self.scatter + self.shrinkage * square(modes - self.mean, scatter)
        return modes, scatter / leading(counts + self.rows, scatter), counts + self.rows

    def log_density(self, params: GaussianParams) -> Array:
        """Up to a constant."""
        scatter = self.scatter + self.shrinkage * square(params.means - self.mean, params.factors)
        terms = self.rows * log_determinants(params.factors) + mismatch(params.factors, scatter)
        return -terms.sum(axis=1) / 2


def make_prior(
    given: Mapping[str, Any] | str, structure: Structure, k: int, mean: Array, covariance: Array
) -> Prior:
    """Fill in what is not `given` from the data's mean and covariance."""
    d, share = len(mean), 1 / k if structure.common else 1
    scale = covariance / k ** (2 / d)  # so that k components would fill the data's volume
    if isinstance(given, str):
        scale = scale.diagonal() if structure.diagonal and scale.ndim == 2 else scale
        return Prior(mean, _SHRINKAGE, scale * _ROWS * share, _ROWS * share)
    dof = given.get("dof", d + 2)
    if structure.diagonal:
        scale = (scale.diagonal() if scale.ndim == 2 else scale).mean()
    scale = np.asarray(given.get("scale", scale), np.float64)
    variances = scale.diagonal() if scale.ndim == 2 else np.broadcast_to(scale, d)
    if structure.diagonal:
        copies = d if structure.spherical else 1
        scatter, rows = variances / copies, (dof + 2) / copies
    else:
        scatter, rows = scale if scale.ndim == 2 else np.diag(variances), dof + d + 1
    mean = np.broadcast_to(np.asarray(given.get("mean", mean), np.float64), d)
    return Prior(mean, given.get("shrinkage", _SHRINKAGE), scatter * share, 1 + rows * share)


def checked_prior(prior: Any, d: int) -> Mapping[str, Any] | str | None:
    """A dict is mclust's, but for what it sets."""
    if prior is None or (isinstance(prior, str) and prior in ("default", "mclust")):
        return {} if prior == "mclust" else prior
    if not isinstance(prior, Mapping) or set(prior) - set(KEYS):
        allowed = f'None, "default", "mclust", or a dict with keys among {KEYS}'
        raise check.refuse("prior", allowed, prior)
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
