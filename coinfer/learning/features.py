"""A source's images as an encoder's features."""

import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coinfer.core.arrays import Floats, Integers, no_pixels
from coinfer.datasets.source import Dataset, Source, Split
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import decode
from coinfer.learning.feature_cache import key_of, open_cache
from coinfer.models.encoder_folder import FLOAT_GRAPH, EncoderFolder

if TYPE_CHECKING:
    from coinfer.models.encoder import Encoder

log = logging.getLogger(__name__)

_CHUNK = 32
"""Images between two writes, which is all that a kill can lose."""
_CHUNK_BYTES = 64 * 2**20
_LOOKUP_SHARE = 0.02
_File = tuple[int, tuple[str, bytes]]
"""A row, and the name and content of its file."""


def load_features(
    source: Source,
    split: Split,
    encoder: EncoderFolder,
    indices: Integers | None = None,
    state: Path | None = None,
    progress: Callable[[float], None] = lambda done: None,
    threads: int = 1,
    gpu: bool = False,
) -> Dataset:
    """As `Source.load`, with features in the place of pixels. Only new files are decoded."""
    for remark in source.remarks(split):
        log.warning("%s", remark)
    indices = np.arange(len(source.targets(split))) if indices is None else np.sort(indices)
    features = np.empty((len(indices), encoder.manifest.width), np.float32)
    done_rows, unencoded = [], []
    with open_cache(state, encoder.digest) as cache:
        for row, (_, content) in enumerate(source.encoded(split, indices)):
            if (known := cache.get(key_of(content), features.shape[1])) is not None:
                features[row] = known
                done_rows.append(row)
            progress(_LOOKUP_SHARE * (row + 1) / len(indices))
        if len(new := np.setdiff1d(np.arange(len(indices)), done_rows)):
            log.info("encoding %d of %d images; the others were kept", len(new), len(indices))
            files = zip(new.tolist(), source.encoded(split, indices[new]), strict=True)
            for done, fresh in _encoded(files, encoder, threads, gpu):
                cache.put(source.spec, [(key, own) for _, key, own in fresh if own is not None])
                for row, _, own in fresh:
                    if own is None:
                        unencoded.append(int(indices[row]))
                    else:
                        features[row] = own
                        done_rows.append(row)
                progress(_LOOKUP_SHARE + (1 - _LOOKUP_SHARE) * done / len(new))
    if len(done_rows) < len(indices):
        log.warning("skipped %d of %d images", len(indices) - len(done_rows), len(indices))
    rows = sorted(done_rows)
    images = source.dataset(split, indices[rows], no_pixels(len(rows)))
    return replace(images, features=features[rows], unencoded=tuple(unencoded))


def open_encoder(folder: EncoderFolder, gpu: bool) -> "Encoder":
    """On a GPU if one is wanted and can be used."""
    from coinfer.models.encoder import Encoder, has_gpu

    return Encoder(folder.path, gpu=gpu and has_gpu() and (folder.path / FLOAT_GRAPH).exists())


def _encoded(
    files: Iterator[_File], folder: EncoderFolder, threads: int, gpu: bool
) -> Iterator[tuple[int, list[tuple[int, bytes, Floats | None]]]]:
    """Chunk by chunk: the files done so far, and each sound one's row, key and features.

    An image that the encoder fails on has none. To stop there would tell its maker of that image.
    """
    encoder = open_encoder(folder, gpu)

    def one(file: _File) -> tuple[int, bytes, Floats | None] | None:
        row, (name, content) = file
        try:
            pixels = decode(content, encoder.size)
        except (BadImage, TooLarge) as error:
            log.warning("skipped %r: %s", name, error)
            return None
        with suppress(Exception):  # ONNX Runtime's errors share no base class.
            if (features := encoder.encode(pixels[None])[0]).any():
                return row, key_of(content), features
        log.warning("skipped %r: the encoder fails on it", name)
        return row, key_of(content), None

    done = 0
    with ThreadPoolExecutor(threads) as pool:
        while chunk := next_chunk(files):
            done += len(chunk)
            yield done, [each for each in pool.map(one, chunk) if each]
            del chunk


def next_chunk(files: Iterator[_File]) -> list[_File]:
    """It ends with the file that takes it past `_CHUNK_BYTES`."""
    chunk, size = [], 0
    for file in itertools.islice(files, _CHUNK):
        chunk.append(file)
        if (size := size + len(file[1][1])) > _CHUNK_BYTES:
            break
    return chunk
