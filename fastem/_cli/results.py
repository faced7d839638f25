"""Results as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import click
import numpy as np

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, with every digit.")


def echo_json(value: Any) -> None:
    click.echo(json.dumps(_plain(value), allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if dataclasses.is_dataclass(value):  # a family
        return repr(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
