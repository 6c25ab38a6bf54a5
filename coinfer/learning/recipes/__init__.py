"""The table of recipes. A recipe is a function from a `Job` to a `Trained` model."""

from dataclasses import dataclass, field
from functools import partial

from coinfer.core.kinds import ANOMALY, MULTI_LABEL, SINGLE_LABEL, KindName
from coinfer.core.spec import Scale
from coinfer.learning.recipes.settings import (
    AttackSettings,
    BackboneSettings,
    EarlyExitSettings,
    EnsembleSettings,
    PatchesSettings,
    PlainSettings,
    RecipeSettings,
    RidgeSettings,
    TurnsSettings,
)
from coinfer.strategies.ridge import algebra as ridge


@dataclass(frozen=True)
class Recipe:
    function: str
    """`module:name` below this package, imported only to train."""
    settings: type[RecipeSettings]
    """The options that it reads. Any other gets a warning, and does not make it train again."""
    network: str = ""
    """The network that it trains unless `--network` names another."""
    input_size: int = 32
    scale: Scale = field(default_factory=Scale)
    """How its scores compare with other models', unless the trained model declares a scale."""
    revision: int = 1
    """Raise this when the recipe changes what it learns, so that clients train again."""
    base: str | None = None
    """The recipe whose finished model it can take as `Job.base` instead of training it again."""
    torch: bool = True
    """Without it, the recipe runs where torch is not installed, and takes no turn on a GPU."""
    kinds: tuple[KindName, ...] = (SINGLE_LABEL,)
    """Of the tasks that its models answer, the usual one first."""


_papers = partial(Recipe, scale=Scale(weight=0.02))

RECIPES = {
    "turns": Recipe("turns:train", TurnsSettings, "convnet", revision=2),
    "plain": _papers("plain:train", PlainSettings, "lenet"),
    "attack-class": _papers("attack:train_class", AttackSettings, "lenet", base="plain"),
    "attack-sample": _papers("attack:train_sample", AttackSettings, "lenet", base="plain"),
    "ensemble": _papers("ensemble:train", EnsembleSettings, "lenet"),
    "adversarial": _papers("ensemble:train_adversarial", EnsembleSettings, "lenet"),
    "early-exit": _papers("early_exit:train", EarlyExitSettings, "cnn"),
    "ridge": Recipe(
        "ridge:train",
        RidgeSettings,
        scale=ridge.SCALE,
        torch=False,
        kinds=(SINGLE_LABEL, MULTI_LABEL),
    ),
    "patches": Recipe("patches:train", PatchesSettings, torch=False, kinds=(ANOMALY,)),
    # The default network loses 5 points of accuracy from 140 pixels to 126.
    "backbone": Recipe("backbone:train", BackboneSettings, input_size=140, revision=2, torch=False),
}
