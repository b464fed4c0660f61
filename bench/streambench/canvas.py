"""The look that all plots share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# matplotlib 3.6 has no type information.
Axes = Any

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PINK, YELLOW, GREY = "#56b4e9", "#cc79a7", "#f0e442", "#999999"

_STYLE = {
    # Text stays text, which keeps the files small; the salt keeps them reproducible.
    "svg.fonttype": "none", "svg.hashsalt": "streams",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"], "font.size": 9,
    "axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": GREY,
    "axes.titlesize": 10, "axes.axisbelow": True, "grid.color": "#e5e5e5", "legend.frameon": False,
}


@contextmanager
def panels(path: Path, title: str, count: int, height: float, **shared: bool) -> Iterator[Any]:
    """Yield plots side by side, and save them on white so that they suit dark pages too."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(8.5, height), layout="constrained", facecolor="white")
        figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
        figure.suptitle(title, fontweight="bold", fontsize=11)
        yield figure.subplots(1, count, squeeze=False, **shared)[0]
        figure.savefig(path, metadata={"Date": None, "Creator": None})
