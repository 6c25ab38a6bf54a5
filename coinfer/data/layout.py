"""Which folders are splits and which are classes: `train` may be a vehicle, `valid` a verdict."""

from pathlib import Path

from coinfer.data.files import is_image, loose_images, subfolders, walk
from coinfer.data.source import SPLIT_NAMES, Split
from coinfer.errors import InvalidInput
from coinfer.labels import label_key


def class_folders(folder: Path) -> dict[Split, list[Path]]:
    """Raises where two readings are plausible, as a wrong guess would train on the wrong labels."""
    top = _with_images(folder)
    named = [path for path in top if _kind(path)]
    others = [path for path in top if not _kind(path)]
    splits = {_kind(path): path for path in reversed(named) if _with_images(path)}
    test = splits.get("test") or splits.get("validation")
    test_classes = subfolders(test) if test else []
    if train := splits.get("train"):
        if test or not others:
            return {"train": subfolders(train), "test": test_classes}
        if not loose_images(train):
            raise _ambiguous(train)
    elif test and (not others or _names(test_classes) & _names(others)):
        return {"train": others, "test": test_classes}
    elif not others and "train" in map(_kind, named):
        raise InvalidInput(
            f"the images in {str(folder)!r} have a split but no class; "
            "put them in one folder for each class, such as train/cat/1.jpg"
        )
    elif len(top) == 1 and not loose_images(top[0]):
        # An unpacked archive often adds a folder around the data.
        inner = _with_images(top[0])
        if "train" in map(_kind, inner):
            return class_folders(top[0])
        if len(inner) > 1:
            raise _ambiguous(top[0])
    return {"train": subfolders(folder), "test": []}


def _kind(folder: Path) -> str | None:
    return SPLIT_NAMES.get(label_key(folder.name))


def _names(folders: list[Path]) -> set[str]:
    return {label_key(folder.name) for folder in folders}


def _with_images(folder: Path) -> list[Path]:
    return [path for path in subfolders(folder) if any(map(is_image, walk(path)))]


def _ambiguous(folder: Path) -> InvalidInput:
    return InvalidInput(
        f"{str(folder)!r} holds only folders; if they are the classes, give it as --data, "
        "and if it is a class itself, move an image straight into it"
    )
