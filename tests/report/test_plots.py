import io

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fastem
from fastem._report.sampling import MOST_ROWS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def groups(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    X[:, 0] += 0.8 * X[:, -1]
    X[n // 4 :, -1] += 12
    return X


def fitted(X, **arguments):
    return fastem.GaussianMixture(2, random_state=0, **arguments).fit(X)


def test_one_column_shows_the_models_density_over_a_histogram():
    X = groups(500, 1)
    model = fitted(X)
    (axes,) = model.plot(X).axes
    x, y = axes.lines[-1].get_data()
    np.testing.assert_allclose(y, np.exp(model.score_samples(x[:, None])), rtol=1e-6)
    heights, edges, _ = axes.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_hold_what_they_claim(kind):
    model = fitted(groups(500, 2), covariance_type=kind)
    X, labels = model.sample(20_000)
    inner, outer = model.plot().axes[0].lines[-3:-1]  # the heaviest is drawn last
    for line, share in ((inner, 0.5), (outer, 0.95)):
        assert line.get_path().contains_points(X[labels == 0]).mean() == pytest.approx(share, 0.03)


def test_sorted_chunks_are_sampled_evenly_in_one_read():
    X, reads = groups(100_000, 2), []

    def chunks():
        for start in range(0, len(X), 7000):
            reads.append(start)
            yield X[start : start + 7000]

    points = fitted(X[::100]).plot(chunks).axes[0].collections[0].get_offsets()
    assert len(points) == MOST_ROWS and reads.count(7000) == 1
    assert np.mean(points[:, 1] < 6) == pytest.approx(0.25, abs=0.01)


def test_columns_are_the_most_telling_or_as_chosen():
    X = groups(300, 9)
    X[::5, 8] = np.nan
    model = fitted(X, covariance_type="diag")
    assert model.plot(X).axes[-1].get_xlabel() == "column 8"
    (axes,) = model.plot(X, columns=[5, 2]).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("column 5", "column 2")
    np.testing.assert_array_equal(
        np.sort(axes.collections[0].get_offsets()[:, 0]), np.sort(X[:, 5])
    )
    with pytest.raises(ValueError, match='no column "km"'):
        model.plot(columns="km")


def test_mixed_columns_keep_their_text_and_the_host_its_settings():
    X = groups(200, 1)[:, 0]
    frame = pd.DataFrame({r"$\x$": X, "$_$": np.where(X > 6, "$^$", "$1"), "n": (X > 6) * 3})
    kinds = {"gaussian": [r"$\x$"], "categorical": ["$_$"], "poisson": ["n"]}
    model = fastem.Mixture(2, **kinds, random_state=0).fit(frame)
    before = dict.copy(matplotlib.rcParams)
    figure, image = model.plot(frame), io.StringIO()
    figure.savefig(image, format="svg")  # as mathematics, these names would not parse
    assert "$_$: $^$" in image.getvalue()
    assert dict.copy(matplotlib.rcParams) == before
    bars = [axes.patches[0].get_width() for axes in figure.axes[1:]]
    assert bars == [*model.probabilities_[0][:, 1], *model.rates_[:, 0]]


def test_counts_show_the_columns_that_differ():
    X = np.random.default_rng(0).poisson(1, (200, 100))
    X[::2, 77] += 30
    figure = fastem.MultinomialMixture(2, random_state=0).fit(X).plot()
    assert "column 77" in [text.get_text() for text in figure.axes[0].get_yticklabels()]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_constant_column_and_a_far_row():
    X = np.column_stack([groups(2000, 2), np.full(2000, 5.0)])
    model = fitted(X)
    X[0, 0] = 1e30
    figure = model.plot(X)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.axes[0].get_xlim()[1] < 10


def test_trace_and_selection():
    X, base = groups(300, 2), fastem.GaussianMixture(random_state=0)
    model = fitted(X, algorithm="em", init_params="random_from_data", n_init=1)
    assert list(model.plot(kind="trace").axes[0].lines[0].get_ydata()) == list(model.lower_bounds_)
    selection = fastem.select(base, X, n_components=[1, 2], covariance_type=["full", "diag"])
    lines = {line.get_label(): line.get_xydata() for line in selection.plot().axes[0].lines}
    for row in selection.table_:
        assert lines[row["covariance_type"]][row["n_components"] - 1, 1] == row["bic"]
    assert lines["best"].tolist() == [[2, selection.table_[0]["bic"]]]
