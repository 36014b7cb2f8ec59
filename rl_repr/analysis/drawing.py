"""The style that all figures share, and how they are saved."""

import io
import textwrap
from contextlib import AbstractContextManager

import matplotlib as mpl
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
GREY = "#777777"


def style() -> AbstractContextManager[None]:
    """Return a context for drawing and saving. It needs no display, and prints `$` as it is."""
    return mpl.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "figure.constrained_layout.use": True,
            "legend.frameon": False,
            "pdf.fonttype": 42,  # publishers refuse the default, Type 3
            "savefig.dpi": 150,
            "svg.hashsalt": "rl-repr",
        }
    )


def print_style() -> AbstractContextManager[None]:
    """Return a context, for use inside `style`, in which a figure suits a column of a paper."""
    return mpl.rc_context(
        {
            "font.size": 7,
            "axes.titlesize": 7.5,
            "axes.titlepad": 3,
            "axes.labelpad": 2,
            "axes.linewidth": 0.6,
            "grid.linewidth": 0.5,
            "lines.linewidth": 1,
            "lines.markersize": 3.5,
            "xtick.major.size": 2,
            "xtick.major.pad": 2,
            "ytick.major.size": 2,
            "ytick.major.pad": 2,
            "legend.borderpad": 0,
            "legend.borderaxespad": 0.2,
            "legend.columnspacing": 1,
            "legend.handlelength": 1.2,
            "legend.handletextpad": 0.4,
            "legend.labelspacing": 0.25,
            "savefig.dpi": 300,
        }
    )


def pen(number: int) -> dict[str, str]:
    """Return the colour and line style for the method with this number."""
    lap, colour = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[lap % len(_DASHES)]}


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=4, break_on_hyphens=False)


def rendered(figure: Figure, kind: str) -> bytes:
    """Render a `png`, `pdf` or `svg` file. It has no date, so equal figures give equal bytes."""
    file = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    figure.savefig(file, format=kind, metadata=undated.get(kind))
    return file.getvalue()
