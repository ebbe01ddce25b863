"""Defines a plot and the look of all plots. It leaves Matplotlib's global state alone."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator

from keelrl.common.storage.files import replacing

# These can be told apart by people with any common kind of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#333333")
INK, FAINT, ALERT = "#46505c", "#e6e9ed", "#b3261e"
_STYLE: dict[Any, object] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,  # a user's "$" stays a dollar sign
    "text.usetex": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "keelrl",
    "axes.edgecolor": "#c3c9d1",
    "axes.labelcolor": INK,
    "axes.facecolor": "white",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "figure.facecolor": "white",
    "grid.color": FAINT,
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}


@dataclass(frozen=True)
class Plot:
    """How to draw a plot. Sizes are in inches."""

    name: str  # safe as a file's name and as an anchor
    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 2.6
    width: float = 4.2
    legend_columns: int = 4
    headroom: float = 0.32  # for the legend
    svg: bytes | None = None  # its image for a page, if that has been drawn already


def render(plot: Plot, kind: str, *, titled: bool = False) -> bytes:
    """Draw a plot, and return the image. `kind` is "svg" or "png"."""
    title_height = 0.3 if titled else 0.0
    top = plot.headroom + title_height
    height = plot.height + title_height
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs, which the browser's own fonts will have
        figure = Figure(figsize=(plot.width, height))
        # Fixed margins, because measuring the labels would double the time.
        axes = figure.add_axes((0.135, 0.45 / height, 0.83, 1 - (0.45 + top) / height))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(_InOneUnit())
        axes.grid(axis="y")
        plot.draw(axes)
        if labels := axes.get_legend_handles_labels()[1]:
            columns = min(len(labels), plot.legend_columns)
            axes.legend(
                loc="lower left",
                bbox_to_anchor=(-0.02, 1),
                ncols=columns,
                handlelength=1.4,
                columnspacing=1.1,
                borderaxespad=0.1,
            )
        if titled:
            figure.text(0.02, 1 - 0.2 / height, plot.title, size=11, weight="bold")
        image = io.BytesIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type")) if kind == "svg" else None
        figure.savefig(image, format=kind, dpi=200, metadata=metadata)
    fonts = b"system-ui, 'Helvetica Neue', Arial"
    return image.getvalue().replace(b"'DejaVu Sans'", fonts) if kind == "svg" else image.getvalue()


def save_plot(plot: Plot, path: Path) -> None:
    """Write a plot with its title, in the format that the file's suffix names."""
    with replacing(path, durable=False) as scratch:
        scratch.write_bytes(render(plot, path.suffix[1:].lower(), titled=True))


class _InOneUnit(Formatter):
    """Gives all ticks the same unit. Otherwise an axis could read 1000, 1500, 2k."""

    def __call__(self, value: float, pos: int | None = None) -> str:
        return short(value)

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        return [short(x, size=max(map(abs, values))) for x in values]


def short(value: float, _position: int | None = None, *, size: float | None = None) -> str:
    """Format a tick's value, such as "2.5k", in the unit that suits `size` (by default, itself)."""
    size = size if size and value else abs(value)
    if 1e6 <= size < 1e9:
        unit, suffix = 1e6, "M"
    elif 2e3 <= size < 1e6:
        unit, suffix = 1e3, "k"
    else:
        unit, suffix = 1, ""
    return f"{value / unit:.5g}{suffix}".replace("e+0", "e").replace("e-0", "e-").replace("-", "−")


def label(text: str, max_letters: int) -> str:
    """Make a user's text printable, and short enough for a legend."""
    text = "".join(x if x.isprintable() else "?" for x in text)
    text = text if len(text) <= max_letters else f"…{text[1 - max_letters :]}"
    # Matplotlib hides a label that starts with an underscore.
    return f" {text}" if text.startswith("_") else text
