"""Simulated problems that give an estimator and its NumPy twin the same rows and the same start."""

import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose

import fastem
from fastem import reference
from fastem._fitting.preparation import find_levels, prepare, survey
from fastem._sources import open_source
from fastem.reference.gaussian import CONSTRAINTS

ROOT = Path(__file__).resolve().parents[1]
COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
FAMILIES = (*COVARIANCE_TYPES, "categorical", "multinomial", "poisson", "mixed")
ONE_OF_EACH = ("full", "categorical", "multinomial", "mixed")


class Problem(NamedTuple):
    X: np.ndarray
    twin: reference.Mixture
    kind: type
    arguments: dict[str, Any]  # which describe the model
    starts: dict[str, Any]

    def unstarted(self, **arguments):
        return self.kind(len(self.twin.weights), **self.arguments | arguments)

    def started(self, **arguments):
        return self.unstarted(**{"weights_init": self.twin.weights} | self.starts | arguments)

    def stepped(self, n, **arguments):
        """An estimator that will take exactly `n` steps of EM."""
        return self.started(**{"algorithm": "em", "max_iter": n, "tol": 0} | arguments)


def public_shape(matrices, covariance_type):
    """A (k, d, d) stack in the shape that scikit-learn gives to this type."""
    shapes = {
        "tied": matrices[0],
        "diag": matrices.diagonal(0, 1, 2),
        "spherical": matrices[:, 0, 0],
    }
    return shapes.get(covariance_type, matrices)


def _gaussian(rng, labels, d, k, kind):
    roots = np.eye(d) + rng.normal(size=(k, d, d)) * 0.3 / d**0.5
    covariances = CONSTRAINTS[kind](roots @ roots.swapaxes(1, 2), np.ones(k))
    means = rng.normal(size=(k, d)) * 2 / d**0.5
    X = means[labels] + rng.normal(size=(len(labels), d))
    precisions = public_shape(np.linalg.inv(covariances), kind)
    starts = {"means_init": means, "precisions_init": precisions}
    return X, reference.Gaussian(means, covariances, kind), {"covariance_type": kind}, starts


def _categorical(rng, labels, d, k):
    columns, tables = [], []
    for n_levels in rng.integers(2, 6, d):
        table = rng.dirichlet(np.full(n_levels, 2.0), k)
        draws = (rng.random((len(labels), 1)) > table.cumsum(axis=1)[labels]).sum(axis=1)
        columns.append(draws)
        tables.append(table)
    return np.column_stack(columns).astype(float), tables


def _on_seen_levels(X, tables):
    """Number the levels that occur from 0, and drop the others from the tables."""
    for j, column in enumerate(X.T):
        seen = ~np.isnan(column)
        levels, column[seen] = np.unique(column[seen], return_inverse=True)
        table = tables[j][:, levels.astype(int)]
        tables[j] = table / table.sum(axis=1, keepdims=True)
    return tables


def _part(family, rng, labels, d, k, missing):
    def with_gaps(X):
        X[1:][rng.random(X[1:].shape) < missing] = np.nan
        return X

    if family in COVARIANCE_TYPES:
        X, *rest = _gaussian(rng, labels, d, k, family)
        return with_gaps(X), *rest
    if family == "categorical":
        X, tables = _categorical(rng, labels, d, k)
        tables = _on_seen_levels(with_gaps(X), tables)
        return X, reference.Categorical(tables), {"alpha": 0}, {"probabilities_init": tables}
    if family == "poisson":
        rates = rng.gamma(4, size=(k, d))
        X = with_gaps(rng.poisson(rates[labels]).astype(float))
        return X, reference.Poisson(rates), {"alpha": 0}, {"rates_init": rates}
    p = rng.dirichlet(np.full(d, 2.0), k)
    X = rng.multinomial(rng.integers(1, 12, len(labels)), p[labels]).astype(float)
    return X, reference.Multinomial(p), {"alpha": 0}, {"probabilities_init": p}


