"""The results file: suite -> case -> contender -> measurement."""

import json
import os
from pathlib import Path

from .tables import Measurement, Results


def read(path: Path) -> dict[str, dict[str, Results]]:
    return json.loads(path.read_text()) if path.exists() else {}


def record(path: Path, suite: str, case: str, contender: str, result: Measurement) -> None:
    stored = read(path)
    results = stored.setdefault(suite, {}).setdefault(case, {})
    if result.get("problem") == "skipped" and contender in results:
        return  # forgetting --peer-python must not cost an earlier measurement
    results[contender] = result
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(stored, indent=1, default=float))
    draft.replace(path)
