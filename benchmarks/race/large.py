"""Default fits of large mixtures, beside those of an earlier commit."""

import statistics
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from .. import data
from .tables import Case, Measurement, Table, field, ratio, took, versus
from .timing import timed

BASELINE = "67a7830"
SEEDS = range(3)
HELD_OUT = 11  # one row in so many


class Large(NamedTuple):
    name: str
    rows: Callable[[], Any]
    k: int
    kind: str  # a covariance type, or the name of another estimator

    def __repr__(self) -> str:
        return f"{self.name}, {self.k:,} {self.kind.removesuffix('Mixture').lower()}"

    def estimator(self, **settings: Any) -> Any:
        import fastem

        if hasattr(fastem, self.kind):
            return getattr(fastem, self.kind)(self.k, **settings)
        return fastem.GaussianMixture(self.k, covariance_type=self.kind, **settings)


def use_baseline() -> None:
    """Make this process import fastem as it was at that commit."""
    if not (folder := data.SCRATCH / BASELINE).exists():
        archive = subprocess.check_output(["git", "archive", BASELINE, "fastem"], cwd=data.ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder)
    assert "fastem" not in sys.modules
    sys.path.insert(0, str(folder))


def default_fits(case: Large, baseline: bool = False, seeds: range = SEEDS) -> Measurement:
    if baseline:
        use_baseline()
    X = case.rows()
    X = X[np.random.default_rng(0).permutation(X.shape[0])]
    X, held_out = X[: (n := X.shape[0] * (HELD_OUT - 1) // HELD_OUT)], X[n:]
    # Only a fit of the same kind compiles all that it needs.
    case._replace(k=min(case.k, 200)).estimator(max_iter=8, tol=0).fit(X[:30_000])
    fits = [timed(case.estimator(random_state=seed).fit, X) for seed in seeds]
    columns = {
        "seconds": [seconds for seconds, _ in fits],
        "score": [model.score(held_out) for _, model in fits],
        "training": [model.score(X) for _, model in fits],
    }
    medians = {name: statistics.median(values) for name, values in columns.items()}
    return medians | {f"all_{name}": values for name, values in columns.items()}


def race(case: Large) -> Case:
    sides = {"fastem": partial(default_fits, case), BASELINE: partial(default_fits, case, True)}
    return Case(repr(case), sides)


def many_components(parquet: bool, n: int = 5_000_000, k: int = 10_000) -> Measurement:
    X: Any = data.blobs(n, 8, k, spread=15)
    case = Large("", lambda: X, k, "diag")
    case._replace(k=200).estimator(max_iter=8, tol=0).fit(X[:30_000])
    if parquet:
        X = data.write(data.SCRATCH / "many.parquet", np.array_split(X, 20), n)
    seconds, model = timed(case.estimator(memory_limit="1GB", random_state=0).fit, X)
    return {"seconds": seconds, "score": model.lower_bound_, "converged": model.converged_}


SPEECH = Large("speech, 685k x 39", data.speech, 512, "diag")
GAUSSIAN = [
    Large("Fashion-MNIST components, 64k x 50", partial(data.fashion_components, 50), 256, "diag"),
    Large("flights, 298k x 4", data.flights, 128, "full"),
    Large("photo pixels, 1M x 3", partial(data.pixels, 1_100_000), 256, "full"),
    Large("speech, 300k x 39", partial(data.speech, 330_000), 64, "full"),
    SPEECH,
    Large("photo patches, 200k x 64", partial(data.patches, 220_000), 64, "full"),
]
COUNTS = [
    Large("binary Fashion-MNIST, 64k x 784", data.fashion, 200, "CategoricalMixture"),
    Large("dictionary word counts, 221k x 10k", data.word_counts, 200, "MultinomialMixture"),
]
OVERLAPPING = [
    Large("overlapping, 200k x 16", partial(data.blobs, 220_000, 16, 64), 64, "diag"),
    Large("overlapping, 200k x 8", partial(data.blobs, 220_000, 8, 32), 32, "full"),
]
COLUMNS = versus(BASELINE) | {
    f"{label}, {side}": field(side, key, ".3f")
    for key, label in (("score", "held out"), ("training", "training"))
    for side in (BASELINE, "fastem")
}
FEW, MANY, MEMORY, PARQUET = "fastem, 512", "fastem, 4,096", "fastem, memory", "fastem, Parquet"
GROWING = {
    name: partial(default_fits, SPEECH._replace(k=k), seeds=range(1))
    for name, k in ((FEW, 512), (MANY, 4096))
}
SOURCES = {MEMORY: partial(many_components, False), PARQUET: partial(many_components, True)}
TABLES = [
    Table("Large mixtures: medians over three seeds", [*map(race, GAUSSIAN)], COLUMNS),
    Table("Many classes", [*map(race, COUNTS)], COLUMNS),
    Table("Where nothing can be skipped", [*map(race, OVERLAPPING)], COLUMNS),
    Table(
        "Eight times the components",
        [Case("more components on speech", GROWING)],
        {"512": took(FEW), "4,096": took(MANY), "cost": ratio(MANY, FEW)},
    ),
    Table(
        'With memory_limit="1GB"',
        [Case("10,000 diag on 5M x 8", SOURCES)],
        {"memory": took(MEMORY), "Parquet": took(PARQUET), "cost": ratio(PARQUET, MEMORY)},
    ),
]
