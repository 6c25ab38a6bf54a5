import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib

from coinfer.core.pages import plot_svg


def texts_of_a_plot(label):
    svg = plot_svg(lambda axes: axes.set_xlabel(label))
    return [element.text for element in ElementTree.fromstring(svg).iter("text")]


def test_a_plot_keeps_names_as_text_whatever_the_users_settings():
    with matplotlib.rc_context({"text.usetex": True}):
        assert "<script>$x_$" in texts_of_a_plot("<script>$x_$")


def test_threads_that_plot_at_once_leave_the_settings_as_they_were():
    before = matplotlib.rcParams["svg.fonttype"]
    labels = [f"${number}$" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        plots = list(pool.map(texts_of_a_plot, labels))
    assert all(label in texts for label, texts in zip(labels, plots, strict=True))
    assert matplotlib.rcParams["svg.fonttype"] == before


def test_a_service_that_may_render_loads_neither_library_to_start():
    code = (
        "import sys, coinfer.audit.page, coinfer.datasets.contact_sheet;"
        "assert not {'jinja2', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
