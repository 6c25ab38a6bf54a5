"""`coinfer audit --model`, with no service running."""

import json

import pytest

from coinfer.core.audits import Report
from tests.colours import colour_folder, colour_model, trained_on
from tests.network import refusal, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    data = colour_folder(folder / "data", ["red", "blue"], 110)
    trained_on(colour_model(folder / "model", ["red", "blue"]), data, range(0, 220, 2))
    data.rename(folder / "moved")
    return folder


def test_a_model_is_audited_where_it_lies_under_a_defence(home):
    flags = ["--data", "moved", "--label-only", "--json", "--html", "report.html"]
    result = run("audit", "--model", "model", *flags, cwd=home)
    report = Report.model_validate(json.loads(result.stdout))
    assert (report.client, report.verdict, report.members) == ("model", "no leak found", 110)
    assert report.attacks["evidence"].advantage == 0
    page = (home / "report.html").read_text()
    for words in "no leak found", "--label-only --share-with nobody", "There is no guarantee":
        assert words in page
    assert ("Signature" in page, "Gram matrix" in page) == (True, False)


def test_data_that_is_gone_is_named(home):
    assert "give the --data" in refusal(run("audit", "--model", "model", cwd=home))
