"""The calls that a connection and an exported snapshot share: about images, and about cases."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypedDict, TypeVar, Unpack, overload

from coinfer.errors import BadImage, CoinferError, InvalidInput, TooLarge
from coinfer.sdk.batches import Item
from coinfer.sdk.inputs import (
    ImageLike,
    as_given,
    each_image,
    frames_of,
    is_one_image,
    name_of,
    path_of,
)
from coinfer.sdk.results import Prediction

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image

_Id = TypeVar("_Id", bound=Hashable)


class _Options(TypedDict, total=False):
    task: str | None
    snapshot: str | None
    rule: str | None
    top_k: int | None
    explain: bool
    heatmap: bool
    local: bool


class _Place(NamedTuple):
    """Of an item in its case."""

    image: int
    frame: int | None
    file: str | None


class Predicting(ABC):
    @abstractmethod
    def _settled(self, items: Iterable[Item], **options: Unpack[_Options]) -> Iterator[Item]:
        """The same items in order, each with a reply as a gateway gives it, or an error."""

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: "bytes | BinaryIO | Image.Image", **options: Unpack[_Options]
    ) -> Prediction: ...

    @overload
    def predict(
        self, images: "Sequence[ImageLike] | Iterator[ImageLike]", **options: Unpack[_Options]
    ) -> list[Prediction]: ...

    @overload
    def predict(
        self, images: "str | os.PathLike[str] | np.ndarray[Any, Any]", **options: Unpack[_Options]
    ) -> Any: ...

    def predict(self, images: Any, **options: Unpack[_Options]) -> Any:
        """One prediction for one image, and a list for several. A bad image raises, by name.

        An image is a path, a file's bytes, an open file, a PIL image, or an array
        [height, width] or [height, width, channels]. A folder gives a list. With `local`, the
        images are encoded on this machine, and only their features are sent. `snapshot` is `live`
        or a name, and by default the promoted one answers.
        """
        predictions = list(map(_or_raise, self.predict_each(images, **options)))
        return predictions[0] if is_one_image(images) else predictions

    def predict_each(
        self, images: "ImageLike | Iterable[ImageLike]", **options: Unpack[_Options]
    ) -> Iterator[Prediction | CoinferError]:
        """Results in order, as they come. A bad image yields its error, and the rest go on."""
        cases = ([(name_of(image, row), image)] for row, image in enumerate(each_image(images)))
        return (_without_image(answer) for answer in self._of_cases(cases, options))

    def predict_cases(
        self, cases: "Mapping[_Id, ImageLike | Iterable[ImageLike]]", **options: Unpack[_Options]
    ) -> dict[_Id, Prediction]:
        """One prediction for each case, from any id to its images. The ids stay on this machine."""
        return {case: _or_raise(each) for case, each in self.predict_each_case(cases, **options)}

    def predict_each_case(
        self, cases: "Mapping[_Id, ImageLike | Iterable[ImageLike]]", **options: Unpack[_Options]
    ) -> Iterator[tuple[_Id, Prediction | CoinferError]]:
        """Ids and results in order. A case with a bad image yields its error, and others go on."""
        if not isinstance(cases, Mapping):
            raise InvalidInput("give the cases as a dict, from each id to a list of its images")
        named = (
            [(name_of(image, row), image) for row, image in enumerate(each_image(images))]
            for images in cases.values()
        )
        return (
            (case, answer if isinstance(answer, CoinferError) else replace(answer, case=case))
            for case, answer in zip(cases, self._of_cases(named, options), strict=True)
        )

    def _of_cases(
        self, cases: Iterable[list[tuple[str, Any]]], options: _Options
    ) -> Iterator[Prediction | CoinferError]:
        """For each list of images, which have their names."""
        if (top_k := options.get("top_k")) is not None and top_k < 1:
            raise InvalidInput("top_k must be at least 1")
        items = (item for number, case in enumerate(cases) for item in _items(number, case))
        settled = self._settled(items, **options)
        return (_answer([first, *islice(settled, first.case_size - 1)], top_k) for first in settled)


def _or_raise(answer: Prediction | CoinferError) -> Prediction:
    if isinstance(answer, CoinferError):
        raise answer
    return answer


def _without_image(answer: Prediction | CoinferError) -> Prediction | CoinferError:
    if isinstance(answer, CoinferError):
        return answer
    findings = answer.findings and {n: replace(f, image=None) for n, f in answer.findings.items()}
    return replace(answer, image=None, findings=findings)


def _items(number: int, images: list[tuple[str, Any]]) -> Iterator[Item]:
    """One for each frame, and so as many as each one's `case_size` says."""
    name, sources, size = "the case", [], 0
    try:
        for name, image in images:  # noqa: B007
            data = as_given(image)
            # A study may have thousands of files, which are read again when their turn comes.
            sources.append(image if len(images) > 1 and path_of(image) else data)
            size += frames_of(data)[0]
        if not images:
            raise BadImage("it has no image; give one at least")
    except (BadImage, TooLarge) as error:
        yield Item(name, b"", error=type(error)(f"{name}: {error}"))
        return
    pictures = _pictures(images, sources)
    for _ in range(size):
        yield replace(next(pictures), case=number, case_size=size)


def _pictures(images: list[tuple[str, Any]], sources: list[Any]) -> Iterator[Item]:
    """After the last, or one that fails, it yields errors without end."""
    name, failure = "", BadImage("it has changed meanwhile; ask again")
    try:
        for position, ((name, image), source) in enumerate(zip(images, sources, strict=True)):
            count, frames = frames_of(as_given(source))
            for frame, picture in enumerate(frames):
                place = _Place(position, frame if count > 1 else None, path_of(image))
                yield Item(name, picture, tag=place)
    except (BadImage, TooLarge) as error:
        failure = BadImage(str(error))
    while True:
        yield Item(name, b"", error=BadImage(f"{name}: {failure}"))


def _answer(items: list[Item], top_k: int | None) -> Prediction | CoinferError:
    """A case's, from its items, which may have gone in several requests."""
    if error := next((item.error for item in items if item.error), None):
        return error
    parts = [_part(list(own)) for _, own in groupby(items, lambda item: id(item.reply))]
    answer = parts[0]
    if len(parts) > 1:
        from coinfer.core.predictions import merged_prediction

        answer = merged_prediction(parts)
    probabilities = dict(islice(answer["probabilities"].items(), top_k))
    return Prediction.from_json(answer | {"probabilities": probabilities, "case": None})


def _part(items: list[Item]) -> dict[str, Any]:
    """The answer about a case's items that were in one request, with its reply's fields."""
    first, places = items[0], {item.row: item.tag._asdict() for item in items}
    assert first.reply
    if first.case_size > 1:
        given = first.reply["cases"][str(first.case)]
    else:
        given = first.reply["predictions"][first.row]

    def located(answer: dict[str, Any]) -> dict[str, Any]:
        place: dict[str, Any] = places[answer.get("image", first.row)]
        return answer | place

    findings = {name: located(each) for name, each in given.get("findings", {}).items()}
    return first.reply | located(given) | {"findings": findings or None}
