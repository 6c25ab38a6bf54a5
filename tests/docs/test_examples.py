"""The manual's programs and `curl` commands, run against a real network."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

from coinfer.core.answers import Answer
from tests.cohorts import client, votes
from tests.colours import colour_folder, png
from tests.docs.pages import MANUAL, Shell, blocks, name_of, read, shell_lines

TUTORIALS = {"docs/consortium.md", "docs/factory.md"}
PRINTED = {
    "README.md": ["None red uncalibrated"],
    "docs/api.md": [r"\[b'red'\]"],
    "docs/sdk.md": [
        r"red 0\.\d+ uncalibrated",
        "cat.jpg red",
        r"broken.jpg .*image.*",
        "A-17 red 0 cat.jpg",
        r"default \['north', 'south', 'west'\]",
        r".*'auto': 1\.0.*",
    ],
}
"""For each page with programs, a pattern for each line that they print."""


def run_programs(text):
    """A page's blocks run in order, and share their names."""
    names = {}
    for program in blocks(text, "python"):
        exec(program, names)
    return SimpleNamespace(**names)


def curl_commands(text):
    return [line for line in shell_lines(text) if line.startswith("curl ")]


@pytest.fixture
def page_for_colours(colours, tmp_path, monkeypatch):
    """Reads a page with the network's address in it, in a folder with the files that it names."""
    monkeypatch.chdir(tmp_path)
    for name in ("cat.jpg", "part.jpg", "cat.png", ".coinfer/samples/digits-1/07-7.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(png("red"))
    (tmp_path / "dog.jpg").write_bytes(png("blue"))
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    colour_folder(tmp_path / "labelled", ["red", "blue"], images=3)
    return lambda page: read(page, {"127.0.0.1:8000": colours.url.removeprefix("http://")})


def test_no_example_is_left_out():
    with_programs = {name_of(page) for page in MANUAL if blocks(read(page), "python")}
    assert with_programs - TUTORIALS == {*PRINTED, "docs/extending.md"}
    with_curl = {name_of(page) for page in MANUAL if curl_commands(read(page))}
    assert with_curl - TUTORIALS == {"README.md", "docs/api.md"}


@pytest.mark.parametrize("page", PRINTED)
def test_the_programs_run(page, page_for_colours, capsys):
    run_programs(page_for_colours(page))
    for line, pattern in zip(capsys.readouterr().out.splitlines(), PRINTED[page], strict=True):
        assert re.fullmatch(pattern, line)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_curl_gets_a_reply_with_the_fields_that_are_shown(page, page_for_colours, tmp_path):
    shown = json.loads(blocks(read("docs/api.md"), "json")[0])
    with Shell(tmp_path) as shell:
        for command in curl_commands(page_for_colours(page)):
            reply = json.loads(shell.run(command, tmp_path))
            first = reply["predictions"][0]
            assert reply.keys() == shown.keys()
            assert first.keys() - {"votes"} == shown["predictions"][0].keys()
            assert first["label"] == "red"


def test_the_example_rule_takes_the_most_confident_answer():
    rule = run_programs(read("docs/extending.md")).Surest()
    doubtful = Answer(np.array([[0.9, 0.1]], "f4"), np.array([0.2], "f4"))
    confident = Answer(np.array([[0.25, 0.75]], "f4"), np.array([0.8], "f4"))
    result = rule(
        votes(
            (client("north", ["cat", "dog"], [9, 9]), doubtful),
            (client("south", ["dog", "fox"], [9, 9]), confident),
        )
    )
    probabilities = dict(zip(result.labels, result.probabilities[0], strict=True))
    assert probabilities == {"cat": 0, "dog": 0.25, "fox": 0.75}


def test_the_example_attack_scores_each_image():
    example = run_programs(read("docs/extending.md"))
    answer = Answer(np.array([[0.75, 0.25], [0.75, 0.25]], "f4"), np.ones(2, "f4"))
    observed = example.Observed(answer, np.array([0, 1]), np.array([True, False]))
    assert example.margin(observed).tolist() == [0.5, -0.5]
