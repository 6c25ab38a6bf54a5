"""Which folders are splits and which are classes: `train` may be a vehicle, `valid` a verdict."""

from pathlib import Path

from coinfer.core.labels import label_key
from coinfer.data.files import is_image, loose_images, subfolders, walk
from coinfer.data.source import SPLIT_NAMES, Split, split_named_in
from coinfer.errors import InvalidInput

_WRAPPERS = ("images", "imgs", "img", "data")


def class_folders(folder: Path) -> dict[Split, list[Path]]:
    """Raises where two readings are plausible, as a wrong guess would train on the wrong labels."""
    top = _with_images(folder)
    kinds = {path: _kind(path) for path in top} | _longer_split_names(top)
    named = [path for path in top if kinds[path]]
    others = [path for path in top if not kinds[path]]
    splits = {kinds[path]: _unwrapped(path) for path in reversed(named) if _with_images(path)}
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
        if "train" in map(_kind, inner) or _longer_split_names(inner):
            return class_folders(top[0])
        if len(inner) > 1:
            raise _ambiguous(top[0])
    return {"train": subfolders(folder), "test": []}


def _kind(folder: Path) -> str | None:
    return SPLIT_NAMES.get(label_key(folder.name))


def _longer_split_names(folders: list[Path]) -> dict[Path, str]:
    """`training_set` and `seg_test` are splits if they hold folders of the same classes."""
    kinds = {path: kind for path in folders if (kind := split_named_in(path.name))}
    classes = {path: _names(_with_images(_unwrapped(path))) for path in kinds}
    trained = {name for path in kinds if kinds[path] == "train" for name in classes[path]}
    alike = {path: kind for path, kind in kinds.items() if classes[path] & trained}
    return alike if len(set(alike.values())) > 1 else {}


def _unwrapped(split: Path) -> Path:
    """Past a lone folder that names no class, as in `train/train/cat` or `train/images/cat`."""
    inner = _with_images(split)
    if len(inner) == 1 and label_key(inner[0].name) in (label_key(split.name), *_WRAPPERS):
        return inner[0] if _with_images(inner[0]) else split
    return split


def _names(folders: list[Path]) -> set[str]:
    return {label_key(folder.name) for folder in folders}


def _with_images(folder: Path) -> list[Path]:
    return [path for path in subfolders(folder) if any(map(is_image, walk(path)))]


def _ambiguous(folder: Path) -> InvalidInput:
    return InvalidInput(
        f"{str(folder)!r} holds only folders; if they are the classes, give it as --data, "
        "and if it is a class itself, move an image straight into it"
    )
