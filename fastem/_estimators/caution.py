"""Warnings."""

import itertools
import sys
import traceback
import warnings


class DegenerateFitWarning(UserWarning):
    """A variance is at its floor, or a model is not identified."""


def warn(message: str, kind: type[Warning] = DegenerateFitWarning) -> None:
    """Name the line of the user's own that led here."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = itertools.takewhile(lambda name: name.startswith("fastem."), modules)
    warnings.warn(message, kind, stacklevel=len(list(ours)) + 1)
