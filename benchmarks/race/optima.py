"""The part of `defaults` with no peer: finding known optima, and the passes it takes."""

import json
import statistics
from functools import partial
from typing import Any

import numpy as np

from .. import data
from ..cases import REAL, Real, Start
from .contenders import estimator
from .tables import Case, Measurement, Table, field, ratio, took
from .timing import timed


def problem(record: dict[str, Any]) -> tuple[Any, Any]:
    """The default estimator and the rows for one record of answers.json."""
    import pandas as pd

    import fastem

    table = pd.read_csv(data.SHARED / "data" / record["file"])[record["columns"]]
    table = table.drop(index=[row - 1 for row in record["drop_rows_1based"]])
    if "model" not in record:
        rows = table.dropna() if record["complete_cases_only"] else table
        return fastem.CategoricalMixture(record["k"], random_state=0), rows
    kind = {"E": "tied", "V": "full"}.get(record["model"], record["model"])
    model = fastem.GaussianMixture(record["k"], covariance_type=kind, random_state=0)
    return model, table.dropna() * record["multiply_by"]


def known_optima(section: str) -> Measurement:
    records = json.loads((data.SHARED / "data/answers.json").read_text())[section]
    times, missed = [], []
    for record in records:
        model, rows = problem(record)
        times.append(timed(model.fit, rows)[0])  # the median ignores the few that compile
        gap = record.get("best_known_loglik", record["loglik"]) - model.log_likelihood_
        if gap > 0.01 or model.degenerate_.any():
            missed.append(f"{record['dataset']} {record.get('model', '')} k={record['k']}")
    reached = f"{len(records) - len(missed)} of {len(records)}"
    return {"seconds": statistics.median(times), "reached": reached, "missed": "; ".join(missed)}


def passes_to_optimum(algorithm: str, case: Real) -> Measurement:
    """Passes until the score is within 1e-5 per row of where this algorithm ends."""
    rng, X = np.random.default_rng(0), case.rows()
    X = rng.permutation(X)[:10_000]
    spreads = np.tile(np.cov(X.T), (case.k, 1, 1))
    start = Start("full", np.full(case.k, 1 / case.k), X[: case.k], spreads)
    settings = start.arguments() | {"algorithm": algorithm, "tol": 1e-10, "max_iter": 20_000}
    model = estimator("fastem", **settings).fit(X)
    trace = np.asarray(model.lower_bounds_)
    enough = int(np.argmax(trace >= trace[-1] - 1e-5))
    seconds, _ = timed(model.set_params(max_iter=max(enough, 1)).fit, X)
    return {"seconds": seconds, "passes": model.n_passes_, "score": trace[-1]}


PLAIN, ACCELERATED = "fastem, em", "fastem, auto"
TABLES = [
    Table(
        "Default fits that reach the best known log-likelihood, within 0.01 and not degenerate",
        [
            Case(f"known optima: {section}", {"fastem": partial(known_optima, section)})
            for section in ("gaussian", "latent_class")
        ],
        {"median time": took("fastem")} | {k: field("fastem", k) for k in ("reached", "missed")},
    ),
    Table(
        "Passes to within 1e-5 per row of the optimum, from one start, on up to 10,000 rows",
        [
            Case(
                f"acceleration: {case.name.split(',')[0]}",
                {f"fastem, {way}": partial(passes_to_optimum, way, case) for way in ("em", "auto")},
            )
            for case in REAL
        ],
        {
            "textbook EM": field(PLAIN, "passes"),
            "accelerated": field(ACCELERATED, "passes"),
            "times fewer": ratio(PLAIN, ACCELERATED, "passes"),
            "score gained": lambda r: f"{r[ACCELERATED]['score'] - r[PLAIN]['score']:+.5f}",
        },
    ),
]
