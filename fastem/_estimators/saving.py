"""Writing model files. docs/model-files.md has the format."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastem import families
from fastem._checks import ArgumentError
from fastem._sources import atomic
from fastem._types import Array

FORMAT, VERSION = "fastem", 3


def settings_of_family(family: Any) -> list[Any]:
    name = type(family).__name__
    if type(family) is not getattr(families, name, None):
        raise ArgumentError(
            f"save cannot write a model with the family {name}, because a model file holds no "
            "code. Use pickle instead."
        )
    return [name, {f.name: getattr(family, f.name) for f in dataclasses.fields(family) if f.repr}]


def _encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, families.Family):
        return {"family": _encode(settings_of_family(value), name, arrays)}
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


def is_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def save(estimator: Any, path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> None:
    # A subclass may take other arguments than the class that will be loaded.
    cls: Any = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("fastem."))
    arguments = {name: getattr(estimator, name) for name in cls._get_param_names()}
    arguments["checkpoint"] = None  # a path on this machine
    if isinstance(arguments["random_state"], np.random.Generator | np.random.RandomState):
        arguments["random_state"] = None
    # The oldest version that holds the model, so that earlier releases can open it too.
    version = 3 if isinstance(arguments["prior"], str) else 2 if arguments.get("families") else 1
    if not arguments.get("families"):
        arguments.pop("families", None)
    attributes = {name: value for name, value in vars(estimator).items() if is_attribute(name)}
    arrays: dict[str, Any] = {}
    manifest = {
        "format": FORMAT,
        "version": version,
        "class": cls.__name__,
        "arguments": {name: _encode(value, name, arrays) for name, value in arguments.items()},
        "attributes": {name: _encode(value, name, arrays) for name, value in attributes.items()},
    }
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with atomic(path, inputs) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)
