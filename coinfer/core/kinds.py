"""The kinds of question that a task can ask of an image."""

from typing import Final, Literal, get_args

KindName = Literal["single-label", "multi-label", "anomaly"]
KIND_NAMES: tuple[KindName, ...] = get_args(KindName)
SINGLE_LABEL: Final = "single-label"
MULTI_LABEL: Final = "multi-label"
ANOMALY: Final = "anomaly"
GOOD = "good"
"""The normal class of an anomaly task that names none."""

FINDINGS_RECIPE = "only --recipe ridge can give an image several findings"


def other_kind(model: str, task: str) -> str:
    """Why a model of one kind cannot join a task of another."""
    fix = f"{FINDINGS_RECIPE}, so fit with that" if task == MULTI_LABEL else "fit it without --kind"
    return f"the task is {task[:20]}, and this client's model {model}; {fix}, or name another task"
