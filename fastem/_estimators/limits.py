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
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


def check_size(families: tuple[Family, ...], k: int, budget: Budget) -> None:
    """`families` need not be all of the model's. The thread count plays no part, so that a fit that
    runs on one machine runs on another."""
    if not families:
        return
    cost = Model(families, k).cost
    needed = 8 * _COPIES * cost.n_sums + 2 * block_rows(cost) * cost.row_bytes + 4096 * k
    full = isinstance(families[0], GaussianFamily) and not families[0].structure.diagonal
    d = len(families[0].names)
    about = f"A model of {k:,} components on {sum(len(f.names) for f in families):,} columns would need {_size(needed)} of memory"
    smaller = (
        'Use covariance_type="diag", or fewer columns or components'
        if full
        else "Use fewer columns or components"
    )
    if k > MOST_COMPONENTS:
        raise ValueError(f"{about}, and n_components may be at most {MOST_COMPONENTS:,}.")
    if full and d > MOST_FULL_COLUMNS:
        raise ValueError(
            f"{about}, and full covariance matrices may have at most {MOST_FULL_COLUMNS:,} columns. {smaller}."
        )
    if not budget.allows(needed):
        raise ValueError(
            f"{about}, but memory_limit allows {_size(budget.bytes)}. {smaller}, or raise memory_limit."
        )
