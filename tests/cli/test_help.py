import re

import pytest

from tests.network import run


@pytest.mark.parametrize("command", ["up", "client", "aggregator", "gateway", "pacs"])
def test_a_few_options_come_first_and_every_other_is_in_a_named_group(command):
    parts = re.split(r"^(\S.*):\n", run(command, "--help").stdout, flags=re.MULTILINE)
    flags = (re.findall(r"^  (--[\w-]+)", text, re.MULTILINE) for text in parts[2::2])
    groups = dict(zip(parts[1::2], flags, strict=True))
    assert len(groups["Main options"]) <= 8
    assert groups["Other"] == ["--help"]
