"""Arrow columns as categories. Imported only when there is Arrow data."""

from typing import Any

import numpy as np
import pyarrow as pa

from fastem._sources import levels
from fastem._sources.arrow import as_dictionary, whole
from fastem._sources.source import Coded


def encode(column: Any) -> Coded:
    """Encode one column as categories."""
    column = whole(column)
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or isinstance(kind, pa.BaseExtensionType):
        return levels.encode(np.fromiter(column.to_pylist(), object, len(column)))
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count):
        return levels.encode(column.to_numpy(zero_copy_only=False))
    if not pa.types.is_dictionary(kind):
        column = as_dictionary(column)
    indices = column.indices
    if indices.null_count or pa.types.is_unsigned_integer(indices.type):
        indices = indices.cast(pa.int32()).fill_null(-1)
    values = np.fromiter(column.dictionary.to_pylist(), object, len(column.dictionary))
    return levels.recode(indices.to_numpy(), values, column.type.ordered)