def problem(family, n=300, d=3, k=3, missing=0.0, seed=0):
    """Overlapping clusters. "mixed" has `d` columns of each kind; multinomial rows have no gaps."""
    rng = np.random.default_rng(seed)
    weights, labels = rng.dirichlet(np.full(k, 20.0)), rng.permutation(n) % k
    kinds = {"categorical": fastem.CategoricalMixture, "multinomial": fastem.MultinomialMixture}
    if family not in ("poisson", "mixed"):
        X, twin, arguments, starts = _part(family, rng, labels, d, k, missing)
        kind = kinds.get(family, fastem.GaussianMixture)
        return Problem(X, reference.Mixture(weights, twin), kind, arguments, starts)
    names = {"gaussian": "full", "categorical": "categorical"} if family == "mixed" else {}
    blocks, twins, columns, arguments, starts = [], [], [], {}, {}
    for i, (name, part) in enumerate((names | {"poisson": "poisson"}).items()):
        X, twin, more_arguments, more_starts = _part(part, rng, labels, d, k, missing)
        blocks.append(X)
        twins.append(twin)
        columns.append(list(range(i * d, i * d + d)))
        arguments |= more_arguments | {name: columns[-1]}
        starts |= more_starts
    twin = reference.Mixture(weights, reference.Mixed(twins, columns))
    return Problem(np.hstack(blocks), twin, fastem.Mixture, arguments, starts)


def scattered_clusters(n, d, k, seed=0):
    """Rows from k unit clusters that are well apart, and their groups."""
    rng = np.random.default_rng(seed)
    centres = 10.0 * np.transpose(np.divmod(rng.choice(4 * k, k, replace=False), 12))
    groups = rng.integers(k, size=n)
    return rng.normal(centres[groups] @ np.linalg.qr(rng.normal(size=(d, 2))).Q.T), groups


def prepared(case, weights=None, labels=None):
    """The problem as the engine sees it: its model, its start and its prepared rows."""
    estimator = case.started(max_iter=0).fit(case.X)
    params, estimator.warm_start = estimator._restored().params, True
    _, job, (model, *_) = estimator._order(open_source(case.X), weights, labels, warm=True)
    found = find_levels(job.data, job.data.chunks(model.groups), model.groups, job.meter)
    surveyed = survey(job.data, *found, model.n_components, "frequency", job.meter)
    data = prepare(surveyed, model.n_components, None)
    return replace(model, groups=data.groups), params, data


def twin_attributes(components):
    if isinstance(components, reference.Mixed):
        return {k: v for part in components.parts for k, v in twin_attributes(part).items()}
    if isinstance(components, reference.Gaussian):
        covariances = public_shape(components.covariances, components.covariance_type)
        return {"means_": components.means, "covariances_": covariances}
    return {f"{components._fields[0]}_": components[0]}


def parameters(model):
    names = ("weights_", "means_", "covariances_", "probabilities_", "rates_")
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def assert_close(model, expected, tolerance=1e-10):
    """`expected` is a twin, another estimator, or a dict of attributes."""
    if isinstance(expected, reference.Mixture):
        expected = {"weights_": expected.weights} | twin_attributes(expected.components)
    elif not isinstance(expected, dict):
        expected = parameters(expected)
    for name, value in expected.items():
        pair = (np.hstack(v) if isinstance(v, list) else v for v in (getattr(model, name), value))
        assert_allclose(*pair, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name)


def bits(value):
    """A form of an estimator's fitted attributes, or of any value, that `==` compares exactly."""
    if hasattr(value, "get_params"):
        fitted = {n: v for n, v in vars(value).items() if n.endswith("_") and n != "n_passes_"}
        return bits(fitted)
    if isinstance(value, dict):
        return {name: bits(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes() if value.dtype.kind == "f" else value.tolist()
    return float(value).hex() if isinstance(value, float) else value


def start_python(code, *arguments, cwd=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The standard output and error of a process that must succeed."""
    try:
        out, err = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, f"{out[-4000:]}\n{err[-4000:]}"
    return out, err


def run_python(code, *arguments, **options):
    return finish(start_python(code, *arguments, **options))
