"""Reading model files. docs/model-files.md has the format.

A file is untrusted: nothing is unpickled, and no size is believed before its bytes are there.
"""

import io
import json
import math
import os
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy

from fastem import _checks as check
from fastem import families
from fastem._engine.group import Group
from fastem._estimators.arguments import settings_of
from fastem._estimators.mixtures import (
    CategoricalMixture,
    GaussianMixture,
    Mixture,
    MultinomialMixture,
)
from fastem._estimators.saving import FORMAT, VERSION, is_attribute, settings_of_family
from fastem._types import Array

_CLASSES: dict[str, Any] = {
    cls.__name__: cls for cls in (GaussianMixture, CategoricalMixture, MultinomialMixture, Mixture)
}
_MOST_INFLATION = 1100  # what deflate can reach; we do not compress, but a user may
_MOST_INFLATED = 1 << 28


def _family(name: str, settings: dict[str, Any]) -> Any:
    kind = getattr(families, name)
    if (
        not issubclass(kind, Group)
        or settings.keys() - settings_of_family(kind(**settings))[1].keys()
    ):
        raise ValueError(f"{name!r} is not a family with those settings")
    return kind(**settings)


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
    if kind == "family":
        return _family(*items)
    return {"tuple": tuple, "objects": lambda items: np.array(items, object)}[kind](items)  # type: ignore[operator]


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
    if manifest["version"] < 3 and arguments.get("prior") == "default":
        arguments["prior"] = "mclust"  # which is what the word meant then
    estimator = _CLASSES[manifest["class"]](**(arguments | {"checkpoint": None}))
    for name, value in manifest["attributes"].items():
        if not is_attribute(name):
            raise ValueError(f"{name!r} is not a fitted attribute")
        vars(estimator)[name] = _decode(value, arrays)
    settings_of(estimator)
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
