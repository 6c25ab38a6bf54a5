"""Which task an instance is for, or why it is passed over."""

import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError
from pydicom.uid import UID

from coinfer.core.task_names import task_name
from coinfer.core.text import read_text
from coinfer.errors import InvalidInput
from coinfer_pacs.instances import Instance

REASONS = ("no_image", "scout", "screen", "raw", "rules")
_DOCUMENTS = {"SR", "PR", "KO", "DOC", "SEG"}
_SCOUT = re.compile(r"scout|locali[sz]er|topogram|surview|scanogram", re.IGNORECASE)
_SCREEN = re.compile(
    r"dose[ _]?(report|record|info|summary)|patient protocol|screen save|ct_som\d prot",
    re.IGNORECASE,
)


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    modality: str | list[str] = "*"
    body_part: str | list[str] = "*"
    series_description: str | list[str] = "*"
    task: str | None = None
    skip: bool = False

    def matches(self, instance: Instance) -> bool:
        return (
            _fits(instance.modality, self.modality)
            and _fits(instance.body_part, self.body_part)
            and _fits(instance.description, self.series_description)
        )


def _fits(text: str, patterns: str | list[str]) -> bool:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatchcase(text.casefold(), pattern.casefold()) for pattern in patterns)


def read_rules(file: Path) -> list[Rule]:
    def mistake(cause: str) -> InvalidInput:
        keys = ", ".join(Rule.model_fields)
        return InvalidInput(f"--rules {file}: {cause}; write [[rule]] tables with the keys {keys}")

    try:
        tables = tomllib.loads(read_text(file))
        if tables.keys() != {"rule"} or not tables["rule"] or not isinstance(tables["rule"], list):
            raise mistake("it is not a list of rules")
        return [Rule.model_validate(table) for table in tables["rule"]]
    except tomllib.TOMLDecodeError as error:
        raise mistake(f"it is not TOML ({error})") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise mistake(f"{(*first['loc'], 'rule')[0]!r}: {first['msg']}") from None


class Router:
    def __init__(self, rules: list[Rule] | None = None, task: str | None = None) -> None:
        """Without rules, every image is for `task`. An empty name stands for the only task."""
        self._rules, self._task = rules or [Rule()], task
        self.tasks = {self._task_in(rule) for rule in self._rules if not rule.skip}

    def _task_in(self, rule: Rule) -> str:
        name = rule.task or self._task
        return task_name(name) if name else ""

    def task_of(self, instance: Instance) -> str | None:
        """None if it is passed over."""
        rule = next((rule for rule in self._rules if rule.matches(instance)), None)
        return None if not rule or rule.skip or never_asked(instance) else self._task_in(rule)


def never_asked(instance: Instance) -> str | None:
    """The reason, for what no rule can send to a task. Our own reports are among those."""
    words = f"{instance.image_type} {instance.description}"
    if not instance.is_image or instance.modality in _DOCUMENTS:
        return "no_image"
    # A skeletal survey is a radiograph, and no scout.
    if _SCOUT.search(words) or (instance.modality == "MR" and "survey" in words.lower()):
        return "scout"
    if _SCREEN.search(words):
        return "screen"
    return "raw" if UID(instance.sop_class).name.endswith("For Processing") else None
