"""Problems with tied or rounded values, where a spike outscores the real groups, and two in which
a narrow component is right."""

import numpy as np
import pandas as pd

from .. import data
from .scoring import best_k, blobs, draw_seed, finds, problem


def _ratings(rng, n, items, top):
    groups = rng.random(n) < 0.45
    opinions = rng.normal(np.where(groups, 3.8, 2.2)[:, None], 0.8, (n, items))
    return opinions.round().clip(1, top), groups


@problem({"n": 200, "items": 4}, {"n": 5000, "items": 10, "top": 7}, {"items": 8, "top": 4})
def likert(library, rng, n=600, items=5, top=5):
    return finds(library, rng, *_ratings(rng, n, items, top))


@problem({"n": 300, "items": 4}, {"n": 2000, "items": 8, "top": 7}, {"items": 6, "top": 4})
def likert_k(library, rng, n=600, items=5, top=5):
    return best_k(library, rng, _ratings(rng, n, items, top)[0], 6) == 2


@problem({"n": 500, "share": 0.05}, {"n": 20_000, "share": 0.2})
def some_zeros(library, rng, n=2000, share=0.1):
    """With no component to spare, the zeros join the lower peak."""
    high, kept = rng.random(n) < 0.4, rng.random(n) >= share
    return finds(library, rng, (kept * rng.normal(np.where(high, 5, 2), 0.6))[:, None], high & kept)


def _beside(library, rng, columns):
    """Three plain clusters, and some columns that have nothing to do with them."""
    X, groups = blobs(rng, 6 * np.eye(3, 2, k=-1), len(columns))
    return finds(library, rng, np.column_stack([X, columns]), groups)


@problem({"p": 0.2}, {"p": 0.05})
def coin_column(library, rng, p=0.5):
    return _beside(library, rng, rng.binomial(1, p, 3000))


@problem({"share": 0.1}, {"share": 0.5}, {"share": 0.8})
def zero_inflated_column(library, rng, share=0.3):
    return _beside(library, rng, rng.binomial(1, 1 - share, 3000) * rng.exponential(size=3000))


@problem({"parts": 3}, {"parts": 40})
def nearly_constant_column(library, rng, parts=5):
    """Shares that add up to 1, but for rounding."""
    return _beside(library, rng, rng.dirichlet(np.full(parts, 2), 3000).sum(axis=1))


@problem({"levels": 2}, {"levels": 5}, {"levels": 12})
def dummy_columns(library, rng, levels=3):
    return _beside(library, rng, rng.multinomial(1, np.full(levels, 1 / levels), 3000))


@problem({"kept": 0.8}, real=True)
def penguins_with_year(library, rng, kept=1.0):
    birds = pd.read_csv(data.SHARED / "data/csv/penguins.csv").dropna()
    birds = birds[rng.random(len(birds)) < kept]
    return finds(library, rng, birds.select_dtypes("number").to_numpy(), birds["species"])


@problem({"bins": 15}, {"bins": 25}, {"bins": 120})
def histogram_k(library, rng, bins=40):
    values = np.append(rng.normal(0, 1, 14_000), rng.normal(3, 0.8, 6000))
    counts, edges = np.histogram(values, bins)
    return best_k(library, rng, (edges[:-1] + np.diff(edges) / 2)[:, None], 5, counts) == 2


@problem({"digits": 1}, {"digits": 2, "n": 2000}, {"digits": 4, "n": 200}, {"digits": 14})
def remainder_column_k(library, rng, n=600, digits=9):
    parts = 3 * blobs(rng, [(7, 7, 10), (12, 7, 5)], n)[0]
    X = np.column_stack([parts, 100 - parts.sum(axis=1)]).round(digits)
    return best_k(library, rng, X, 4) == 2


@problem({"n": 100, "d": 5, "most": 30}, {"n": 400, "d": 20, "most": 25})
def own_loop_over_bic(library, rng, n=200, d=10, most=49):
    """Up to far more components than the rows can support."""
    X, seed = 0.3 * blobs(rng, rng.normal(0, 10, (3, d)), n)[0], draw_seed(rng)
    sizes = [*range(1, 8), *range(9, most, 4)]
    scores = [library.GaussianMixture(k, random_state=seed).fit(X).bic(X) for k in sizes]
    return sizes[np.argmin(scores)] == 3


@problem({"n": 3000}, {"n": 400_000}, peer=False)
def sorted_rows(library, rng, n=50_000):
    """Their order must not move a floor."""
    X = rng.binomial(1, 0.5, (n, 1)) * rng.exponential(size=(n, 1))
    model = library.GaussianMixture(3, random_state=0)
    return abs(model.fit(X).score(X) - model.fit(np.sort(X, axis=0)).score(X)) < 1e-3


@problem({"n": 300, "share": 0.05}, {"n": 30_000, "share": 0.3}, {"n": 100_000, "share": 0.01})
def point_mass(library, rng, n=2000, share=0.1):
    groups = rng.choice(3, n, p=[share, 0.6 - share, 0.4])
    values = rng.normal(np.array([0, 2, 5])[groups], np.array([0, 0.6, 0.6])[groups])
    return finds(library, rng, values[:, None], groups)


@problem({"n": 500, "width": 1e-2}, {"width": 1e-6}, {"n": 50_000, "width": 1e-9})
def narrow_cluster(library, rng, n=2000, width=1e-3):
    groups = rng.random(n) < 0.1
    return finds(library, rng, rng.normal(0, np.where(groups, width, 1)[:, None], (n, 2)), groups)
