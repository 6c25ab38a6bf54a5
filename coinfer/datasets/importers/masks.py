"""Masks, which mark a region of another image and are no images to classify."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from coinfer.core.labels import label_key
from coinfer.datasets.importers.layout import is_container, names_masks
from coinfer.errors import BadImage, InvalidInput, TooLarge
from coinfer.images.decoding import decoding, open_image, upright_rgb
from coinfer.images.files import has_image_suffix, is_image, read_image_file, subfolders, walk

_NORMAL = ("good", "normal", "ok")
_ONLY_MASKS = re.compile(r"gt|ground[ _-]?truths?")
_SAYS_MASKS = re.compile(r"(.+[ _-])?masks?([ _-].+)?")
_NEGATED = re.compile(r"(no[nt]?|un|with(out)?)[ _-]?(mask|label).*")
_MARK = r"masks?|gt|seg|segmentations?|labels?"
_MARK_AFTER = re.compile(rf"(?P<image>.+?)(?P<mark>([ _.-]({_MARK}))+)([ _-]?\d+)?")
_MARK_BEFORE = re.compile(rf"(?P<mark>{_MARK})[ _.-]?(?P<image>.+)")
_SAYS_IMAGE = re.compile(
    r"^(image|img|photo)[ _.-]?|[ _.-](image|img|photo|orig|original|raw|rgb)$"
)
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
_SAMPLED = 5
_TONES, _SHARE_IN_TONES = 4, 0.9
_BLACK, _WHITE = bytes([0] * 3), bytes([31] * 3)


class Masks:
    """The masks below `top`: in a folder of their own, or beside their images."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._beside = cache(_masks_beside_images)
        self._holds_masks = cache(_holds_masks)

    def __contains__(self, path: Path) -> bool:
        folders = (folder for folder in path.parents if self._top in folder.parents)
        return any(map(self._holds_masks, folders)) or path in self._beside(path.parent)


def _holds_masks(folder: Path) -> bool:
    """`mask/` is a class beside `no_mask/`, and where it holds photos."""
    name = label_key(folder.name)
    if not (names_masks(name) or _SAYS_MASKS.fullmatch(name)):
        return False
    others = [other for other in subfolders(folder.parent) if other != folder]
    names = [label_key(other.name) for other in others]
    if names_masks(name) and any(map(is_container, names)):
        return True
    negations = filter(None, map(_NEGATED.fullmatch, [name, *names]))
    if any(name == "label" if found[3] == "label" else "mask" in name for found in negations):
        return False
    is_in_a_class = any(has_image_suffix(path.name) for path in folder.parent.iterdir())
    if names and not is_in_a_class and all("mask" in other for other in [name, *names]):
        return False
    sample = list(islice(filter(is_image, walk(folder)), _SAMPLED))
    if not (names_masks(name) or name.endswith(("mask", "masks"))):
        return _mostly(_looks_like_mask, sample) and bool(_images_of(sample, folder))
    if not (_ONLY_MASKS.fullmatch(name) or set(names) & set(_NORMAL)):
        return _mostly(_looks_like_mask, sample)
    if _mostly(_is_flat, sample):
        return True
    # Soft masks have many tones. So have grey photos, which are numbered afresh in each folder.
    if "label" in name or not _mostly(_is_lossless_grey, sample):
        return False
    images = _images_of(sample, folder)
    are_alike = _mostly(_is_lossless_grey, images) and _stems(images) == _stems(sample)
    return bool(images) and (not are_alike or _mostly(_is_mostly_black, sample))


def _images_of(masks: list[Path], folder: Path) -> list[Path]:
    """The image outside `folder` that each mask is named after, or nothing if one has none."""
    others = {path.stem: path for path in walk(folder.parent) if folder not in path.parents}
    images = []
    for stem in _stems(masks):
        images += [others[name] for name in image_stems(stem) if name in others][:1]
    return images if len(images) == len(masks) else []


def image_stems(stem: str) -> list[str]:
    """The stems that the image of a mask with this one may have."""
    marked = filter(None, (_MARK_AFTER.fullmatch(stem), _MARK_BEFORE.fullmatch(stem)))
    return [*(found["image"] for found in marked), stem]


def plain_stem(stem: str) -> str:
    """An image's stem less the word that tells it from its mask, as in `image_7`."""
    return _SAYS_IMAGE.sub("", label_key(stem))


def _stems(paths: list[Path]) -> list[str]:
    return [path.stem for path in paths]


def _masks_beside_images(folder: Path) -> set[Path]:
    """`x_mask.png` beside `x.png`. `mask_x.png`, or `x.png` beside `x.jpg`, must look like one."""
    by_stem = defaultdict(list)
    with suppress(OSError, InvalidInput):
        for path in sorted(folder.iterdir()):
            if has_image_suffix(path.name):
                by_stem[label_key(path.stem)].append(path)
    images = {*by_stem, *map(plain_stem, by_stem)}
    masks, suspects = set(), defaultdict(list)
    for stem, paths in by_stem.items():
        after, before = (
            found["mark"] if found and found["image"] in images else ""
            for found in (_MARK_AFTER.fullmatch(stem), _MARK_BEFORE.fullmatch(stem))
        )
        for path in paths:
            is_lossless = path.suffix.lower() in _LOSSLESS
            if after and "label" not in after and is_lossless:
                masks.add(path)
            elif after or before or (is_lossless and len(paths) > 1):
                suspects[after or before, path.suffix.lower()].append(path)
    for paths in suspects.values():
        if _mostly(_looks_like_mask, paths[:_SAMPLED]):
            masks.update(paths)
    # Of two plain pictures under one name, one is the image.
    return masks - {p[0] for p in by_stem.values() if len(p) > 1 and masks.issuperset(p)}


def _mostly(test: Callable[[Path], bool], sample: list[Path]) -> bool:
    return 2 * sum(map(test, sample)) > len(sample)


def _is_flat(path: Path) -> bool:
    tones = _tones(path)
    return (
        sum(count for _, count in tones.most_common(_TONES)) >= _SHARE_IN_TONES * tones.total() > 0
    )


def _looks_like_mask(path: Path) -> bool:
    return _is_flat(path) and _tones(path).most_common(1)[0][0] in (_BLACK, _WHITE)


def _is_mostly_black(path: Path) -> bool:
    tones = _tones(path)
    return 2 * tones[_BLACK] > tones.total()


def _is_lossless_grey(path: Path) -> bool:
    return path.suffix.lower() in _LOSSLESS and all(len(set(tone)) == 1 for tone in _tones(path))


def _tones(path: Path) -> Counter[bytes]:
    """How often a sample of a picture's pixels has each tone, in 32 levels a channel."""
    try:
        with decoding():
            pixels = np.asarray(upright_rgb(open_image(read_image_file(path))))
    except (BadImage, TooLarge):
        return Counter()
    rows = pixels.reshape(-1, 3)
    return Counter(map(bytes, rows[:: max(1, len(rows) // 10_007)] // 8))
