"""Refusing, before any work, a model that cannot fit in memory."""

from fastem._families.family import Family
from fastem._families.gaussian import GaussianFamily
from fastem._families.model import Model
from fastem._fitting.passes import block_rows
from fastem._sources import Budget

MOST_COMPONENTS = 100_000
MOST_FULL_COLUMNS = 5_000
_COPIES = 24  # of one model's statistics: parameters, factors, sums, and acceleration's memory


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.3g} MB"


def check_size(families: tuple[Family, ...], k: int, budget: Budget) -> None:
    """Categorical columns count only once their levels are known."""
    families = tuple(family for family in families if getattr(family, "levels", True))
    if not families:
        return
    cost, d = Model(families, k).cost, sum(len(family.names) for family in families)
    needed = 8 * _COPIES * cost.n_sums + 2 * block_rows(cost) * cost.row_bytes + 4096 * k
    full = isinstance(families[0], GaussianFamily) and not families[0].structure.diagonal
    if k > MOST_COMPONENTS:
        obstacle = f"n_components may be at most {MOST_COMPONENTS:,}"
    elif full and len(families[0].names) > MOST_FULL_COLUMNS:
        obstacle = f"full covariance matrices may have at most {MOST_FULL_COLUMNS:,} columns"
    elif not budget.allows(needed):
        obstacle = f"memory_limit allows {_size(budget.bytes)} (by default, half of what is free)"
    else:
        return
    diagonal = 'covariance_type="diag", or ' if full else ""
    raise ValueError(
        f"A model of {k:,} components on {d:,} columns would need {_size(needed)} of memory, and "
        f"{obstacle}. Use {diagonal}fewer columns or components."
    )
