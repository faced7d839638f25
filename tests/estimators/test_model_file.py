"""Model files are exact, stay readable, and are safe to open whatever has happened to them.

FASTEM_MUTATIONS sets how many mutated files are tried.
"""

import datetime
import functools
import io
import json
import os
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_allclose

import fastem
from tests.support import ROOT, bits, problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*/*.npz"))
N_MUTATIONS = int(os.environ.get("FASTEM_MUTATIONS", 600))


@functools.cache
def expected_of(path):
    expected = json.loads((path.parent / "expected.json").read_text())
    return pa.table(expected["rows"]), expected["scores"][path.stem]


@functools.cache
def members(path):
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def unpacked(path):
    arrays = dict(members(path))
    return json.loads(arrays.pop("manifest").tobytes()), arrays


def packed(manifest, arrays):
    stream = io.BytesIO()
    np.savez(stream, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
    return stream.getvalue()


@pytest.fixture
def load_bytes(tmp_path):
    def load(content):
        (tmp_path / "model.npz").write_bytes(content)
        return fastem.load(tmp_path / "model.npz")

    return load


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_release_still_open(path):
    rows, scores = expected_of(path)
    assert_allclose(fastem.load(path).score_samples(rows), scores, rtol=1e-12)


@pytest.mark.parametrize(
    "levels",
    [
        [" a", "a\0", "naïve", "1", "None"],
        [False, True],
        [-(2**63), 2**63 - 1],
        np.array([1, 2**63 - 1], np.uint64),
        [0.1, 1e300],
        [datetime.date(2020, 1, 1), datetime.date(2021, 5, 3)],
        pd.to_datetime(["2020-01-01 10:00", "2020-01-02 11:00"]),
    ],
    ids=["text", "bool", "int", "uint", "float", "date", "timestamp"],
)
def test_levels_and_names_survive(levels, tmp_path):
    frame = pd.DataFrame({'a "b"/ü': levels})
    model = fastem.CategoricalMixture().fit(frame)
    model.save(tmp_path / "model.npz")
    loaded = fastem.load(tmp_path / "model.npz")
    assert bits(loaded) == bits(model)
    assert_allclose(loaded.score_samples(frame), -np.log(len(levels)))


def test_awkward_arguments_survive(tmp_path):
    model = fastem.GaussianMixture(
        np.int64(2),
        prior={"mean": np.zeros(3), "dof": 7},
        fixed={"weights"},
        weights_init=pd.Series([0.5, 0.5]),
        random_state=np.random.default_rng(0),
        checkpoint=tmp_path / "state",
    ).fit(X := problem("full").X)
    model.save(tmp_path / "model.npz")
    loaded = fastem.load(tmp_path / "model.npz")
    assert (loaded.checkpoint, loaded.random_state) == (None, None)
    assert loaded.bic(X) == model.bic(X)
    assert loaded.fit(X).weights_.tolist() == [0.5, 0.5]


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    model, path = fastem.load(FIXTURES[0]), tmp_path / "model.npz"
    model.save(path)
    before = path.read_bytes()

    def fill_the_disk(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="space"):
        model.save(path)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [before]


def test_foreign_and_newer_files(load_bytes):
    manifest, arrays = unpacked(FIXTURES[0])
    np.savez(foreign := io.BytesIO(), x=np.arange(3))
    for content in (b"", b"a,b\n1,2\n", foreign.getvalue(), packed({"format": "other"}, {})):
        with pytest.raises(ValueError, match=r"model\.npz.*not a fastem model"):
            load_bytes(content)
    with pytest.raises(ValueError, match=r"newer fastem.*version 999"):
        load_bytes(packed(manifest | {"version": 999}, arrays))


def test_a_pickle_is_never_opened(load_bytes, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    manifest, arrays = unpacked(FIXTURES[0])
    with pytest.raises(ValueError, match="damaged"):
        load_bytes(packed(manifest, arrays | {"weights_": np.array([Marker()])}))
    assert not (tmp_path / "opened").exists()


def test_a_total_too_large_to_draw_is_refused(load_bytes):
    manifest, arrays = unpacked(FIXTURES[0].with_name("multinomial.npz"))
    manifest["attributes"]["n_trials_"] = 10**30
    with pytest.raises(ValueError, match="n_trials_"):
        load_bytes(packed(manifest, arrays))


def flip_bytes(path, rng):
    content = bytearray(path.read_bytes())
    at, size = rng.integers(len(content)), rng.integers(1, 9)
    changes = [bytes([content[at] ^ 1 << rng.integers(8)]), rng.bytes(size), b"\xff" * size, b""]
    change = changes[rng.integers(len(changes))]
    content[at : at + (len(change) or rng.choice([size, len(content)]))] = change
    return bytes(content)


ODD_VALUES = [
    *(
        None,
        True,
        0,
        -1,
        1,
        3,
        2**31,
        99_999_999,
        10**30,
        0.5,
        1e308,
        float("nan"),
        "",
        "diag",
        "km",
    ),
    *([], [0], [0, 0], [[]], [None], ["a", 1], [0.5], {}, {"array": "weights_"}, {"dict": {}}),
    *({"tuple": ["means"]}, {"objects": []}, {"objects": [[1], [2]]}, {"objects": ["a", 1, None]}),
    *("GaussianMixture", "CategoricalMixture", "MultinomialMixture", "Mixture", "EVE", "default"),
]


def slots(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list) and key != "lower_bounds_":
            yield from slots(tree[key])


def edit_manifest(path, rng):
    manifest, arrays = unpacked(path)
    for _ in range(rng.integers(1, 3)):
        places = list(slots(manifest))
        parent, key = places[rng.integers(len(places))]
        if rng.random() < 0.3:
            del parent[key]
        else:
            parent[key] = json.loads(json.dumps(ODD_VALUES[rng.integers(len(ODD_VALUES))]))
    return packed(manifest, arrays)


def edit_array(path, rng):
    manifest, arrays = unpacked(path)
    array = arrays[name := rng.choice(list(arrays))]
    poked = array.astype(float)
    odd = [np.nan, np.inf, -1, 0, 5e-324, 1e-200, 1e140, 1e200, 1e308]
    poked.flat[rng.integers(array.size)] = rng.choice(odd)
    dtype = rng.choice(["f2", "f4", ">f8", "i1", "u8", "?", "c16", "U3"])
    edits = [poked, poked, poked, array[:-1], array[..., :-1], array[:0], array[None], array.T]
    edits += [array.ravel(), array.flat[0], np.concatenate([array, array]), array.astype(dtype)]
    return packed(manifest, arrays | {name: edits[rng.integers(len(edits))]})


def forge_header(path, rng):
    shapes = [(2**40,), (0, 2**62), (-1,), (-2, -1), (2**31, 2**31, 4), (1,) * 70, (), (2,)]
    header = {"descr": "<f8", "fortran_order": True, "shape": shapes[rng.integers(len(shapes))]}
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(stream := io.BytesIO(), "w") as new:
        victim = rng.choice(old.namelist())
        for name in old.namelist():
            with new.open(name, "w") as member:
                if name == victim:
                    npy.write_array_header_1_0(member, header)
                member.write(bytes(8 * rng.integers(3)) if name == victim else old.read(name))
    return stream.getvalue()


def check_usable(model, rows):
    """It may be another model than was saved, but it gives numbers or a clear error."""
    try:
        assert not np.isnan(model.score_samples(rows)).any()
        assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
        assert len(model.impute(rows)) == len(rows)
        assert len(model.sample(3, random_state=0)[0]) == 3
    except ValueError:
        pass


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("mutate", "share"),
    [(flip_bytes, 0.3), (edit_manifest, 0.4), (edit_array, 0.25), (forge_header, 0.05)],
)
def test_a_mutated_file_loads_correctly_or_is_refused(mutate, share, load_bytes):
    originals, n_refused, n = [bits(fastem.load(p)) for p in FIXTURES], 0, int(N_MUTATIONS * share)
    faults = {}
    for seed in range(n):
        path = FIXTURES[seed % len(FIXTURES)]
        try:
            model = load_bytes(mutate(path, np.random.default_rng(seed)))
        except ValueError as error:
            assert "model.npz" in str(error), seed
            n_refused += 1
            continue
        try:
            if mutate is flip_bytes:  # checksums cover everything that matters
                assert bits(model) == originals[seed % len(FIXTURES)]
            else:
                check_usable(model, expected_of(path)[0])
        except Exception as error:
            faults.setdefault(repr(error)[:120], []).append(seed)
    print(f"{mutate.__name__}: {n} tried, {n_refused} refused")
    assert not faults
    assert n_refused > n / 4


def inflated(manifest, arrays):
    np.savez_compressed(stream := io.BytesIO(), manifest=np.zeros(300 << 20, np.uint8))
    return stream.getvalue()


def many_columns(manifest, arrays):
    del manifest["attributes"]["feature_names_in_"]
    manifest["attributes"]["n_features_in_"] = 300_000
    return packed(manifest, arrays)


def deeply_nested(manifest, arrays):
    np.savez(stream := io.BytesIO(), manifest=np.frombuffer(b"[" * 100_000, np.uint8))
    return stream.getvalue()


@pytest.mark.parametrize("forge", [inflated, many_columns, deeply_nested])
def test_a_small_file_cannot_claim_much_memory(forge, load_bytes):
    content = forge(*unpacked(FIXTURES[0].with_name("gaussian.npz")))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            load_bytes(content)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_the_default_prior_of_an_older_file_is_mclusts(tmp_path):
    folder = ROOT / "tests" / "fixtures"
    assert fastem.load(folder / "format-3" / "prior.npz").prior == "default"
    manifest, arrays = unpacked(folder / "format-1" / "gaussian.npz")
    manifest["arguments"]["prior"] = "default"
    (path := tmp_path / "model.npz").write_bytes(packed(manifest, arrays))
    assert fastem.load(path).prior == "mclust"
