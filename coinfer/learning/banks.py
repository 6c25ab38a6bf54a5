"""A bank of a source's good images, and which of those are odd among the rest."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from coinfer.core.arrays import Codes, Integers
from coinfer.core.lifecycle import cores
from coinfer.datasets.source import Source
from coinfer.errors import BadImage, InvalidInput, TooLarge
from coinfer.images.decoding import open_image
from coinfer.images.tiles import to_tiles
from coinfer.learning.features import next_chunk, open_encoder
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.strategies.patches.bank import Bank, tile_scores
from coinfer.strategies.patches.centres import Sample, centres_of
from coinfer.strategies.patches.head import PatchesHead

log = logging.getLogger(__name__)

_FOLDS = 4
_KEPT_BYTES = 128 * 2**20
"""Of codes that wait to be ranked. Further images are encoded a second time."""


class OddImage(NamedTuple):
    name: str
    """Its file, which must not leave the site."""
    distance: float
    """Its score against a bank of other groups' images."""


@dataclass(frozen=True)
class SiteBank:
    head: PatchesHead
    indices: Integers
    """The positions of the images that could be encoded."""
    oddest: list[OddImage]
    """The oddest first. A lone image has nothing to be compared with."""


def oddest_good_images(
    source: Source, encoder: EncoderFolder, progress: Callable[[float], None] = lambda done: None
) -> list[OddImage]:
    """The good training images by how unlike the other groups' they are, the oddest first."""
    return fit_bank(source, np.flatnonzero(source.is_good("train")), encoder, progress).oddest


def fit_bank(
    source: Source,
    indices: Integers,
    encoder: EncoderFolder,
    progress: Callable[[float], None] = lambda done: None,
    gpu: bool = False,
) -> SiteBank:
    """From the training images at `indices`, which must be ascending."""

    def encoded(wanted: Integers) -> Iterator[tuple[int, str, Codes]]:
        if len(wanted):
            files = encoded_patches(source.encoded("train", wanted), encoder, gpu)
            for index, (name, codes) in zip(wanted.tolist(), files, strict=True):
                if codes is not None:
                    yield index, name, codes

    sample, room = Sample(), _KEPT_BYTES
    names, kept = dict[int, str](), dict[int, Codes]()
    for done, (index, name, codes) in enumerate(encoded(indices), 1):
        sample.add(patches := codes.reshape(-1, codes.shape[2]), index)
        names[index] = name
        if (room := room - patches.nbytes) > 0:
            kept[index] = codes
        progress(0.5 * done / len(indices))
    if not names:
        raise InvalidInput(f"no good image of {source.spec} can be used; its log says why")
    used, (patches, images) = np.array(list(names)), sample.drawn()
    folds, oddest = _folds(source.groups("train"), used), []
    banks = {
        fold: Bank(centres_of(others))
        for fold in np.unique(folds[used])
        if len(others := patches[folds[images] != fold])
    }
    again = encoded(np.setdiff1d(used, list(kept)))
    for index, codes in chain(kept.items(), ((index, codes) for index, _, codes in again)):
        if bank := banks.get(folds[index]):
            distances = bank.distances(codes.reshape(-1, codes.shape[2])).reshape(len(codes), -1)
            score = tile_scores(distances, math.isqrt(codes.shape[1])).max()
            oddest.append(OddImage(names[index], float(score)))
        progress(0.5 + 0.5 * len(oddest) / len(used))
    oddest.sort(key=lambda image: -image.distance)
    return SiteBank(PatchesHead.of_sample(patches, len(used)), used, oddest)


def _folds(groups: Integers, used: Integers) -> Integers:
    """The fold of each image. Groups stay whole, unless the `used` images are all of one."""
    units = np.unique(groups[used], return_inverse=True)[1]
    folds = np.zeros(len(groups), np.int64)
    folds[used] = (units if units.any() else np.arange(len(used))) % _FOLDS
    return folds


def encoded_patches(
    files: Iterator[tuple[str, bytes]], folder: EncoderFolder, gpu: bool
) -> Iterator[tuple[str, Codes | None]]:
    """Each file's name, and its codes [tiles, grid², depth] unless it is skipped."""
    assert folder.manifest.tiling
    encoder, patches = open_encoder(folder, gpu), folder.manifest.tiling.grid**2

    def one(file: tuple[int, tuple[str, bytes]]) -> tuple[str, Codes | None]:
        _, (name, content) = file
        try:
            tiles = to_tiles(open_image(content), folder.spec)
        except (BadImage, TooLarge) as error:
            log.warning("skipped %r: %s", name, error)
            return name, None
        with suppress(Exception):  # ONNX Runtime's errors share no base class.
            return name, encoder.encode(tiles).reshape(len(tiles), patches, -1)
        log.warning("skipped %r: the encoder fails on it", name)
        return name, None

    numbered = enumerate(files)
    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or cores())) as pool:
        while chunk := next_chunk(numbered):
            yield from pool.map(one, chunk)
