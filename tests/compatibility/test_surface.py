from tests.compatibility.surface import current, promised


def test_nothing_public_is_removed_renamed_or_renumbered():
    kinds = {line.split()[0] for line in promised()}
    assert kinds == {"python", "command", "route", "json", "proto", "rule", "recipe"}
    assert sorted(promised() - current()) == []
