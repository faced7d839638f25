"""Inverting an information matrix, and finding the directions in which it says nothing.

The matrices are scaled so that known components would give a diagonal of ones. An eigenvalue is
then about the share of the information that is left when the components are unknown.
"""

from typing import NamedTuple

import numpy as np

from fastem._kernels.runtime.blas import patiently
from fastem._types import Array

_NOTHING = 1e-10
_NEARLY_FLAT = 1e-2


class Inverse(NamedTuple):
    covariance: Array  # valid for whatever does not change along the directions below
    flat: Array  # orthonormal columns along which the likelihood stays the same
    rising: Array  # likewise, along which it curves upwards
    gain: float  # in the objective, from one Newton step


def _product(a: Array, b: Array) -> Array:
    return patiently(np.matmul, a, b)


def _weak(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues that are not clearly positive, and their vectors. Usually there are none,
    which a Cholesky factor proves at a tenth of the cost."""
    try:
        patiently(np.linalg.cholesky, matrix - _NOTHING * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        values, vectors = patiently(np.linalg.eigh, matrix)
        return values[values < _NOTHING], vectors[:, values < _NOTHING]
    return np.zeros(0), matrix[:, :0]


def _with_eigenvalue(matrix: Array, directions: Array, value: float) -> Array:
    """`matrix`, changed only so that the orthonormal `directions` are eigenvectors of `value`."""
    if not directions.size:
        return matrix
    images = _product(matrix, directions)
    inner = _product(directions.T, images) + value * np.eye(directions.shape[1])
    half = _product(images - _product(directions, inner) / 2, directions.T)
    return matrix - half - half.T


def _flat(outer: Array, hessian: Array) -> Array:
    """Along a ridge every row's score is exactly 0, while the Hessian is only as flat as the fit
    has converged. But scores also lack rank where rows are few, so both must agree."""
    silent = _weak(outer)[1]
    values, vectors = patiently(np.linalg.eigh, _product(silent.T, _product(hessian, silent)))
    return silent @ vectors[:, np.abs(values) < _NEARLY_FLAT]


def invert(outer: Array, hessian: Array | None, meat: Array | None, gradient: Array) -> Inverse:
    """The inverse of `hessian`, or else of `outer`, on either side of any `meat`."""
    if hessian is None:
        bread, flat, rising = outer, _weak(outer)[1], outer[:, :0]
    else:
        flat = _flat(outer, hessian)
        values, vectors = _weak(_with_eigenvalue(hessian, flat, 1.0))
        level = values > -_NOTHING
        bread, flat, rising = hessian, np.c_[flat, vectors[:, level]], vectors[:, ~level]
    lost = np.c_[flat, rising]
    inverse = patiently(np.linalg.inv, _with_eigenvalue(bread, lost, 1.0))
    inverse = _with_eigenvalue(inverse, lost, 0.0)
    covariance = inverse if meat is None else _product(_product(inverse, meat), inverse)
    return Inverse(covariance, flat, rising, float(gradient @ inverse @ gradient / 2))
