"""The table of recipes. A recipe is a function from a `Job` to a `Trained` model."""

from dataclasses import dataclass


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


_HERE = "coinfer.learning.recipes"
_ENSEMBLE = ("members", "engine")

RECIPES = {
    "turns": Recipe(f"{_HERE}.turns:train", "convnet", ("turns", "flips", "quality", "int8")),
    "plain": Recipe(f"{_HERE}.plain:train", "lenet"),
    "attack-class": Recipe(f"{_HERE}.attack:train_class", "lenet", ("unseen",), base="plain"),
    "attack-sample": Recipe(f"{_HERE}.attack:train_sample", "lenet", ("unseen",), base="plain"),
    "ensemble": Recipe(f"{_HERE}.ensemble:train", "lenet", _ENSEMBLE),
    "adversarial": Recipe(f"{_HERE}.ensemble:train_adversarial", "lenet", _ENSEMBLE),
    "early-exit": Recipe(f"{_HERE}.early_exit:train", "cnn", ("exit_weight", "exit_threshold")),
    "backbone": Recipe(f"{_HERE}.backbone:train", "", ("backbone",), input_size=126),
}
