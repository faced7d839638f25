"""Refusing a model that cannot fit in memory, or that the rows cannot determine."""

from fastem._engine.group import Group
from fastem._engine.model import Model
from fastem._engine.passes import block_rows
from fastem._fitting.preparation import Prepared
from fastem._sources import Budget

MOST_COMPONENTS = 100_000
_COPIES = 24  # of one model's statistics: parameters, factors, sums, and acceleration's memory


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.3g} MB"


def check_size(groups: tuple[Group, ...], k: int, budget: Budget) -> None:
    """Columns of categories count only once their levels are known."""
    groups = tuple(group for group in groups if group.levels or group.role != "categories")
    if not groups:
        return
    cost, d = Model(groups, k).cost, sum(len(group.names) for group in groups)
    needed = 8 * _COPIES * cost.n_sums + 2 * block_rows(cost) * cost.row_bytes + 4096 * k
    limits, economies = zip(*(group.size_limit() for group in groups))
    if k > MOST_COMPONENTS:
        obstacle = f"n_components may be at most {MOST_COMPONENTS:,}"
    elif any(limits):
        obstacle = next(filter(None, limits))
    elif not budget.allows(needed):
        obstacle = f"memory_limit allows {_size(budget.bytes)} (by default, half of what is free)"
    else:
        return
    raise ValueError(
        f"A model of {k:,} components on {d:,} columns would need {_size(needed)} of memory, and "
        f"{obstacle}. Use {max(economies)}fewer columns or components."
    )


def only_weights_are_free(model: Model) -> bool:
    k = model.n_components
    return all(group.fixed - {"weights"} and not group.n_parameters(k) for group in model.groups)


def check_estimable(model: Model, data: Prepared) -> None:
    n_rows, k = data.weighing.n_rows, model.n_components
    if max(n_rows, data.rows.count) < k and not only_weights_are_free(model):
        raise ValueError(
            f"There are fewer rows than components: n_samples = {n_rows}, but n_components = {k}."
        )
    for group in model.groups if len(model.groups) == 1 else ():
        group.check_bounded(n_rows)
