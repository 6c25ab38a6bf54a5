"""Asking the SDK about a study's images. Only their files' paths are handed to it."""

import logging
import os
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import coinfer
from coinfer.core.task_names import task_name
from coinfer.errors import BadImage, InvalidInput, TooLarge, Unavailable
from coinfer.sdk.results import Prediction
from coinfer_pacs.instances import Instance
from coinfer_pacs.settings import PacsSettings

log = logging.getLogger(__name__)

_TOO_LARGE = (
    "an image is too large; check its pixels and frames, and the largest request that the gateway "
    "and any proxy before it take"
)

Ask = Callable[[str, list[Path]], Prediction]
"""From a task's name and a case's files to its answer."""


@dataclass(frozen=True)
class Answer:
    """What one task says of its part of a study."""

    task: str
    prediction: Prediction | None = None
    assessed: list[Instance] = field(default_factory=list)
    """In the order that the prediction's `image` counts in."""
    unreadable: list[Instance] = field(default_factory=list)
    error: Exception | None = None
    """Why there is no answer, where asking again may give one."""


def asker(settings: PacsSettings, tasks: set[str]) -> Ask:
    snapshot = settings.snapshot
    # Without --url it is always a folder, so that a mistyped one sends no image anywhere.
    if snapshot and (not settings.url or os.sep in snapshot or Path(snapshot).is_dir()):
        exported = coinfer.load(snapshot)
        if others := tasks - {"", exported.task}:
            raise InvalidInput(
                f"the snapshot answers the task {exported.task!r}, not {min(others)!r}; "
                "correct --task or --rules"
            )
        return lambda task, files: replace(
            exported.predict_cases({"study": files})["study"], request_id=uuid.uuid4().hex
        )
    snapshot = snapshot and task_name(snapshot, "snapshot")
    key = settings.api_key and settings.api_key.get_secret_value()
    gateway = coinfer.connect(settings.url, key or None, ca=settings.ca)

    def ask(task: str, files: list[Path]) -> Prediction:
        try:
            return gateway.predict_cases(
                {"study": files}, task=task or None, snapshot=snapshot, local=settings.local
            )["study"]
        except InvalidInput as error:
            # With `local`, the SDK takes a task whose clients are all away for a mistake.
            own = [each for each in gateway.tasks() if task in ("", each.name)]
            if len(own) == 1 and not own[0].clients:
                raise Unavailable(str(error)) from None
            raise

    return ask


def answer(ask: Ask, task: str, images: dict[Instance, Path]) -> Answer:
    """An image that cannot be read does not keep the others from being assessed."""
    too_large = False

    def attempt(some: list[Instance]) -> Prediction | None:
        nonlocal too_large
        try:
            return ask(task, [images[image] for image in some]) if some else None
        except (BadImage, TooLarge) as error:
            too_large |= isinstance(error, TooLarge)
            return None

    readable = list(images)
    try:
        if not (prediction := attempt(readable)) and len(images) > 1:
            readable = [image for image in images if attempt([image])]
            prediction = attempt(readable)
    except Exception as error:
        # Its frames would keep the pixels in memory for as long as the study waits.
        traceback.clear_frames(error.__traceback__)
        return Answer(task, error=error)
    if too_large:
        log.warning(_TOO_LARGE)
    if not prediction:
        return Answer(task, unreadable=list(images))
    unreadable = sorted(images.keys() - readable, key=lambda image: image.uid)
    return Answer(prediction.task or task, prediction, readable, unreadable)
