"""Telling whether a user has edited an estimator's attributes, even in place."""

import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastem.families import Family

_WATCHED = (
    *("weights_", "means_", "covariances_", "precisions_cholesky_"),
    *("probabilities_", "categories_", "rates_", "n_trials_"),
    *("group_params_", "group_support_", "families"),
    *("n_features_in_", "feature_names_in_", "columns_"),
    *("covariance_type", "handle_unknown", "fixed"),
)
_NOT_FOR_SCORING = ("alpha", "prior", "reg_covar", "variance_floor", "resolution_")


class Snapshot:
    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._records = [
            (name, _record(attributes[name])) for name in _WATCHED if name in attributes
        ]
        self._absent = set(_WATCHED).difference(attributes)
        self._all_records = self._records + [
            (n, _record(attributes.get(n))) for n in _NOT_FOR_SCORING
        ]
        self._covariances = attributes.get("covariances_")

    def matches(self, attributes: Mapping[str, Any], scoring: bool = False) -> bool:
        """`scoring` reads no covariances, so it need not wait to compare the same array's bytes."""
        if not attributes.keys().isdisjoint(self._absent):
            return False
        for name, record in self._records if scoring else self._all_records:
            value = attributes.get(name)
            unread = scoring and name == "covariances_" and value is self._covariances
            if not (value is record or unread or _same(record, value)):
                return False
        return True


def _record(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype == object else value.tobytes()
        return value.shape, value.dtype, content
    if isinstance(value, list | tuple):
        return [_record(item) for item in value]
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, dict):
        return {key: _record(item) for key, item in value.items()}
    if isinstance(value, Family):  # a user's own need not pickle
        return repr(value)
    return pickle.dumps(value)


def _same(record: Any, value: Any) -> bool:
    if type(value) is tuple and not value:  # as `fixed` and `families` usually are
        return bool(record == [])
    plain = type(value) is np.ndarray and value.dtype.kind == "f" and value.flags.c_contiguous
    if plain and isinstance(record, tuple):  # `startswith` compares without making a copy
        return record[:2] == (value.shape, value.dtype) and bool(record[2].startswith(value))
    return bool(record == _record(value))
