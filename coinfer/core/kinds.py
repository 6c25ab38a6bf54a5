"""The kinds of question that a task can ask of an image."""

from typing import Final, Literal, get_args

KindName = Literal["single-label", "multi-label"]
KIND_NAMES: tuple[KindName, ...] = get_args(KindName)
SINGLE_LABEL: Final = "single-label"
MULTI_LABEL: Final = "multi-label"
