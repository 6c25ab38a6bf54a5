"""The user docs, as the tests read them, and a shell that runs their commands."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.network import PATIENCE, environment

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"
_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def name_of(page):
    return str(page.relative_to(ROOT))


def read(page, replacements=None):
    """A page's text. All replacements are made in one pass, so that none changes another."""
    text = (ROOT / page).read_text("utf-8")
    if not replacements:
        return text
    return re.sub("|".join(map(re.escape, replacements)), lambda old: replacements[old[0]], text)


def blocks(text, language):
    return [code for kind, code in _BLOCK.findall(text) if kind == language]


def prose(text):
    return _BLOCK.sub("", text)


def spans(text):
    """What stands in backticks outside the code blocks."""
    return re.findall(r"`([^`]+)`", prose(text))


def shell_lines(text):
    """Each line of the shell blocks, joined to those that continue it."""
    return [line for code in blocks(text, "sh") for line in code.replace("\\\n", "").splitlines()]


class Shell(contextlib.ExitStack):
    """Runs blocks of commands. What they leave in the background ends with the `with` block."""

    def __init__(self, folder, **variables):
        super().__init__()
        self._folder, self._runs = folder, 0
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._variables = environment(PATH=path, no_proxy="127.0.0.1,localhost", **variables)

    @property
    def log(self):
        """All that was written to standard error."""
        return "".join(file.read_text() for file in sorted(self._folder.glob("*.err")))

    def run(self, commands, cwd):
        """Returns the standard output. Every command must succeed."""
        self._runs += 1
        out, err = (self._folder / f"{self._runs:02}.{kind}" for kind in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            shell = subprocess.Popen(
                ["sh", "-ec", commands],
                cwd=cwd,
                env=self._variables,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        if "&\n" in commands:
            self.callback(_end_group, shell.pid)
        assert shell.wait(PATIENCE) == 0, f"{commands}\n{self.log}"
        return out.read_text()


def _end_group(leader):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
