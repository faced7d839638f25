"""Figures and their style. pyplot is never imported, so the host's backend and settings stay."""

import io
from typing import Any

import numpy as np

try:
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
except ImportError as error:
    raise ImportError('Plots need Matplotlib. Install it: pip install "fastem[plot]"') from error

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For the user's text, in which $ is a dollar."""
INK, FAINT = "0.2", "0.85"
_PALETTE = colormaps["tab20"](
    [0, 2, 4, 6, 8, 10, 12, 18, 16, 14, 1, 3, 5, 7, 9, 11, 13, 19, 17, 15]
)


class Picture(Figure):
    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        """Notebooks show a plain figure only once pyplot has been used."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def colour(component: Any) -> Any:
    return _PALETTE[np.asarray(component) % len(_PALETTE)]


def caption(component: int, weight: float) -> str:
    return f"{component} ({weight:.1%})" if weight >= 0.0005 else f"{component} (<0.1%)"


def tidy(axes: Any, x: str = "", y: str = "") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(x, **LITERAL)
    axes.set_ylabel(y, **LITERAL)


def key(shade: Any, text: str, width: float = 3) -> Line2D:
    """An entry for a legend."""
    return Line2D([], [], color=shade, linewidth=width, label=text)
