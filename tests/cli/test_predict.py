import csv
import io
import json

from hypothesis import given
from hypothesis import strategies as st

from coinfer_cli.terminal import to_csv
from tests.colours import png
from tests.network import refusal, run


def test_a_folder_is_reported_past_a_bad_file(colours, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.png").write_bytes(png("red"))
    (tmp_path / "b.png").write_text("no image")
    (tmp_path / ".DS_Store").write_text("litter")
    (tmp_path / "deep" / "c.JPG").write_bytes(png("blue"))
    result = run("predict", ".", "--json", "--top-k", 1, "--url", colours.url, cwd=tmp_path)
    assert refusal(result).startswith("error: 'b.png': not an image")
    reply = json.loads(result.stdout)
    expected = colours.predict(png("red"), png("blue"), top_k=1).json()
    for row, whole in zip(reply["predictions"], expected.pop("predictions"), strict=True):
        assert whole.items() <= row.items()
    assert {key: reply[key] for key in expected} == expected
    assert [row["file"] for row in reply["predictions"]] == ["a.png", "deep/c.JPG"]
    assert [row["file"] for row in reply["errors"]] == ["b.png"]


def test_other_files_in_a_folder_are_counted_and_not_sent(colours, tmp_path):
    name = "Screenshot at 10.00.00\u202fAM.png"
    (tmp_path / name).write_bytes(png("red"))
    for other in ("a.txt", "b.pdf"):
        (tmp_path / other).write_text("private")
    result = run("predict", ".", "--csv", "--url", colours.url, cwd=tmp_path)
    assert result.returncode == 0
    assert "'a.txt' and 1 more: not an image" in result.stderr
    assert result.stdout.splitlines()[1].startswith(f'"{name}","red"')


def test_names_stay_text_in_the_table_and_the_csv(colours, tmp_path):
    for name in ["=1+1.png", "[bold]é\x1b.png"]:
        (tmp_path / name).write_bytes(png("yellow"))
    table = run("predict", ".", "--explain", "--url", colours.url, cwd=tmp_path)
    assert table.returncode == 0
    assert table.stdout.splitlines()[3].split()[:2] == ["[bold]é\\x1b.png", "yellow"]
    assert "west" in table.stdout
    sheet = run("predict", ".", "--csv", "--url", colours.url, cwd=tmp_path).stdout
    rows = list(csv.DictReader(io.StringIO(sheet.removeprefix("\ufeff"))))
    assert [(row["file"], row["label"]) for row in rows] == [
        ("'=1+1.png", "yellow"),
        ("[bold]é\\x1b.png", "yellow"),
    ]


@given(st.text('=+-@ \t\r\n",;aé\udc80'))
def test_no_cell_is_a_formula(text):
    ((cell, number),) = csv.reader(io.StringIO(to_csv([[text, -1]]).decode("utf-8-sig")))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert number == "-1"
