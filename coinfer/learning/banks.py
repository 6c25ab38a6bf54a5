"""A bank of a source's good images, and which of those are odd among the rest."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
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
from coinfer.strategies.patches.bank import Bank
from coinfer.strategies.patches.coreset import Coreset
from coinfer.strategies.patches.head import PatchesHead, floor_of

log = logging.getLogger(__name__)


class OddImage(NamedTuple):
    name: str
    """Its file, which must not leave the site."""
    distance: float
    """From its oddest patch in the bank to the nearest of another group."""


@dataclass(frozen=True)
class SiteBank:
    head: PatchesHead
    indices: Integers
    """The positions of the images that could be encoded."""
    oddest: list[OddImage]
    """The oddest first. An image that has no patch in the bank is like others, and is left out."""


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
    """From the training images at `indices`, which must be ascending. Each is read once."""
    coreset, names = Coreset(), {}
    files = encoded_patches(source.encoded("train", indices), encoder, gpu)
    for done, (index, (name, codes)) in enumerate(zip(indices.tolist(), files, strict=True), 1):
        if codes is not None:
            coreset.add(codes, index)
            names[index] = name
        progress(done / (len(indices) + 1))
    if not names:
        raise InvalidInput(f"no good image of {source.spec} can be used; its log says why")
    used, groups = np.array(list(names)), source.groups("train")
    if len(np.unique(groups[used])) == 1:
        groups = np.arange(len(groups))
    (codes, images), (sample, sampled) = coreset.bank(), coreset.sample()
    bank = Bank(codes, groups[images])
    oddness = np.zeros(len(groups))
    if len(np.unique(groups[images])) > 1:
        np.maximum.at(oddness, images, bank.distances(codes, groups[images]))
    oddest = [OddImage(names[i], float(oddness[i])) for i in np.argsort(-oddness) if oddness[i]]
    floor = floor_of(bank.distances(sample, groups[sampled]))
    return SiteBank(PatchesHead(np.array([len(used)], np.float32), codes, floor), used, oddest)


def encoded_patches(
    files: Iterator[tuple[str, bytes]], folder: EncoderFolder, gpu: bool
) -> Iterator[tuple[str, Codes | None]]:
    """Each file's name, and its codes [patches, depth] unless it is skipped."""
    assert folder.manifest.tiling
    encoder = open_encoder(folder, gpu)
    depth = encoder.width // folder.manifest.tiling.grid**2

    def one(file: tuple[int, tuple[str, bytes]]) -> tuple[str, Codes | None]:
        _, (name, content) = file
        try:
            tiles = to_tiles(open_image(content), folder.spec)
        except (BadImage, TooLarge) as error:
            log.warning("skipped %r: %s", name, error)
            return name, None
        with suppress(Exception):  # ONNX Runtime's errors share no base class.
            return name, encoder.encode(tiles).reshape(-1, depth)
        log.warning("skipped %r: the encoder fails on it", name)
        return name, None

    numbered = enumerate(files)
    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or cores())) as pool:
        while chunk := next_chunk(numbered):
            yield from pool.map(one, chunk)
