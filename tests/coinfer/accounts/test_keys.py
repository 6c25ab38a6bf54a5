import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from coinfer.accounts.keys import add_key, change_key, digest, read_users, revoke_key
from coinfer.accounts.users import User
from coinfer.errors import BadFormat, InvalidInput, NotFound
from tests.network import run


def test_a_key_is_added_changed_and_revoked_and_never_stored(tmp_path):
    file = tmp_path / "new" / "keys.json"
    first = add_key(file, User("zoë@clinic.org", "analyst", 5))
    assert first.removeprefix("coinfer_") not in file.read_text()
    with pytest.raises(InvalidInput, match="has a key"):
        add_key(file, User("zoë@clinic.org"))
    change_key(file, "zoë@clinic.org", quota=None)
    assert read_users(file) == {digest(first.encode()): User("zoë@clinic.org", "analyst")}
    revoke_key(file, "zoë@clinic.org")
    with pytest.raises(NotFound):
        revoke_key(file, "zoë@clinic.org")
    second = add_key(file, User("zoë@clinic.org"))
    assert list(read_users(file)) == [digest(second.encode())]


@pytest.mark.parametrize("name", ["", "a b", "ann\n", "(auditor)", "oidc:ann", "=1", "x" * 101])
def test_no_name_passes_for_another_kind_of_user(tmp_path, name):
    with pytest.raises(InvalidInput, match="cannot name"):
        add_key(tmp_path / "keys.json", User(name))


def test_an_edit_keeps_the_link_the_mode_and_everyone_elses_edits(tmp_path):
    (real := tmp_path / "real").touch()
    real.chmod(0o604)
    (link := tmp_path / "link").symlink_to(real)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: add_key(link, User(f"user{n}")), range(8)))
    assert (len(read_users(real)), stat.S_IMODE(real.stat().st_mode)) == (8, 0o604)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_is_read(tmp_path, encoding):
    add_key(file := tmp_path / "keys.json", User("ann"))
    before = read_users(file)
    file.write_text(json.dumps(json.loads(file.read_text()), indent=1), encoding, newline="\r\n")
    assert read_users(file) == before


@pytest.mark.parametrize(
    ("old", "new"),
    [("]", ""), ('"keys"', '"k"'), ("revoked", "revokd"), ('"user"', '"root"'), (": 2,", ": 9,")],
)
def test_a_damaged_file_is_refused_and_left_as_it_is(tmp_path, old, new):
    add_key(file := tmp_path / "keys.json", User("ann"))
    file.write_text(damaged := file.read_text().replace(old, new))
    with pytest.raises(BadFormat):
        add_key(file, User("bob"))
    assert file.read_text() == damaged


def test_the_task_that_a_shell_asks_about_changes_no_key(tmp_path):
    add_key(file := tmp_path / "keys.json", User("ann", tasks=("skin",)))
    assert (
        run("keys", "change", "ann", "--quota", 5, "--keys", file, COINFER_TASK="blood").returncode
        == 0
    )
    assert [*read_users(file).values()] == [User("ann", quota=5, tasks=("skin",))]
