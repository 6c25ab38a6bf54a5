"""CIFAR-10 (Krizhevsky, Nair and Hinton), downloaded once and kept as Parquet."""

import json
import logging
import tempfile
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path

from coinfer.core.arrays import Integers
from coinfer.core.storage import locked, publish_folder
from coinfer.data.images import encode_png
from coinfer.data.parquet import ParquetFiles
from coinfer.data.source import Source, Split
from coinfer.errors import Unavailable

log = logging.getLogger(__name__)


class Cifar10(Source):
    spec = "cifar10"

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "cifar10"

    def fingerprint(self) -> str:
        return "cifar10-1"

    @cached_property
    def _files(self) -> ParquetFiles:
        if not self._folder.exists():
            with locked(self._folder.with_suffix(".lock")):
                if not self._folder.exists():
                    _download(self._folder)
        return ParquetFiles(self._folder, list(self._folder.glob("*.parquet")))

    @property
    def labels(self) -> tuple[str, ...]:
        return self._files.labels

    def targets(self, split: Split) -> Integers:
        return self._files.targets(split)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        return self._files.encoded(split, indices)


def _download(folder: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    datasets = import_module("torchvision.datasets")
    log.info("downloading CIFAR-10 (170 MB) to %s", folder)
    with publish_folder(folder) as staged, tempfile.TemporaryDirectory() as archive:
        for split in ("train", "test"):
            try:
                data = datasets.CIFAR10(archive, train=split == "train", download=True)
            except (OSError, RuntimeError) as error:
                raise Unavailable(
                    f"could not download CIFAR-10 ({error}); check the connection, "
                    "or give --data a folder or `digits`"
                ) from error
            features = {"info": {"features": {"label": {"names": data.classes}}}}
            table = pyarrow.table(
                {"img": [encode_png(image) for image in data.data], "label": data.targets},
                metadata={"huggingface": json.dumps(features)},
            )
            pyarrow.parquet.write_table(table, staged / f"{split}.parquet")
