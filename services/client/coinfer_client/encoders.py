"""Which encoder a client fits on, as aggregators come, go and change theirs."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from pathlib import Path

from coinfer.core.spec import EncoderSpec
from coinfer.errors import InvalidInput, Unavailable
from coinfer.learning.history import History
from coinfer.learning.settings import Training
from coinfer.models.encoder_folder import digest_of, is_digest
from coinfer.models.manifest import read_manifest
from coinfer.strategies import HEADS
from coinfer_client.settings import ClientSettings

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 15
"""A client that can make an encoder of its own does so if no aggregator answers for this long."""
Fetch = Callable[[Path, str], Awaitable[object]]
"""Copies the encoder of a digest into a folder of encoders, unless it is there."""


class EncoderFollower:
    def __init__(
        self,
        settings: ClientSettings,
        training: Training,
        retrain: Callable[[Training], None],
        history: History | None = None,
    ) -> None:
        """With its `history`, a site keeps to the encoders that have run on its images.

        An encoder is the operator's program, so each new one needs the site's consent.
        """
        self._settings, self._training, self._retrain = settings, training, retrain
        self._fits = not settings.model and training.reads("encoder")
        self._pinned = digest_of(training.encoder) if training.encoder and self._fits else ""
        self._offers: Counter[str] = Counter()
        """How many aggregators offer each digest now, in the order of first sight."""
        self._chosen, self._was_member = "", False
        self._history = history if self._fits else None
        self._approved = self._history.encoders() if self._history else []
        self._answered, self._settled = asyncio.Event(), asyncio.Event()
        if not self._fits or (training.encoder and not is_digest(training.encoder)):
            self._fits = False
            self._answered.set()
            self._settled.set()

    async def settled(self) -> None:
        """Wait until the first model can be fitted."""
        if not self._settled.is_set():
            log.info("waiting for an aggregator to name the network's encoder")
        makes_own = self._training.reads("backbone") and not self._pinned and find_spec("torch")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), _PATIENCE_SECONDS if makes_own else None)
        if self._answered.is_set():
            await self._settled.wait()

    def check(self, offered: EncoderSpec | None) -> None:
        """Refuse an aggregator at which this client could never serve."""
        # A backbone that has the folder can do without the network's encoder, and take pixels.
        wanted = self._pinned
        needs = self._training.needs_offered_encoder or bool(wanted and self._fits)
        fix = "once the site has approved the new one, give its digest as --encoder"
        if self._settings.model:
            manifest = read_manifest(self._settings.model)
            needs = manifest.head is not None and HEADS[manifest.head].needs_encoder
            wanted, fix = manifest.encoder, "fit it again, with --data in place of --model"
        # A site that has been a member waits, since the operator may go back to what was before.
        refusal = Unavailable if self._was_member else InvalidInput
        if needs and not offered:
            raise refusal(
                "this client needs the network's encoder, and the aggregator offers none; "
                "its operator makes one with `coinfer encoder` and gives it as --encoder"
            )
        if needs and offered and not wanted and not self._may_run(offered):
            raise refusal(self._unapproved(offered))
        if needs and wanted and offered and offered.digest != wanted:
            raise refusal(
                f"the network's encoder is {offered.name!r}, {offered.digest[:64]!r}, and this "
                f"client keeps to {wanted[:12]}; {fix}"
            )

    def _may_run(self, offered: EncoderSpec) -> bool:
        return bool(self._pinned) or not self._approved or offered.digest in self._approved

    def _unapproved(self, offered: EncoderSpec) -> str:
        return (
            f"the network's encoder is now {offered.name!r}, and this site keeps to "
            f"{self._approved[-1][:12]}, which it fitted on; to run the new one on its images, "
            f"give --encoder {offered.digest[:64]!r}"
        )

    async def follow(self, offered: EncoderSpec | None, fetch: Fetch) -> None:
        """Runs for as long as the client is a member at the aggregator that offers this."""
        self._was_member = True
        self._answered.set()
        if self._fits and offered and self._wants(offered):
            if self._may_run(offered):
                await self._take(offered, fetch)
                return
            log.warning("%s", self._unapproved(offered))
            self._keep_to_approved()
        self._settled.set()
        await asyncio.Event().wait()

    async def _take(self, offered: EncoderSpec, fetch: Fetch) -> None:
        try:
            await fetch(self._settings.state / "encoders", offered.digest)
        except OSError as error:
            raise Unavailable(
                f"cannot store the encoder ({error.strerror}); check --state"
            ) from error
        if not self._may_run(offered):
            # Another aggregator's encoder was taken during the download.
            raise Unavailable(self._unapproved(offered))
        if self._history:
            self._history.approve_encoder(offered.digest)
            self._approved.append(offered.digest)
        self._offers[offered.digest] += 1
        try:
            self._choose()
            await asyncio.Event().wait()
        finally:
            self._offers[offered.digest] -= 1
            self._choose()

    def _wants(self, offered: EncoderSpec) -> bool:
        """A backbone of the site's own choice gives way only to the same model at the same size."""
        backbone, size = self._training.backbone, self._training.input_size
        if self._pinned or not self._training.reads("backbone"):
            return True
        is_same = backbone is None or (backbone == offered.name and not Path(backbone).exists())
        return is_same and size in (None, offered.input_size)

    def _keep_to_approved(self) -> None:
        """A backbone goes on with its earlier encoder, and is then sent pixels."""
        digest = self._approved[-1]
        if not self._chosen and (self._settings.state / "encoders" / digest).is_dir():
            self._chosen = digest
            self._retrain(self._training.model_copy(update={"encoder": digest}))

    def _choose(self) -> None:
        """The newest on offer. While replicas are replaced, an old one keeps the earlier model."""
        digest = next((d for d in reversed(self._offers) if self._offers[d]), self._chosen)
        if digest != self._chosen:
            log.info("fitting on the network's encoder, %s", digest)
            self._chosen = digest
            self._retrain(self._training.model_copy(update={"encoder": digest}))
            self._settled.set()
