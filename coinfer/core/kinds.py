"""The kinds of question that a task can ask of an image."""

from typing import Final, Literal, get_args

KindName = Literal["single-label", "multi-label", "anomaly"]
KIND_NAMES: tuple[KindName, ...] = get_args(KindName)
SINGLE_LABEL: Final = "single-label"
MULTI_LABEL: Final = "multi-label"
ANOMALY: Final = "anomaly"
GOOD = "good"
"""The normal class of an anomaly task that names none."""

_RECIPES = {
    MULTI_LABEL: "only --recipe ridge can give an image several findings",
    ANOMALY: "only --recipe patches finds defects from good parts alone",
}


def other_kind(what: str, task: str) -> str:
    """Why a model or a recipe cannot serve a task of this kind."""
    fix = _RECIPES.get(task, "fit one class an image, without --kind and by another recipe")
    return f"the task is {task[:20]}, and {what} is not for that; {fix}"
