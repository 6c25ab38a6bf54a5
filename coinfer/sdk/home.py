"""`coinfer.load`: answering from an exported snapshot, with no network."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from coinfer.core.lifecycle import cores
from coinfer.core.predictions import predictions_of
from coinfer.core.results import Respondents
from coinfer.errors import BadImage, CoinferError, InvalidInput, TooLarge
from coinfer.images.decoding import decode
from coinfer.models.encoder import Encoder
from coinfer.models.exported import read_export
from coinfer.sdk.inputs import ImageLike, each_image, is_one_image, name_of, path_of, to_file
from coinfer.sdk.results import Prediction

_THREADS = 4


def load(folder: str | os.PathLike[str]) -> "ExportedSnapshot":
    """The folder that `coinfer snapshot export` wrote."""
    return ExportedSnapshot(Path(folder).expanduser())


class ExportedSnapshot:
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

    def predict(
        self, images: "ImageLike | Iterable[ImageLike]", *, top_k: int | None = None
    ) -> Any:
        """As `Connection.predict`: one prediction for one image, and a list for several."""
        predictions = []
        for result in self.predict_each(images, top_k=top_k):
            if isinstance(result, CoinferError):
                raise result
            predictions.append(result)
        return predictions[0] if is_one_image(images) else predictions

    def predict_each(
        self, images: "ImageLike | Iterable[ImageLike]", *, top_k: int | None = None
    ) -> Iterator[Prediction | CoinferError]:
        """Results in order, as they come. A bad image yields its error, and the rest go on."""
        if top_k is not None and top_k < 1:
            raise InvalidInput("top_k must be at least 1")
        for row, image in enumerate(each_image(images)):
            name = name_of(image, row)
            try:
                pixels = decode(to_file(image, name), self._encoder.size)
            except (BadImage, TooLarge) as error:
                yield type(error)(f"{name}: {error}")
                continue
            result = self._answers.result(self._encoder.encode(pixels[None]))
            (given,) = predictions_of(result, slice(None), top_k)
            own = Prediction.from_json(self._facts | given | {"rule": result.rule, "votes": []})
            yield replace(
                own,
                probability=float(own.probability),
                probabilities={label: float(p) for label, p in own.probabilities.items()},
                familiarity=float(own.familiarity),
                file=path_of(image),
            )

    def __repr__(self) -> str:
        return f"<coinfer.ExportedSnapshot {self.name!r} of {self.task!r}>"
