"""What a client may declare about itself. Names and labels reach logs, terminals and metrics."""

import math
import re
import unicodedata
from collections import Counter

from coinfer.core.labels import label_key
from coinfer.core.spec import MAX_CLASSES, MAX_INPUT_SIZE, ModelSpec
from coinfer.errors import InvalidInput

_MAX_WARNINGS = 10
_BYTES_FOR_A_CLASS = 100
"""A description reaches every gateway, so its size is bounded as a whole too."""
_WEIGHTS = 1e-6, 1e6


def check_text(what: str, text: str, longest: int = 100) -> str:
    if not text.strip() or len(text) > longest:
        raise InvalidInput(f"the {what} {text[:60]!r} must have 1 to {longest} characters")
    if not text.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise InvalidInput(f"the {what} {text[:60]!r} has a control character; rename it")
    return text


def name_key(name: str) -> str:
    """Equal for two names that differ only in case, spacing or invisible characters."""
    return "".join(c for c in label_key(name) if unicodedata.category(c)[0] not in "CZ")


def check_model(
    model: ModelSpec, max_classes: int = MAX_CLASSES, max_input_size: int = MAX_INPUT_SIZE
) -> None:
    if not 1 <= len(model.labels) <= max_classes:
        raise InvalidInput(f"a client needs 1 to {max_classes} classes, not {len(model.labels)}")
    descriptions = [text for text in (model.network, model.scale.name, *model.warnings) if text]
    size = len("".join([*model.labels, *descriptions]).encode(errors="replace"))
    if size > (most := _BYTES_FOR_A_CLASS * max(max_classes, MAX_CLASSES)):
        raise InvalidInput(f"a model's description is over {most} bytes; shorten its labels")
    keys = Counter(label_key(check_text("label", label, 255)) for label in model.labels)
    if len(keys) != len(model.labels):
        ((twice, _),) = keys.most_common(1)
        raise InvalidInput(f"two labels are {twice!r}, but for case or spacing; rename one")
    if len(model.counts) != len(model.labels) or model.is_empty:
        raise InvalidInput("a client needs one count for each label, and one above zero")
    if not 1 <= model.input_size <= max_input_size:
        raise InvalidInput(
            f"the network takes input sizes from 1 to {max_input_size} pixels; lower --input-size"
        )
    if not 0 <= (model.held_out_accuracy or 0) <= 1 or len(model.warnings) > _MAX_WARNINGS:
        raise InvalidInput("the held-out accuracy or the number of warnings is out of range")
    if not _WEIGHTS[0] <= model.scale.weight <= _WEIGHTS[1]:
        raise InvalidInput("a model's weight must be from {:g} to {:g}".format(*_WEIGHTS))
    if not all(re.fullmatch("([0-9a-f]{64})?", d) for d in (model.encoder, model.contribution)):
        raise InvalidInput("a model must name its encoder and contribution by digests of 64 digits")
    if (model.noise and not 1e-30 <= model.noise <= 1e6) or model.merging:
        raise InvalidInput("a model's noise is out of range, or it declares a merging of classes")
    if (given := model.privacy) and not (
        0 < given.epsilon < math.inf and given.epsilon <= given.spent and 0 < given.delta < 1
    ):
        raise InvalidInput("a model's ε and δ are out of range")
    check_text("model id", model.model_id)
    for text in descriptions:
        check_text("description", text, 1000)
