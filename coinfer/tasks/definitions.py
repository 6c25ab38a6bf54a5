"""What the operator says a task is: by options, or in a folder of files that may change."""

import contextlib
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from pydantic import ValidationError

from coinfer.core.class_list import ClassList, read_class_list
from coinfer.core.declarations import check_text
from coinfer.core.findings import means_none
from coinfer.core.kinds import ANOMALY, GOOD, KIND_NAMES, MULTI_LABEL, SINGLE_LABEL
from coinfer.core.labels import LabelSpace, tidy_label
from coinfer.core.reloading import Reloading
from coinfer.core.settings import Settings
from coinfer.core.task_names import DEFAULT_TASK, task_name
from coinfer.core.text import read_text
from coinfer.errors import InvalidInput, unknown_name
from coinfer.models.encoder_folder import MANIFEST, EncoderFolder, read_encoder

_MOST_BYTES = 100_000


class TaskMeaning(Settings):
    kind: str = SINGLE_LABEL
    """`single-label` asks for an image's one class, `multi-label` for each of its findings, and
    `anomaly` for how far it is from the good parts."""
    classes: Path | None = None
    """A file of the task's classes: one a line, with its aliases after commas."""
    normal: str | None = None
    """The class that needs no attention, such as `good`."""


class TaskOptions(TaskMeaning):
    """The keys of a task's file, and the options that stand in for one."""

    encoder: Path | None = None
    """Offer this folder, from `coinfer encoder`, to gateways, clients and users."""

    def files(self) -> list[Path]:
        return [path for path in (self.classes, self.encoder and self.encoder / MANIFEST) if path]


@dataclass(frozen=True, eq=False)
class Definition:
    """A task's options, with the files that they name read and checked."""

    kind: str = SINGLE_LABEL
    encoder: EncoderFolder | None = None
    classes: ClassList | None = None
    normal: str = ""

    @cached_property
    def _findings(self) -> list[str]:
        names = self.classes.aliases if self.classes and self.kind == MULTI_LABEL else ()
        return [name for name in names if not means_none(name)]

    def unlabelled(self, labels: LabelSpace) -> list[str]:
        """The findings of its list that these lack. No image can be said to be free of them."""
        places = labels.positions(self._findings).tolist()
        return [name for name, place in zip(self._findings, places, strict=True) if place < 0]

    @classmethod
    def of(cls, options: TaskOptions) -> "Definition":
        if options.kind not in KIND_NAMES:
            raise unknown_name("kind of task", options.kind, KIND_NAMES)
        if options.normal and options.kind == MULTI_LABEL:
            raise InvalidInput(
                "a multi-label task has no normal class, as an image with no finding is normal; "
                "drop `normal`"
            )
        if options.kind == ANOMALY:
            if options.classes:
                raise InvalidInput(
                    "an anomaly task tells good parts from all others; drop `classes`"
                )
            options = options.model_copy(update={"normal": options.normal or GOOD})
        classes = read_class_list(options.classes) if options.classes else None
        normal = tidy_label(check_text("class", options.normal, 255)) if options.normal else ""
        if normal and classes and not (normal := classes.name_of(normal) or ""):
            raise InvalidInput(f"the normal class {options.normal!r} is not in the list; add it")
        encoder = read_encoder(options.encoder) if options.encoder else None
        if encoder:
            _verify(encoder.path, encoder.digest)
        if bool(encoder and encoder.spec.tiling) != (options.kind == ANOMALY):
            raise InvalidInput(
                "the kind `anomaly`, and no other, needs an encoder of patches, from "
                "`coinfer encoder --kind anomaly`; give the task the encoder for its kind"
            )
        return cls(options.kind, encoder, classes, normal)

    def in_words(self) -> str:
        """What a line of the log adds after the task's name."""
        words = f", with a list of {len(self.classes.aliases)} classes" if self.classes else ""
        if self.encoder:
            words += (
                f", and offering the encoder {self.encoder.manifest.name!r}, {self.encoder.digest}"
            )
        return words


@lru_cache(maxsize=64)
def _verify(folder: Path, digest: str) -> None:
    """Once for each digest, as an encoder is large and a class list may change often."""
    encoder = read_encoder(folder)
    encoder.verify(encoder.manifest.files)


def read_options(file: Path) -> TaskOptions:
    """The paths in a task's file are relative to it."""
    if file.stat().st_size > _MOST_BYTES:
        raise InvalidInput(f"it is over {_MOST_BYTES // 1000} kB; put the classes in another file")
    try:
        # Text that is copied from a web page or a document has no-break spaces.
        keys = tomllib.loads("\n".join(read_text(file).splitlines()).replace("\xa0", " "))
        for key in keys.keys() - TaskOptions.model_fields:
            raise unknown_name("key", key, TaskOptions.model_fields)
        options = TaskOptions.model_validate(keys)
    except ValidationError as error:
        raise InvalidInput(
            f"`{error.errors()[0]['loc'][0]}` is no text; put it in quotes"
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f'it is not TOML ({error}); write lines like normal = "good"') from None
    paths = {k: file.parent / v.expanduser() for k, v in options if isinstance(v, Path)}
    return options.model_copy(update=paths)


def _read_task(file: Path) -> Definition:
    try:
        task_name(file.stem)
        return Definition.of(read_options(file))
    except (InvalidInput, OSError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"the task {str(file)!r} cannot be used: {error}") from error


def _files_of(task: Path) -> Iterator[Path]:
    yield task
    with contextlib.suppress(InvalidInput, OSError, ValueError, RuntimeError):
        yield from read_options(task).files()


class Definitions:
    """Every task's definition. At the start all must work; later, the last good one stays."""

    def __init__(self, folder: Path | None, default: TaskOptions) -> None:
        self._followed: dict[Path, Reloading[Definition | None]] = {}
        self._listing = Reloading([folder], partial(_task_files, folder)) if folder else None
        if self._listing:
            for file in self._listing.get():
                self._followed[file] = Reloading(
                    partial(_files_of, file), partial(_read_task, file)
                )
        else:
            only: Reloading[Definition | None]
            only = Reloading(default.files(), partial(Definition.of, default))
            self._followed[Path(DEFAULT_TASK)] = only

    def now(self) -> dict[str, Definition]:
        """Each is the same object until its files change. This may read them, so it blocks."""
        if self._listing:
            self._followed = {
                file: self._followed.get(file)
                or Reloading(partial(_files_of, file), partial(_read_task, file), lambda: None)
                for file in self._listing.get()
            }
        read = ((file, followed.get()) for file, followed in self._followed.items())
        return {task_name(file.stem): definition for file, definition in read if definition}


def _task_files(folder: Path) -> list[Path]:
    """Editors and macOS leave hidden files beside them."""
    try:
        files = sorted(folder.iterdir())
    except OSError as error:
        raise InvalidInput(f"cannot list {folder} ({error.strerror}); check --tasks") from error
    return [file for file in files if file.suffix.lower() == ".toml" and file.name[0] not in ".~"]
