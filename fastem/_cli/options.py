"""The kinds of value that options take, and the options of every command that reads data."""

import csv
import dataclasses
import json
from collections.abc import Callable
from typing import Any

import click

from fastem import families
from fastem._sources import Scan, scan
from fastem._sources.text.options import CsvOptions


class _Option(click.Option):
    def __init__(self, *args: Any, section: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.section = section


def option(*names: str, section: str = "Options", **settings: Any) -> Any:
    return click.option(*names, cls=_Option, section=section, **settings)


def together(*decorators: Any) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _split(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    if "" in given:
        raise click.BadParameter("it is empty.")
    return [
        name for text in given for name in next(csv.reader([text], skipinitialspace=True))
    ] or None


NAMES: dict[str, Any] = {"multiple": True, "callback": _split, "metavar": "A,B"}
"""A comma list, which may be repeated. Double quotes protect a comma."""


def json_or_word(text: str) -> Any:
    """Such as 3, [[0], [20]] or auto. The estimator says which it accepts."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if text.lstrip().startswith(("[", "{")):
            raise click.BadParameter(f"{text} is not JSON: {error.msg}.") from None
        return text


def groups(ctx: click.Context, parameter: click.Parameter, given: tuple[Any, ...]) -> Any:
    """The argument `families`. Each group is named after its columns."""
    kinds = {name.lower(): kind for name, kind in vars(families).items() if name[0].isupper()}
    del kinds["family"]
    found = []
    for family, columns in given:
        name, _, setting = family.removesuffix(")").partition("(")
        try:
            kind = kinds[name.lower().replace("-", "").replace("_", "")]
            group = kind(*[json_or_word(setting)] if setting else [])
        except KeyError, TypeError:
            usage = [f"{k.__name__}({', '.join(k.__match_args__)})" for k in kinds.values()]
            raise click.BadParameter(f"{family} is not one of {', '.join(usage)}.") from None
        found.append((columns, group, _split(ctx, parameter, (columns,))))
    return found or None


def component_counts(text: str) -> list[int]:
    """3, or 1:9 with both ends, or a comma list of those."""
    counts: list[int] = []
    for piece in text.split(","):
        ends = [int(end) if end.strip().isdecimal() else 0 for end in piece.split(":")]
        if len(ends) > 2 or not 1 <= ends[0] <= ends[-1] < ends[0] + 10_000:
            raise click.BadParameter(
                f"{text} is not a count such as 3, a range such as 1:9, or a list."
            )
        counts += range(ends[0], ends[-1] + 1)
    return sorted(set(counts))


def _csv(*names: str, **settings: Any) -> Any:
    return option(*names, section="CSV files (needed only if an error asks)", **settings)


reads_data = together(
    click.argument("data", nargs=-1, required=True),
    option("--columns", **NAMES, help="The columns to use; numbers from 0 if they have no names."),
    option("--missing", **NAMES, help="More words or numbers that mean a missing value."),
    _csv("--delimiter", metavar="CHAR", help=r"The separator; \t is a tab, and \s+ any blanks."),
    _csv("--quote", metavar="CHAR", help='What encloses a cell; "" for nothing.'),
    _csv("--escape", metavar="CHAR", help="What protects the next character, such as a backslash."),
    _csv("--header/--no-header", default=None, help="Whether the first row holds names."),
    _csv("--skip-rows", type=int, metavar="N", help="Lines above the table."),
    _csv("--skip-after-header", type=int, metavar="N", help="Rows to drop from the top (units)."),
    _csv("--skip-footer", type=int, metavar="N", help="Rows to drop from the bottom (totals)."),
    _csv("--decimal", metavar="CHAR", help='The decimal mark: "," for 1,5.'),
    _csv("--thousands", metavar="CHAR", help='The mark that groups digits: "," for 1,234.'),
    _csv("--text", **NAMES, help="Categorical columns to take as written, even NA or 4+."),
    _csv("--encoding", metavar="NAME", help="For text that is not UTF-8, such as cp1252."),
)

uses_resources = together(
    option("--n-threads", section="Running", type=int, metavar="N", help="[default: all cores]"),
    option(
        "--memory-limit",
        section="Running",
        metavar="SIZE",
        help="Working memory, such as 256MB.  [default: half of what is free]",
    ),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only what the user set, so that every default has one home: the library."""
    return {name: value for name, value in options.items() if value is not None}


def take_scan(options: dict[str, Any]) -> Scan:
    """Remove those of `reads_data` from `options`, and return the files that they describe."""
    names = ["columns", *(field.name for field in dataclasses.fields(CsvOptions))]
    settings = given({name: options.pop(name) for name in names})
    if settings.get("delimiter") == r"\t":
        settings["delimiter"] = "\t"
    return scan(options.pop("data"), **settings)
