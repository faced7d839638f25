"""Other ways in which real tables are awkward."""

import numpy as np

from .scoring import blobs, draw_seed, finds, problem, recovered


def _apart(rng, k, d, distance):
    """Centres at random, of which the nearest two are so far apart."""
    centres = rng.normal(size=(k, d))
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2)
    return centres * distance / gaps[gaps > 0].min()


@problem({"d": 15, "n": 800}, {"d": 80, "n": 6000})
def noise_in_any_units(library, rng, d=40, n=3000):
    X, groups = blobs(rng, 12 * np.eye(3, d, k=-1), n)
    return finds(library, rng, X * 10 ** rng.uniform(-3, 3, d), groups)


@problem({"k": 2, "length": 40}, {"k": 6, "length": 10})
def parallel_cigars(library, rng, k=4, length=20, n=2000):
    X, groups = blobs(rng, np.outer(np.arange(k), [0, 8, 0]), n)
    turn = np.linalg.qr(rng.normal(size=(3, 3))).Q
    return finds(library, rng, X * [length, 1, 1] @ turn, groups)


@problem({"k": 5, "ratio": 4, "n": 20_000}, {"k": 12, "ratio": 1.6})
def unequal_sizes(library, rng, k=8, ratio=2, n=10_000):
    shares = float(ratio) ** -np.arange(k)
    return finds(library, rng, *blobs(rng, _apart(rng, k, 3, 9), n, shares / shares.sum()))


@problem({"distance": 100, "n": 300}, {"distance": 1e9, "n": 50_000})
def one_wild_row(library, rng, distance=1e4, n=1500):
    X, groups = blobs(rng, _apart(rng, 3, 4, 7), n)
    X[0], groups[0] = distance * rng.normal(size=4), 3
    return finds(library, rng, X, groups)


@problem({"limit": -1}, {"limit": 0.5})
def detection_limit(library, rng, limit=0.0, n=2000):
    """Values under a limit are recorded as the limit, in two of the three groups."""
    X, groups = blobs(rng, 7 * np.eye(3, k=-1), n)
    X[:, 0] = np.maximum(X[:, 0], limit)
    return finds(library, rng, X, groups)


@problem({"share": 0.1, "k": 10}, {"share": 0.5, "d": 20}, peer=False)
def missing_cells(library, rng, share=0.3, k=5, d=10, n=3000):
    X, groups = blobs(rng, _apart(rng, k, d, 12), n)
    return finds(library, rng, np.where(rng.random(X.shape) < share, np.nan, X), groups)


@problem({"n": 90, "most": 100}, {"n": 1000, "most": 5})
def repeated_rows(library, rng, n=200, most=30):
    X, groups = blobs(rng, _apart(rng, 3, 3, 7), n)
    rows = np.arange(n).repeat(rng.zipf(1.7, n).clip(max=most))
    return finds(library, rng, X[rows], groups[rows])


@problem({"outer": 2, "inner": 5}, {"outer": 5, "inner": 2})
def clusters_of_clusters(library, rng, outer=3, inner=3, n=3000):
    centres = [far + _apart(rng, inner, 2, 8) for far in _apart(rng, outer, 2, 3000)]
    return finds(library, rng, *blobs(rng, np.vstack(centres), n))


@problem({"share": 0.02, "n": 5000}, {"share": 1e-3, "n": 300_000}, peer=False)
def rare_latent_class(library, rng, share=0.005, n=50_000, items=40):
    groups = rng.choice(4, n, p=[share, 0.3, 0.3, 0.4 - share])
    answers = rng.random((n, items)) < rng.choice([0.1, 0.9], (4, items))[groups]
    model = library.CategoricalMixture(4, random_state=draw_seed(rng))
    return recovered(groups, model.fit_predict(answers))


@problem({"n": 400}, {"n": 100_000})
def row_number_and_weekday(library, rng, n=3000):
    X, groups = blobs(rng, _apart(rng, 4, 2, 7), n)
    return finds(library, rng, np.column_stack([np.arange(n), np.arange(n) % 7, X]), groups)
