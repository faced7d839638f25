"""What a suite is made of, and how it is printed."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

Measurement = dict[str, Any]  # "seconds", often "score", and whatever a table's columns read
Results = dict[str, Measurement]  # by contender
Column = Callable[[Results], Any]


class Case(NamedTuple):
    name: str
    contenders: Mapping[str, Callable[[], Measurement]]
    tolerance: float | None = None  # how far the contenders' scores may differ


class Table(NamedTuple):
    title: str
    cases: list[Case]
    columns: dict[str, Column]
    worst_first: str | None = None  # the column to sort by
    one_process: bool = False  # per contender, for cases much quicker than an import


class Ratio(float):
    """A column of these gets a geometric mean."""


def is_peer(contender: str) -> bool:
    return not contender.startswith(("fastem", "prototype"))


def is_sound(result: Measurement) -> bool:
    """It ran, while other programs took under a fifth of a core."""
    return "problem" not in result and result.get("load", 0) < 0.2


def measured(results: Results) -> Results:
    return {name: result for name, result in results.items() if "problem" not in result}


def fastest_peer(results: Results) -> str:
    peers = sorted(filter(is_peer, measured(results)), key=lambda name: results[name]["seconds"])
    return peers[0]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{cell(float(seconds * scale))} {unit}"


def took(contender: str) -> Column:
    return lambda results: duration(results[contender]["seconds"])


def field(contender: str, key: str, spec: str = "") -> Column:
    return lambda results: format(results[contender][key], spec)


def ratio(above: str, below: str, key: str = "seconds") -> Column:
    return lambda results: Ratio(results[above][key] / results[below][key])


def versus(peer: str) -> dict[str, Column]:
    return {peer: took(peer), "fastem": took("fastem"), "speed-up": ratio(peer, "fastem")}


def cost(baseline: str) -> dict[str, Column]:
    times = {"baseline": took(baseline), "fastem": took("fastem")}
    return times | {"cost": ratio("fastem", baseline)}


FASTEST_PEER: dict[str, Column] = {
    "scikit-learn": took("scikit-learn"),
    "fastest peer": lambda r: f"{took(fastest_peer(r))(r)} {fastest_peer(r)}",
    "fastem": took("fastem"),
    "speed-up": lambda r: ratio(fastest_peer(r), "fastem")(r),
}


def evaluate(column: Column, results: Results) -> Any:
    try:
        return column(measured(results))
    except LookupError:  # that contender has not been measured
        return None


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"
    return "" if value is None else str(value)


def markdown(table: Table, cases: list[Case], stored: dict[str, Results]) -> str:
    rows = [
        [case.name, *(evaluate(c, stored.get(case.name, {})) for c in table.columns.values())]
        for case in cases
    ]
    header = ["case", *table.columns]
    if table.worst_first:
        position = header.index(table.worst_first)
        rows.sort(key=lambda row: row[position] or 0)
    means = [
        statistics.geometric_mean(column) if all(isinstance(v, Ratio) for v in column) else None
        for column in list(zip(*rows))[1:]
    ]
    if len(rows) > 2 and any(means):
        rows.append(["geometric mean", *means])
    lines = (
        "| " + " | ".join(map(cell, row)) + " |" for row in [header, ["---"] * len(header), *rows]
    )
    return f"### {table.title}\n\n" + "\n".join(lines) + "\n"


def remarks(case: Case, results: Results) -> Iterator[str]:
    """Contenders that were skipped, failed, were disturbed, or disagree with the median score."""
    for name, result in results.items():
        if "problem" in result:
            yield f"{result['problem']}: {name} on {case.name} ({result['reason']})"
        elif not is_sound(result):
            yield f"disturbed: {name} on {case.name} (others took {result['load']:.1f} cores)"
    scores = {name: r["score"] for name, r in results.items() if "score" in r}
    if case.tolerance is not None and scores:
        usual = statistics.median_low(scores.values())
        for name, score in scores.items():
            if not abs(score - usual) <= case.tolerance:
                yield f"disagrees: {name} on {case.name} (score {score:.9g}, not {usual:.9g})"
