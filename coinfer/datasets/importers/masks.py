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
_NEGATED = re.compile(r"(no[nt]?|un|with(out)?)[ _-]?mask.*")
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
    is_about_masks = bool(names) and all("mask" in other for other in [name, *names])
    if is_about_masks or any(map(_NEGATED.fullmatch, [name, *names])):
        return False
    sample = list(islice(filter(is_image, walk(folder)), _SAMPLED))

    def is_named_after_images() -> bool:
        stems = {path.stem for other in others for path in walk(other)}
        return all(path.stem.removesuffix("_mask") in stems for path in sample)

    if not (names_masks(name) or name.endswith(("mask", "masks"))):
        return _mostly(_looks_like_mask, sample) and is_named_after_images()
    if not (_ONLY_MASKS.fullmatch(name) or set(names) & set(_NORMAL)):
        return _mostly(_looks_like_mask, sample)
    # Soft masks have many tones.
    is_soft = "label" not in name and _mostly(_is_lossless_grey, sample)
    return _mostly(_is_flat, sample) or (is_soft and is_named_after_images())


def _masks_beside_images(folder: Path) -> set[Path]:
    """`x_mask.png` beside `x.png`. `mask_x.png`, or `x.png` beside `x.jpg`, must look like one."""
    by_stem = defaultdict(list)
    with suppress(OSError, InvalidInput):
        for path in sorted(folder.iterdir()):
            if has_image_suffix(path.name):
                by_stem[label_key(path.stem)].append(path)
    images = {*by_stem, *(_SAYS_IMAGE.sub("", stem) for stem in by_stem)}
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
