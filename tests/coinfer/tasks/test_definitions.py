import pytest

from coinfer.core.task_names import choose_task
from coinfer.errors import InvalidInput, NotFound
from coinfer.tasks.definitions import Definitions, TaskOptions
from coinfer.tasks.folders import folder_of, heir_of_default
from tests.encoders import colour_encoder

SKIN = 'encoder = "../encoder"\nclasses = "classes.csv"\nnormal =\xa0"NÆVUS"\n'


@pytest.fixture
def tasks(tmp_path):
    colour_encoder(tmp_path / "encoder")
    (folder := tmp_path / "tasks").mkdir()
    (folder / "classes.csv").write_text("nv,nævus\nmel\n", "utf-8")
    return folder


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_a_task_is_its_file_as_any_editor_saves_it(tasks, encoding, newline):
    (tasks / "skin.toml").write_text(SKIN, encoding, newline=newline)
    (tasks / "empty.toml").touch()
    (tasks / "._skin.toml").write_bytes(b"\0\5")
    found = Definitions(tasks, TaskOptions()).now()
    assert {name: each.normal for name, each in found.items()} == {"empty": "", "skin": "nv"}
    assert (found["skin"].encoder.spec.name, found["empty"].encoder) == ("colours", None)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a", "normal = nv", "not TOML"),
        ("a", "normal = 0", "put it in quotes"),
        ("a", 'nromal = "nv"', "normal"),
        ("a", 'kind = "riddle"', "single-label"),
        ("a", 'classes = "absent.csv"', "absent.csv"),
        ("a", 'classes = "a\\u0000"', "null"),
        ("a", 'encoder = "."', "encoder"),
        ("a", 'classes = "classes.csv"\nnormal = "good"', "not in the list"),
        ("a", "#" * 200_000, "over 100 kB"),
        ("two words", "", "cannot name a task"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_and_the_cause(tasks, name, text, cause):
    (tasks / f"{name}.toml").write_text(text)
    with pytest.raises(InvalidInput, match=f"{name}.toml.*{cause}"):
        Definitions(tasks, TaskOptions())


def test_a_name_may_be_left_out_only_where_there_is_one_task():
    assert choose_task("", ["skin"]) == "skin"
    assert choose_task("mu\u0308ller", ["müller", "skin"]) == "müller"
    with pytest.raises(InvalidInput, match="blood, skin"):
        choose_task("", ["skin", "blood"])
    with pytest.raises(NotFound, match="skin"):
        choose_task("../skin", ["skin"])


@pytest.mark.parametrize(("first", "heir"), [(["skin"], "skin"), (["skin", "hands"], "")])
def test_only_the_sole_task_of_the_first_start_takes_over_a_state_folder(tmp_path, first, heir):
    for folder in ("rules", "tasks"):
        (tmp_path / folder).mkdir()
    (tmp_path / "rules" / "kept").touch()
    assert heir_of_default(tmp_path, first) == heir_of_default(tmp_path, ["hands"]) == heir
    holders = [
        n for n in ("default", "skin", "hands") if (folder_of(tmp_path, n) / "rules/kept").exists()
    ]
    assert holders == ["default", *filter(None, [heir])]
