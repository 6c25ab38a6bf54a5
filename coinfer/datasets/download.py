"""Fetching CIFAR-10: from the Hugging Face hub, or else from its authors' slower host."""

import errno
import hashlib
import io
import json
import logging
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import huggingface_hub
import numpy as np
import pyarrow
import pyarrow.parquet
from tqdm import tqdm

from coinfer.core.arrays import Pixels
from coinfer.core.storage import publish_folder
from coinfer.datasets.parquet import ParquetFiles
from coinfer.datasets.source import SPLITS, Split
from coinfer.errors import Unavailable
from coinfer.images.decoding import decode, encode_png

log = logging.getLogger(__name__)

REPOSITORY = "uoft-cs/cifar10"
ARCHIVE = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
TIMEOUT = 30.0
"""Seconds of silence after which a host is given up."""
_SIDE = 32

_Row = tuple[Split, int, Pixels, bytes]
"""An image's split, class, pixels and PNG file."""


def download_cifar10(folder: Path) -> None:
    """The hosts order the images differently, so they are kept in the order of their digests."""
    with publish_folder(folder) as staged:
        with tempfile.TemporaryDirectory(dir=staged) as scratch:
            rows = _from_any_host(Path(scratch))
        features = {"info": {"features": {"label": {"names": CLASSES}}}}
        for split in SPLITS:
            _, _, labels, files = zip(*sorted(row for row in rows if row[0] == split), strict=True)
            table = pyarrow.table(
                {"img": files, "label": labels}, metadata={"huggingface": json.dumps(features)}
            )
            pyarrow.parquet.write_table(table, staged / f"{split}.parquet")
    log.info("CIFAR-10 is in %s", folder)


def _from_any_host(scratch: Path) -> list[tuple[Split, bytes, int, bytes]]:
    causes = []
    for host, fetch in [("the Hugging Face hub", _from_hub), (ARCHIVE, _from_archive)]:
        log.info("downloading CIFAR-10 from %s", host)
        try:
            rows = [
                (split, hashlib.sha256(pixels.tobytes()).digest(), label, file)
                for split, label, pixels, file in fetch(scratch)
            ]
            if {row[0] for row in rows} != set(SPLITS):
                raise ValueError("a split is missing")
            return rows
        except Exception as error:  # Two HTTP clients and two file formats share no base class.
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            causes.append(f"{host} ({' '.join(str(error).split())[:150] or type(error).__name__})")
            log.warning("could not download CIFAR-10 from %s", causes[-1])
    raise Unavailable(
        f"could not download CIFAR-10 from {' or '.join(causes)}; check the connection, "
        "or give --data a folder or `digits`"
    )


def _from_hub(scratch: Path) -> Iterator[_Row]:
    # Over plain HTTP every read has the client's timeout, and a download resumes after a stall.
    huggingface_hub.constants.HF_HUB_DISABLE_XET = True
    paths = []
    for split in SPLITS:
        name = f"plain_text/{split}-00000-of-00001.parquet"
        # `hf_hub_download` alone would try a silent host for minutes.
        url = huggingface_hub.hf_hub_url(REPOSITORY, name, repo_type="dataset")
        huggingface_hub.get_hf_file_metadata(url, token=False, timeout=TIMEOUT)
        path = huggingface_hub.hf_hub_download(
            REPOSITORY,
            name,
            repo_type="dataset",
            cache_dir=scratch,
            token=False,
            etag_timeout=TIMEOUT,
            tqdm_class=_LoggedProgress,
        )
        paths.append(Path(path))
    source = ParquetFiles(paths[0].parent, paths)
    log.info("unpacking CIFAR-10")
    for split in SPLITS:
        targets = source.targets(split)
        files = source.encoded(split, np.arange(len(targets)))
        for target, (_, file) in zip(targets, files, strict=True):
            yield split, CLASSES.index(source.labels[target]), decode(file, _SIDE), file


def _from_archive(scratch: Path) -> Iterator[_Row]:
    """Each record is a byte for the class, then the red, green and blue planes."""
    path = scratch / "archive.tar.gz"
    with httpx.stream("GET", ARCHIVE, timeout=TIMEOUT, follow_redirects=True) as reply:
        reply.raise_for_status()
        total = int(reply.headers.get("Content-Length", 0))
        with path.open("wb") as file, _LoggedProgress(desc="CIFAR-10", total=total) as progress:
            for chunk in reply.iter_raw():
                progress.update(file.write(chunk))
    log.info("unpacking CIFAR-10")
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".bin") and (batch := archive.extractfile(member)):
                split: Split = "test" if "test_batch" in member.name else "train"
                for record in np.frombuffer(batch.read(), np.uint8).reshape(-1, 1 + 3 * _SIDE**2):
                    pixels = record[1:].reshape(3, _SIDE, _SIDE).transpose(1, 2, 0)
                    yield split, int(record[0]), pixels, encode_png(pixels)


class _LoggedProgress(tqdm):  # type: ignore[misc]
    """Whole lines in the log, as a bar that redraws itself shows nothing without a terminal."""

    def __init__(self, **options: Any) -> None:
        line = "{desc}: {percentage:.0f}% of {total_fmt}B, {remaining} left"
        own = {"bar_format": line, "unit_scale": True, "mininterval": 5, "miniters": 1}
        super().__init__(**options | own, file=io.StringIO())

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        log.info("%s", self)
        return True
