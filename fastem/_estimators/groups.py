"""An estimator's column groups, and where each keeps its parameters among the attributes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from fastem import _checks as check
from fastem._engine.group import Group
from fastem.families import Family
from fastem.families.custom.family import Custom

_FLAT_KEYS = ("precisions_cholesky",)  # which short forms have, beside parameters and support


class Entry(NamedTuple):
    """A group as the user asked for it."""

    name: str
    group: Group
    columns: Sequence[str | int] = ()
    short: bool = True  # whether it has attributes of its own, such as `means_`

    @property
    def spelling(self) -> str:
        return "{}_" if self.short else f'params_["{self.name}"]["{{}}"]'

    def values(self, estimator: Any) -> Mapping[str, Any]:
        """Its fitted values, by their keys."""
        if self.short:
            keys = *self.group.parameters, *self.group.support, *_FLAT_KEYS
            return {
                key: getattr(estimator, f"{key}_") for key in keys if hasattr(estimator, f"{key}_")
            }
        support, params = (getattr(estimator, n, {}) for n in ("group_support_", "group_params_"))
        if self.name not in params:
            raise ValueError(f'The model has no parameters for "{self.name}". Fit it again.')
        return {**support.get(self.name, {}), **params[self.name]}

    def starting_values(self, estimator: Any) -> dict[str, Any]:
        keys = self.group.fixable.values() if self.short else ()
        return {
            key: value for key in keys if (value := getattr(estimator, f"{key}_init")) is not None
        }


def attributes_of(
    entries: Sequence[Entry], groups: Sequence[Group], parts: Sequence[Any]
) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for entry, group, params in zip(entries, groups, parts):
        values = group.published(params)
        if entry.short:
            attributes |= {f"{key}_": value for key, value in values.items()}
            continue
        for name, keys in ("group_params_", group.parameters), ("group_support_", group.support):
            attributes.setdefault(name, {})[entry.name] = {key: values[key] for key in keys}
    return attributes


def column_list(argument: str, columns: Any) -> list[str | int]:
    columns = (
        () if columns is None else [columns] if isinstance(columns, str | Integral) else columns
    )
    if not isinstance(columns, Collection):
        raise check.refuse(argument, "a list of column names or numbers", columns)
    return list(columns)


def _check_settings(name: str, group: Group) -> None:
    """A dataclass takes every field as an argument, but the estimator sets the internal ones."""
    for field in dataclasses.fields(group):
        if not field.repr and repr(getattr(group, field.name)) != repr(field.default):
            raise check.ArgumentError(
                f'The family of "{name}" takes no {field.name}. If that is an argument of Mixture, '
                "pass it there."
            )


def listed_entries(families: Any) -> list[Entry]:
    """From the argument `families`."""
    triples = "a list of (name, family, columns)"
    if not isinstance(families := () if families is None else families, list | tuple):
        raise check.refuse("families", triples, families)
    entries = []
    for item in families:
        if not (isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], str)):
            raise check.refuse("families", triples, item)
        name, family, columns = item
        if not isinstance(family, Family):
            allowed = "an instance of fastem.families.Family, such as fastem.families.Poisson()"
            raise check.refuse(f'The family of "{name}"', allowed, family)
        if not (columns := column_list(f'The columns of "{name}"', columns)):
            raise ValueError(f'"{name}" has no columns. Name at least one.')
        group: Any = family if isinstance(family, Group) else Custom(family)
        _check_settings(name, group)
        entries.append(Entry(name, group, columns, short=False))
    return entries
