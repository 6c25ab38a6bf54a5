"""HTML pages with no script and nothing to fetch, and their plots. Any thread may render one.

Jinja2 and Matplotlib are imported on first use, so that no service loads them to start.
"""

import base64
import io
import re
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from coinfer.core.text import printable
from coinfer.errors import InvalidInput

if TYPE_CHECKING:
    from jinja2 import Environment
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2b8cce", "#d55e00", "#888888"

_PLOT_STYLE = {
    # Text stays text, which the style sheet colours for light and dark, and `$` is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.grid": True,
    "grid.color": GREY,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
# Matplotlib's settings belong to the whole process.
_PLOTTING = threading.Lock()


def check_page_path(html: Path | None) -> None:
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise InvalidInput(f"--html takes a file in a folder that exists, not {str(html)!r}")


def render_page(template: str, **values: object) -> str:
    """`template` is a path in this package, such as "audit/page.html". All text is escaped."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("coinfer", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A file's name may hold control characters. Finished markup is of a subclass, and passes.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def plot_svg(draw: Callable[["Axes"], None], height: float = 3.4) -> str:
    """An <svg> element of what `draw` plots on two axes of percentages, 4 inches wide."""
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    file = io.StringIO()
    with _PLOTTING, style.context(_PLOT_STYLE, after_reset=True):
        figure = Figure(figsize=(4, height), layout="constrained")
        axes = figure.add_subplot(frame_on=False)
        draw(axes)
        axes.minorticks_off()
        axes.tick_params(length=0, pad=6)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda share, _: f"{share * 100:g}%"))
        figure.savefig(file, format="svg", transparent=True)
    # The file's header is left out: it fixes the size, and its styles would reach the whole page.
    parts = re.search(r'(viewBox=".*?").*?</defs>(.*)', file.getvalue(), re.DOTALL)
    assert parts
    return f'<svg aria-hidden="true" {parts[1]}>{parts[2]}'
