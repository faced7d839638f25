"""Standard errors of every parameter, or the reason that it has none."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem._engine import scores
from fastem._engine.encoding import Input
from fastem._engine.group import Group
from fastem._engine.prediction import Predictor
from fastem._engine.rows import Meter
from fastem._engine.scores import Readout
from fastem._fitting.preparation import find_levels, prepare, survey
from fastem._inference.accumulation import Coordinates, accumulate
from fastem._inference.information import Information
from fastem._inference.inversion import Inverse
from fastem._kernels.runtime.blas import blas_threads, patiently
from fastem._types import Array

METHODS = ("sandwich", "hessian", "opg")
MOST_PARAMETERS = 5_000
_TOUCHED = 1e-6  # of a parameter's squared length, lying along directions without information
_FAR = 1e-4  # log-likelihood for each row still to be gained: 100 times the default tol


class Errors(NamedTuple):
    """Of one component's values of a parameter. A matrix is packed as its upper triangle."""

    group: int | None  # its place; None for the weights
    key: str
    component: int | None  # None if all share the values
    errors: Array
    reasons: Array  # "" where there is nothing to explain


class Uncertainty(NamedTuple):
    groups: list[Errors]
    shortfall: float  # how far the log-likelihood is below its maximum, or 0 if that is negligible
    n_labelled: int


def check_supported(predictor: Predictor) -> None:
    model = predictor.model
    if model.n_parameters > MOST_PARAMETERS:
        raise ValueError(
            f"The model has {model.n_parameters:,} parameters, and standard errors are limited to "
            f"{MOST_PARAMETERS:,}. Use fewer components or columns, or a bootstrap."
        )


def _with_priors(predictor: Predictor, data: Input, weight_kind: str) -> tuple[Group, ...]:
    """A prior's defaults come from the data, and a fitted model does not keep them."""
    groups, k = predictor.model.groups, predictor.model.n_components
    if all(getattr(group, "prior", None) in (None, False) for group in groups):
        return groups
    data.source.keep(data.budget)
    found = find_levels(data, data.chunks(groups), groups, Meter())
    learnt = prepare(survey(data, *found, k, weight_kind, Meter()), k, None).groups
    return tuple(old.with_prior_of(new) for old, new in zip(groups, learnt))


def _readouts(
    information: Information, weights: Array, fixed_weights: bool
) -> Iterator[tuple[int | None, int, Array, Readout]]:
    """Each with its group and component, and the places of the coordinates that it reads."""
    at, alone = information.at, np.count_nonzero(~information.empty) == 1
    for c in range(at.k):
        jacobian = None if fixed_weights or at.k == 1 else np.ones((1, 1))
        reasons = scores.because(scores.BOUNDARY, np.array([alone]))
        yield None, c, at.places[c, :1], Readout("weights", jacobian, weights[c : c + 1], reasons)
        for index, (group, span) in enumerate(zip(at.groups, at.spans)):
            for readout in group.readouts(c, information.held[c, span]):
                yield index, c, at.places[c, span], readout


def _read(readout: Readout, basis: Any, inverse: Inverse) -> tuple[Array, Array]:
    """Errors by the delta method, and reasons. `basis` has a row for each coordinate read."""
    used = np.unique(basis.indices)
    slopes, reasons = readout.jacobian @ basis[:, used], readout.reasons.copy()

    def along(matrix: Array) -> Array:
        return patiently(lambda a, b: a @ b, slopes, matrix)

    variances = (slopes * along(inverse.covariance[np.ix_(used, used)])).sum(axis=1)
    least = _TOUCHED * (slopes * slopes).sum(axis=1)
    for reason, lost in (scores.UNIDENTIFIED, inverse.flat), (scores.NO_MAXIMUM, inverse.rising):
        reasons[(np.square(along(lost[used])).sum(axis=1) > least) & (reasons == "")] = reason
    return np.sqrt(np.maximum(variances, 0)) * readout.units, reasons


def _errors(
    information: Information,
    inverse: Inverse,
    index: int | None,
    c: int,
    places: Array,
    readout: Readout,
) -> Errors:
    name, component, n = (index, readout.key), None if readout.shared else c, len(readout.units)
    if readout.jacobian is None:
        return Errors(*name, component, np.zeros(n), np.full(n, scores.FIXED, object))
    if information.empty[c] and not readout.shared:
        return Errors(*name, component, np.full(n, np.nan), np.full(n, scores.EMPTY, object))
    errors, reasons = _read(readout, information.basis[places], inverse)
    return Errors(*name, component, np.where(reasons == "", errors, np.nan), reasons)


def standard_errors(
    predictor: Predictor, degenerate: Array, data: Input, method: str, weight_kind: str
) -> Uncertainty:
    model, (weights, parts) = predictor.model, predictor.params
    groups = _with_priors(predictor, data, weight_kind)
    at = Coordinates([g.scores(p, degenerate) for g, p in zip(groups, parts)], model.n_components)
    squares = method == "sandwich" and data.weights is not None and weight_kind != "frequency"
    sums = accumulate(predictor, at, data, squares)
    count = sums.weighing.sample_size(weight_kind, "A standard error")
    with blas_threads(data.n_threads, at.size):
        information = Information(at, sums, count, None if model.mixing.fixed else weights[0])
        inverse = information.inverse(method, sums.weighing.kind(weight_kind) == "sampling")
        readouts = _readouts(information, weights[0], model.mixing.fixed)
        errors = [_errors(information, inverse, *readout) for readout in readouts]
    shortfall = inverse.gain if inverse.gain > max(0.5, _FAR * count) else 0.0
    return Uncertainty(errors, shortfall, sums.weighing.n_labelled)
