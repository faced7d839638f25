"""Model files: an `.npz` of plain arrays and one JSON manifest. docs/model-files.md has the format.

A file is untrusted: nothing is unpickled, and no size is believed before its bytes are there.
"""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from fastem._estimators import arguments as check
from fastem._estimators.mixtures import (
    CategoricalMixture,
    GaussianMixture,
    Mixture,
    MultinomialMixture,
)
from fastem._sources import atomic
from fastem._types import Array

FORMAT, VERSION = "fastem", 1
_CLASSES: dict[str, Any] = {
    cls.__name__: cls for cls in (GaussianMixture, CategoricalMixture, MultinomialMixture, Mixture)
}
_MOST_INFLATION = 1100  # what deflate can reach; we do not compress, but a user may
_MOST_INFLATED = 1 << 28


def _encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {
            "dict": {key: _encode(item, f"{name}.{key}", arrays) for key, item in value.items()}
        }
    if hasattr(value, "__array__"):
        value = np.asarray(value)
        if value.dtype.kind not in "biuf":
            return {"objects": _encode(value.tolist(), name, arrays)}  # JSON keeps text exactly
        arrays[name] = value
        return {"array": name}
    if isinstance(value, Iterable):
        items = [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise TypeError(f"{name} is a {type(value).__name__}, which a model file cannot hold.")


def _decode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays.pop(content)  # so that one array cannot be named many times over
    if kind == "dict":
        return {key: _decode(item, arrays) for key, item in content.items()}
    items = _decode(list(content), arrays)
    return {"tuple": tuple, "objects": lambda items: np.array(items, object)}[kind](items)  # type: ignore[operator]


def _is_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def save(estimator: Any, path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> None:
    # A subclass may take other arguments than the class that will be loaded.
    cls: Any = next(cls for cls in type(estimator).__mro__ if cls in _CLASSES.values())
    arguments = {name: getattr(estimator, name) for name in cls._get_param_names()}
    arguments["checkpoint"] = None  # a path on this machine
    if isinstance(arguments["random_state"], np.random.Generator | np.random.RandomState):
        arguments["random_state"] = None
    attributes = {name: value for name, value in vars(estimator).items() if _is_attribute(name)}
    arrays: dict[str, Any] = {}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "class": cls.__name__,
        "arguments": {name: _encode(value, name, arrays) for name, value in arguments.items()},
        "attributes": {name: _encode(value, name, arrays) for name, value in attributes.items()},
    }
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with atomic(path, inputs) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def _read_array(content: bytes) -> Array:
    stream = io.BytesIO(content)
    if npy.read_magic(stream) != (1, 0):
        raise ValueError("an array has an unknown header")
    shape, fortran, dtype = npy.read_array_header_1_0(stream)
    size = math.prod(shape) * dtype.itemsize
    if (
        dtype.kind not in "biuf"
        or size != len(content) - stream.tell()
        or max(shape, default=0) > len(content)
    ):
        raise ValueError("an array is not plain numbers of the size that it claims")
    return (
        np.frombuffer(content, dtype, offset=stream.tell())
        .reshape(shape, order="F" if fortran else "C")
        .copy()
    )


def _read_arrays(file: Any) -> dict[str, Array] | None:
    """None if it is an archive, but not ours."""
    size = os.fstat(file.fileno()).st_size
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if "manifest.npy" not in archive.namelist():
            return None
        plain = all(m.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members)
        if not plain or sum(m.file_size for m in members) > max(
            2 * size, min(_MOST_INFLATION * size, _MOST_INFLATED)
        ):
            raise ValueError("it claims more content than it can hold")
        return {
            m.filename.removesuffix(".npy"): _read_array(archive.open(m).read(m.file_size))
            for m in members
        }


def _build(manifest: dict[str, Any], arrays: dict[str, Array]) -> Any:
    arguments = {name: _decode(value, arrays) for name, value in manifest["arguments"].items()}
    estimator = _CLASSES[manifest["class"]](**(arguments | {"checkpoint": None}))
    for name, value in manifest["attributes"].items():
        if not _is_attribute(name):
            raise ValueError(f"{name!r} is not a fitted attribute")
        vars(estimator)[name] = _decode(value, arrays)
    check.settings_of(estimator)
    estimator._restored()
    return estimator


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, with this release of fastem or any earlier one."""
    with open(os.path.expanduser(path), "rb") as file:
        try:
            arrays = _read_arrays(file)
            manifest = json.loads(arrays["manifest"].tobytes()) if arrays else {}
            ours = manifest.get("format") == FORMAT
            if arrays and ours and check.integer("version", manifest["version"], 1) <= VERSION:
                return _build(manifest, arrays)
        except Exception as error:  # damage surfaces as errors of a dozen kinds, from three parsers
            raise ValueError(f"{path} is damaged, or is not a fastem model: {error}") from error
    if not ours:
        raise ValueError(f"{path} is not a fastem model: it has no manifest of ours.")
    raise ValueError(
        f"{path} was saved by a newer fastem, in format version {manifest['version']}. "
        f"This one reads up to version {VERSION}. Upgrade fastem."
    )
