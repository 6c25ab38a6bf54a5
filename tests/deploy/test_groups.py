"""The dependency groups. .ci/check-install installs them for real."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.network import refusal, run

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = PYPROJECT["dependency-groups"]


def requirements_of(group):
    return {
        requirement
        for entry in GROUPS[group]
        for requirement in (
            [entry] if isinstance(entry, str) else requirements_of(entry["include-group"])
        )
    }


def without(module, folder):
    """Variables under which no process finds `module`."""
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    return {"PYTHONPATH": str(folder)}


def test_a_plain_install_is_all_the_roles_together():
    roles = [name for name in GROUPS if not name.startswith("part-")]
    assert set(roles) == {"sdk", "aggregator", "gateway", "auditor", "pacs", "site", "training"}
    assert set().union(*map(requirements_of, roles)) == set(PYPROJECT["project"]["dependencies"])


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    project = PYPROJECT["project"]
    for texts in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, texts):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.parametrize(
    ("command", "absent", "target"),
    [
        ("gateway", "fastapi", "--group gateway"),
        ("aggregator", "grpc", "--group aggregator"),
        ("pacs", "pynetdicom", "--group pacs"),
        ("clients", "httpx", "--group sdk"),
        ("bench ensemble", "torch", "--group training"),
        ("bench loading", "psutil", "."),
    ],
)
def test_a_command_that_lacks_a_package_names_what_to_install(tmp_path, command, absent, target):
    line = refusal(run(*command.split(), **without(absent, tmp_path)))
    assert f"needs {absent}," in line
    assert line.endswith(f"pip install {target}")
