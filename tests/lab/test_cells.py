import json
from functools import partial

import pytest

from coinfer.errors import BadFormat, InvalidInput
from coinfer_lab.cells import Cell, read_json, run_cells, write_json


def square(number, calls, progress):
    calls.append(number)
    if number < 0:
        raise InvalidInput("no negative numbers")
    return {"square": number**2}


def cells(numbers, calls):
    return [Cell("a/b square", {"number": n}, partial(square, n, calls)) for n in numbers]


def test_finished_cells_outlive_a_failure_and_are_not_computed_again(tmp_path, capsys):
    calls = []
    with pytest.raises(InvalidInput):
        run_cells(cells([2, -1, 3], calls), tmp_path, workers=1)
    assert run_cells(cells([3, 2], calls), tmp_path, workers=1) == [{"square": 9}, {"square": 4}]
    assert calls == [2, -1, 3]
    output = capsys.readouterr()
    assert output.out == ""
    assert "a/b square" in output.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 2}', "upgrade coinfer"),
        ('{"format_version": 1}', "no result"),
        ('{"format_', "not JSON"),
        ("[]", "no format version"),
    ],
)
def test_a_newer_or_damaged_cell_is_refused_and_left_alone(tmp_path, content, message):
    (cell,) = cells([2], [])
    cell.path(tmp_path).write_text(content)
    with pytest.raises(BadFormat, match=message):
        run_cells([cell], tmp_path, workers=1)
    assert cell.path(tmp_path).read_text() == content


def test_compact_json_keeps_every_value(tmp_path):
    content = {"table": [[1, 2], [1e-9, -3.5]], "text": ["[\n 1,\n 2\n]"], "none": []}
    write_json(tmp_path / "a.json", content)
    assert read_json(tmp_path / "a.json") == {"format_version": 1, **content}
    assert json.dumps([1, 2]) in (tmp_path / "a.json").read_text()
