"""What a user asks of a task."""

from dataclasses import dataclass, replace

from coinfer.core.arrays import Tensors, images_in, rows_of
from coinfer.core.results import Result
from coinfer.errors import CoinferError

Results = list[Result | CoinferError]
"""For each rule of a request, one for single images and then one for each of its sizes."""


@dataclass(slots=True)
class Question:
    inputs: Tensors
    """`pixels`, `features` or both."""
    rules: tuple[str, ...] = ("",)
    """All are applied to one round of answers. Empty names the aggregator's default."""
    explain: bool = False
    """The first rule's result carries the votes."""
    calibrated: bool = True
    keep: tuple[str, ...] = ()
    """What an aggregator is to hold of it, for a calibration. All such go to one replica."""
    unfitted: bool = False
    """In the place of a fitted rule, use what `auto` would if none were installed."""
    encoder: str = ""
    """The digest of the encoder that made the features."""
    caller: str = ""
    """Whose share of the queue it uses."""
    user: str = ""
    request_id: str = ""
    sizes: tuple[int, ...] = ()
    """Those of its cases of several images, `rounded`."""

    @property
    def results(self) -> int:
        return len(self.rules) * (1 + len(self.sizes))

    @property
    def images(self) -> int:
        return images_in(self.inputs)

    @property
    def form(self) -> object:
        """Requests of equal form can share a batch."""
        return (
            self.encoder,
            self.keep,
            self.calibrated,
            [(name, array.shape[1:]) for name, array in self.inputs.items()],
        )

    def of_images(self, rows: slice) -> "Question":
        return replace(self, inputs=rows_of(self.inputs, rows))
