"""One look for every plot of the lab."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from coinfer.core.storage import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


@contextmanager
def figure(path: Path, width: float = 7, height: float = 4.2) -> Iterator["Figure"]:
    """Yield an empty figure, sized in inches, and write it to `path` as a PNG."""
    import matplotlib
    from cycler import cycler
    from matplotlib.figure import Figure

    with matplotlib.rc_context():
        matplotlib.rc("axes", prop_cycle=cycler(color=COLOURS), grid=True, axisbelow=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("grid", alpha=0.3)
        matplotlib.rc("legend", frameon=False)
        matplotlib.rc("errorbar", capsize=3)
        matplotlib.rc("font", size=9)
        # Class names are users' text, and a dollar sign must not start a formula.
        matplotlib.rc("text", parse_math=False)
        drawing = Figure(figsize=(width, height), layout="constrained")
        yield drawing
        buffer = io.BytesIO()
        drawing.savefig(buffer, format="png", dpi=120)
    write_file(path, buffer.getvalue())
