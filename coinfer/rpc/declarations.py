"""What a client may declare about itself. Names and labels reach logs, terminals and metrics."""

import unicodedata

from coinfer.errors import InvalidInput
from coinfer.labels import label_key
from coinfer.models.manifest import MAX_INPUT_SIZE
from coinfer.v1.common_pb2 import (
    STATE_LEAVING,
    STATE_READY,
    STATE_SUSPENDED,
    STATE_TRAINING,
    ModelInfo,
)

STATE_NAMES = {
    STATE_TRAINING: "training",
    STATE_READY: "ready",
    STATE_LEAVING: "leaving",
    STATE_SUSPENDED: "suspended",
}
MAX_CLASSES = 10_000
_MAX_WARNINGS = 10


def check_text(what: str, text: str, longest: int = 100) -> str:
    if not text.strip() or len(text) > longest:
        raise InvalidInput(f"the {what} {text[:60]!r} must have 1 to {longest} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise InvalidInput(f"the {what} {text[:60]!r} has a control character; rename it")
    return text


def check_model(model: ModelInfo, max_classes: int = MAX_CLASSES) -> None:
    if not 1 <= len(model.labels) <= max_classes:
        raise InvalidInput(f"a client needs 1 to {max_classes} classes, not {len(model.labels)}")
    keys = {label_key(check_text("label", label, 255)) for label in model.labels}
    if len(keys) != len(model.labels):
        raise InvalidInput("two labels differ only in case or spacing; merge them")
    if len(model.counts) != len(model.labels) or not any(model.counts):
        raise InvalidInput("a client needs one count for each label, and one above zero")
    if not 1 <= model.input_size <= MAX_INPUT_SIZE:
        raise InvalidInput(f"the input size must be 1 to {MAX_INPUT_SIZE} pixels")
    if not 0 <= model.held_out_accuracy <= 1 or len(model.warnings) > _MAX_WARNINGS:
        raise InvalidInput("the held-out accuracy or the number of warnings is out of range")
    check_text("model id", model.model_id)
    for text in filter(None, [model.network, *model.warnings]):
        check_text("description", text, 1000)
