"""The aggregator's part in a shared encoder: offering its files, and taking the sites' moments."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Pixels, no_pixels
from coinfer.core.spec import EncoderSpec
from coinfer.errors import Forbidden, InvalidInput, NotFound, Unavailable
from coinfer.federation.membership import Membership
from coinfer.federation.requests import Features
from coinfer.models.encoder_folder import EncoderFolder, read_encoder
from coinfer.strategies.ridge.gram import Moment
from coinfer.transport.channels import PIECE_BYTES, until_silent
from coinfer.transport.status import Context
from coinfer.transport.statuses import unpack_model
from coinfer.transport.tensors import unpack_features, unpack_pixels
from coinfer.v1.aggregator_pb2 import FetchEncoderRequest, GiveMomentRequest, QueryRequest

log = logging.getLogger(__name__)

_SILENCE_SECONDS = 60.0
_CHECKS_AT_ONCE = 2


def open_offered(folder: Path) -> EncoderFolder:
    encoder = read_encoder(folder)
    encoder.verify(encoder.manifest.files)
    log.info("offering the encoder %r, %s", encoder.manifest.name, encoder.digest)
    return encoder


async def encoder_pieces(
    encoder: EncoderFolder | None, request: FetchEncoderRequest
) -> AsyncIterator[bytes]:
    if not encoder or request.digest != encoder.digest:
        raise NotFound("this aggregator does not offer that encoder; ask its operator")
    try:
        with encoder.file(request.file).open("rb") as file:
            while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield piece
    except OSError as error:
        raise Unavailable(
            f"the aggregator cannot read its encoder ({error.strerror}); tell its operator"
        ) from error


def images_of(query: QueryRequest, encoder: EncoderSpec | None) -> tuple[Pixels, Features | None]:
    if not query.HasField("features"):
        return unpack_pixels(query.pixels), None
    # Another replica may still offer the encoder that made them, so the gateway tries that.
    if not encoder or query.encoder != encoder.digest:
        raise Unavailable("the network's encoder has changed; ask again")
    features = unpack_features(query.features, encoder.width)
    pixels = unpack_pixels(query.pixels) if query.HasField("pixels") else no_pixels(len(features))
    if len(pixels) != len(features):
        raise InvalidInput("a query's pixels and features must be of the same images")
    return pixels, Features(encoder, features)


class MomentReceiver:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._turns = asyncio.Semaphore(_CHECKS_AT_ONCE)

    async def receive(self, context: Context) -> None:
        """A member sends one at a time, and no more than a moment's bytes are read."""
        first = await _next(context) or GiveMomentRequest()
        try:
            client = self._membership[first.name]
        except NotFound:
            raise Unavailable("only a member can give a moment; join again") from None
        if not hmac.compare_digest(client.secret.encode(), first.predict_token.encode()):
            raise Forbidden("that name belongs to another client; pass another --name")
        model = unpack_model(first.model, "")
        width = self._membership.encoder_for(model).width
        if client.is_giving:
            raise Unavailable("this client is giving a moment already; try again")
        client.is_giving = True
        try:
            content, size = bytearray(first.content), 4 * width * width
            while len(content) <= size and (piece := await _next(context)) and piece.content:
                content += piece.content
            if len(content) != size:
                raise InvalidInput(f"a moment must be {width} × {width} floats; upgrade coinfer")
            matrix = np.frombuffer(content, "<f4").reshape(width, width)
            async with self._turns:
                client.given = model, await asyncio.to_thread(Moment.checked, matrix, model, width)
        finally:
            client.is_giving = False


async def _next(context: Context) -> GiveMomentRequest | None:
    try:
        async with until_silent(_SILENCE_SECONDS):
            piece = await context.read()
    except TimeoutError:
        raise Unavailable("the moment stopped coming; check the link") from None
    return piece if isinstance(piece, GiveMomentRequest) else None
