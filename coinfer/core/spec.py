"""What a model declares about itself, and what a client declares about its state."""

from dataclasses import dataclass
from typing import Literal

MAX_INPUT_SIZE = 512
MAX_RESOLUTION = 2048
MAX_CLASSES = 10_000
_DISTANCES = "distances:"

Score = Literal["probabilities", "evidence", "partial"]
"""A partial score is a site's part of one model of all sites' images, and depends on who is in."""
Unit = Literal["image", "group"]
State = Literal["training", "ready", "leaving", "screening", "suspended"]


@dataclass(frozen=True)
class Scale:
    """How a model's scores compare with those of other models."""

    name: str = ""
    """Models that name the same scale give scores that compare as they come. Empty for a model
    whose scores depend on what else its client holds."""
    weight: float = 1.0
    """What one of its training images counts as, so that weak models spoil no good one."""

    @classmethod
    def of_distances(cls, space: str, weight: float) -> "Scale":
        """For evidence that is minus a squared distance. Rules compare it by its ratios."""
        return cls(f"{_DISTANCES}{space}", weight)

    @property
    def is_of_distances(self) -> bool:
        return self.name.startswith(_DISTANCES)


_RELEASED_WEIGHTS = {
    **dict.fromkeys(
        ("plain", "attack-class", "attack-sample", "ensemble", "adversarial", "early-exit"), 0.02
    ),
    "backbone": 100.0,
}


def undeclared_scale(recipe: str) -> Scale:
    """The scale of a stored model or fitted rule from before models declared one."""
    return Scale("backbone" if recipe == "backbone" else "", _RELEASED_WEIGHTS.get(recipe, 1.0))


USUAL_TILE = 224
"""A tile's side in pixels, unless the resolution is less or the encoder's graph states its own."""


@dataclass(frozen=True)
class Tiling:
    """How images are cut up for a patch encoder, whose `input_size` is a tile's side."""

    resolution: int
    """The pixels that an image's short side is scaled to."""
    grid: int
    """The patches along a tile's side."""


@dataclass(frozen=True)
class EncoderSpec:
    """The encoder that a task offers."""

    digest: str
    name: str
    input_size: int
    width: int
    """Features of one image, or with `tiling` the bytes of one tile."""
    tiling: Tiling | None = None


@dataclass(frozen=True)
class Guarantee:
    """The differential privacy of a model, for adding or removing one `unit`."""

    epsilon: float
    delta: float
    unit: Unit
    spent: float
    """The ε of this fit and of all earlier ones in its site's ledger. An exact fit spends ∞."""


@dataclass(frozen=True)
class ModelSpec:
    labels: tuple[str, ...]
    counts: tuple[int, ...]
    """Training images of each label."""
    model_id: str = ""
    input_size: int = 32
    """The side of the square of pixels that it, or its encoder, takes."""
    score: Score = "probabilities"
    """The richest kind of score in its answers."""
    scale: Scale = Scale()
    network: str = ""
    held_out_accuracy: float | None = None
    warnings: tuple[str, ...] = ()
    encoder: str = ""
    """The digest of the encoder that it is built on. Where that is the network's, it is sent
    features and no pixels."""
    privacy: Guarantee | None = None
    """With one, the counts are noisy too."""
    merging: str = ""
    """A digest of how the network's class list merges or drops its classes, if it does."""
    strategy: str = "voting"
    """The name of the way in which it answers together with others."""
    contribution: str = ""
    """The digest of what its site hands to the aggregators before it is asked, if anything."""
    noise: float = 0.0
    """The deviation of the noise on an entry of that contribution."""
    width: int = 0
    """Of the features that it takes, if any."""
    revision: int = 0
    """Of its strategy's method, when it was fitted."""
    images: int = 0
    """All its training images, if an image may have any number of its labels."""
    patches: int = 0
    """Of a tile, if it answers about each."""

    @property
    def is_empty(self) -> bool:
        """Whether it has no image to say anything about its labels by."""
        return not (any(self.counts) or (self.images and self.labels))

    def takes_features(self, offered: EncoderSpec | None) -> bool:
        return offered is not None and self.encoder == offered.digest


@dataclass(frozen=True)
class ClientStatus:
    name: str
    state: State = "training"
    progress: float = 0.0
    """The share of its training that is done. A ready client below 1 trains its next model."""
    recipe: str = ""
    """For people to read. No rule depends on it."""
    model: ModelSpec | None = None
    """None until its first model is ready."""
    reason: str = ""
    """Why it is suspended, or what its screening waits for."""
    allows_audits: bool = False
    """It audits itself when the auditor asks."""
    defence: str = ""
    """The options by which it says less than its model does. They change its answers."""
    share_with: str = ""
    """`members` or `users`, if they may be given a pooled head that it is a part of."""
    twin_key: str = ""
    """A secret that is equal for two clients that serve copies of one model."""
