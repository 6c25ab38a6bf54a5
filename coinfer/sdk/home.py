"""`coinfer.load`: answering from an exported snapshot, with no network."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from coinfer.core.lifecycle import cores
from coinfer.core.predictions import plain, predictions_of
from coinfer.core.results import Respondents
from coinfer.errors import BadImage, InvalidInput, TooLarge
from coinfer.images.decoding import decode
from coinfer.models.encoder import Encoder
from coinfer.models.exported import read_export
from coinfer.sdk.batches import Item
from coinfer.sdk.inputs import to_file
from coinfer.sdk.predicting import Predicting

_THREADS = 4


def load(folder: str | os.PathLike[str]) -> "ExportedSnapshot":
    """The folder that `coinfer snapshot export` wrote."""
    return ExportedSnapshot(Path(folder).expanduser())


class ExportedSnapshot(Predicting):
    """It answers as its network does with every site there. Threads may share one."""

    def __init__(self, folder: Path) -> None:
        manifest, self._answers, encoder = read_export(folder)
        self.task, self.name, self.digest = manifest.task, manifest.name, manifest.digest
        self._encoder = Encoder(encoder.path, min(_THREADS, cores()))
        self._facts = {
            "task": self.task,
            "snapshot": self.name,
            "asked": len(manifest.sites),
            "answered": len(manifest.sites),
            "calibration": "current" if self._answers.calibration else "none",
            "cohort_id": Respondents(tuple(manifest.sites.items())).cohort_id,
        }

    def _settled(self, items: Iterable[Item], **options: Any) -> Iterator[Item]:
        for name, value in options.items():
            if value and name != "top_k":
                raise InvalidInput(f"an exported snapshot has one head, and no `{name}`; drop that")
        return map(self._settle, items)

    def _settle(self, item: Item) -> Item:
        given, item.content = item.content, b""
        if item.error:
            return item
        try:
            pixels = decode(to_file(given), self._encoder.size)
        except (BadImage, TooLarge) as error:
            item.fail(type(error), str(error))
            return item
        result = self._answers.result(self._encoder.encode(pixels[None]), item.case_size)
        own = plain(predictions_of(result, slice(None), None)[0])
        answers = {"predictions": [own], "cases": {str(item.case): own}}
        item.reply = self._facts | answers | {"rule": result.rule, "normal": result.normal}
        return item

    def __repr__(self) -> str:
        return f"<coinfer.ExportedSnapshot {self.name!r} of {self.task!r}>"
