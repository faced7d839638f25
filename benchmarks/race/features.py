"""What missing values, constrained covariances and standard errors cost."""

from functools import cache, partial

from .. import data
from ..cases import MCLUST, TYPICAL, Blobs
from .contenders import fastem_em, textbook
from .tables import Case, Measurement, Table, cost, field, took
from .timing import best_time, peak_megabytes, per_iteration, timed

PLAIN = "fastem, plain"


@cache
def iteration(case: Blobs, missing: float = 0, model: str = "full") -> Measurement:
    X, start = data.with_holes(case.rows(), missing), case.start()
    # Starting precisions would have to suit each model's constraints; means suit them all.
    fit = fastem_em(X, start, covariance_type=model, precisions_init=None)
    fit(1)
    return {"seconds": per_iteration(fit, extra=10)[0]}


def standard_errors(case: Blobs) -> Measurement:
    X = case.rows()
    model = textbook("fastem", max_iter=100, **case.start().arguments()).fit(X)
    model.standard_errors(X[:10_000])
    return {"seconds": best_time(partial(model.standard_errors, X))[0]}


def own_patterns(rows: int) -> Measurement:
    case = Blobs("full", rows, 40, 4)
    X = data.with_holes(case.rows(), 0.2)
    seconds, _ = timed(fastem_em(X, case.start()), 3)
    return {"seconds": seconds, "megabytes": peak_megabytes(), "data": X.nbytes / 1e6}


def beside_plain(name: str, case: Blobs, run: partial) -> Case:
    return Case(f"{name}: {case}", {"fastem": run, PLAIN: partial(iteration, case)})


SMALL = Blobs("full", 1_000_000, 4, 4)
TABLES = [
    Table(
        "Cost, in iterations of full covariance on complete rows",
        [
            beside_plain("10% missing", TYPICAL, partial(iteration, TYPICAL, 0.1)),
            beside_plain("standard errors", SMALL, partial(standard_errors, SMALL)),
        ],
        cost(PLAIN),
    ),
    Table(
        "mclust's models, per iteration",
        [beside_plain(name, TYPICAL, partial(iteration, TYPICAL, model=name)) for name in MCLUST],
        cost(PLAIN),
        one_process=True,
    ),
    Table(
        "A pattern of its own in every row: 40 columns, 20% missing, k=4, three iterations",
        [
            Case(f"patterns: {rows:,} rows", {"fastem": partial(own_patterns, rows)})
            for rows in (10_000, 100_000, 400_000)
        ],
        {
            "time": took("fastem"),
            "data, MB": field("fastem", "data", ".0f"),
            "peak of the process, MB": field("fastem", "megabytes", ".0f"),
        },
    ),
]
