"""Checking a user's code as it runs. EM has guarantees, so a step that breaks one shows a bug."""

import numpy as np

from fastem._engine.rows import Rows
from fastem._engine.trial import Evaluation, Trial
from fastem._types import Array

_ROUNDING = 1e-6  # of the objective; this leaves room for a small ridge or pseudo-count too


def _broken(values: Array) -> Array:
    return np.asarray(~np.isfinite(values).all(axis=(1, 2)))


def audit(
    trial: Trial,
    evaluation: Evaluation,
    before: Array | None,
    extrapolated: Array | bool,
    rows: Rows,
    expendable: bool,
) -> None:
    """Reject the models that are not finite, and raise if that cannot be bad luck.

    `before` is each one's objective an EM step ago, unless it is `extrapolated` or at its start.
    """
    model, objective = trial.model, evaluation.objective
    audited = [i for i, group in enumerate(model.groups) if group.audited]
    faults = {
        **{(i, "maximise"): _broken(trial.params.parts[i][0]) for i in audited},
        **{(i, "log_density"): ~np.isfinite(objective) for i in audited},
        **{(i, "statistics"): _broken(evaluation.stats.parts[i][0]) for i in audited},
    }
    failed = np.any([*faults.values()], axis=0)
    objective[failed & trial.live] = np.nan
    plain = trial.live & np.logical_not(extrapolated)
    sizes = trial.params.weights.min(axis=1) * rows.least_count
    if not expendable and failed.all() and (blamed := plain & (sizes >= 0.5)).any():
        method = next(method for (_, method), flags in faults.items() if (flags & blamed).any())
        culprits = [i for i in audited if (faults[i, method] & blamed).any()]
        names = " or ".join(dict.fromkeys(f"{model.groups[i].title}.{method}" for i in culprits))
        names += ", or the statistics before it," * (method == "maximise" and before is None)
        impossible = ", or a density of 0 in every component," * (method == "log_density")
        raise ValueError(
            f"{names} gave NaN or infinity{impossible} in a plain EM step. If a component has "
            "closed in on a few rows, use fewer components, or give its spread a floor."
        )
    if before is None or not all(group.monotone for group in model.groups):
        return
    # On fewer rows than that, a component may be singular, and then rounding is no longer small.
    healthy = (
        sizes >= 2 * model.n_parameters / model.n_components
        if len(sizes) > 1 or expendable
        else sizes >= 0.5
    )
    for m in np.flatnonzero(plain & healthy & (objective < before - _ROUNDING * (1 + abs(before)))):
        names = " or ".join(dict.fromkeys(f"{model.groups[i].title}.maximise" for i in audited))
        raise ValueError(
            f"{names} lowered the objective, from {before[m]:.9g} to {objective[m]:.9g} for each "
            "row, which an EM step cannot do. It must maximise the sum of resp * log_density, "
            "from the sums that statistics returns. If both are right, they lose too many digits "
            "to rounding, so centre and scale the columns."
        )
