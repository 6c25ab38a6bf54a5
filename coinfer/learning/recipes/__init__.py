"""The table of recipes. A recipe is a function from a `Job` to a `Trained` model."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Recipe:
    function: str
    """`module:name`, imported only to train, so that reading this table needs no torch."""
    network: str
    """The network that it trains unless `--network` names another."""
    options: tuple[str, ...] = ()
    """Its own fields of `Training`. No other recipe's fields make it train again."""
    input_size: int = 32
    revision: int = 1
    """Raise this when the recipe changes what it learns, so that clients train again."""
    base: str | None = None
    """The recipe whose finished model it can take as `Job.base` instead of training it again."""
    trust: float = 1.0
    """What the rule `blend` counts one of its images as, so that weak models spoil no good one."""
    calibrated: bool = False
    """Its evidence for a class does not depend on what else the client holds, or how much."""


_HERE = "coinfer.learning.recipes"
_ENSEMBLE = ("members", "engine")
_papers = partial(Recipe, trust=0.02)

RECIPES = {
    "turns": Recipe(
        f"{_HERE}.turns:train", "convnet", ("turns", "flips", "quality", "int8"), revision=2
    ),
    "plain": _papers(f"{_HERE}.plain:train", "lenet"),
    "attack-class": _papers(f"{_HERE}.attack:train_class", "lenet", ("unseen",), base="plain"),
    "attack-sample": _papers(f"{_HERE}.attack:train_sample", "lenet", ("unseen",), base="plain"),
    "ensemble": _papers(f"{_HERE}.ensemble:train", "lenet", _ENSEMBLE),
    "adversarial": _papers(f"{_HERE}.ensemble:train_adversarial", "lenet", _ENSEMBLE),
    "early-exit": _papers(f"{_HERE}.early_exit:train", "cnn", ("exit_weight", "exit_threshold")),
    "backbone": Recipe(
        # The default network loses 5 points of accuracy from 140 pixels to 126.
        f"{_HERE}.backbone:train",
        "",
        ("backbone",),
        input_size=140,
        trust=100,
        calibrated=True,
    ),
}
