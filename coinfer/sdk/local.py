"""Encoding on the user's machine, so that features leave it and no image does."""

import logging

import numpy as np

from coinfer.core.lifecycle import cores
from coinfer.errors import InvalidInput, NotFound
from coinfer.images.decoding import decode, open_image
from coinfer.images.tiles import to_tiles, upright_size
from coinfer.models.encoder import Encoder
from coinfer.models.encoder_folder import fetch_encoder, user_store
from coinfer.sdk.transport import Transport

log = logging.getLogger(__name__)

_THREADS = 4


def offered_encoder(gateway: Transport) -> tuple[Transport, str]:
    """The snapshot that answers now and its encoder's digest, if a ready client takes features."""
    fix = "send images, without --local"
    try:
        offered = gateway.json("GET", "/v1/encoder")
    except NotFound:
        raise InvalidInput(f"no client takes features: the network has no encoder; {fix}") from None
    if not offered["clients"]:
        raise InvalidInput(f"no ready client takes features; wait for a ridge client, or {fix}")
    return gateway.about(snapshot=offered["snapshot"]), offered["digest"]


class LocalEncoder:
    def __init__(self, gateway: Transport, digest: str) -> None:
        """The encoder is fetched once for each user, and checked against its digest."""

        def download(digest: str, file: str) -> list[bytes]:
            log.info("fetching the network's %s", file)
            return [gateway.request("GET", f"/v1/encoder/{digest}/{file}").content]

        try:
            folder = fetch_encoder(user_store(), digest, download)
        except OSError as error:
            raise InvalidInput(
                f"cannot keep the encoder in {user_store()} ({error.strerror}); "
                "set XDG_CACHE_HOME to a folder with room"
            ) from error
        self._encoder = Encoder(folder.path, min(_THREADS, cores()))
        self.digest = folder.digest

    def __call__(self, image: bytes) -> bytes:
        """What is sent in the place of an image file."""
        if (spec := self._encoder.folder.spec).tiling:
            size = np.array(upright_size(picture := open_image(image)), "<u4")
            return size.tobytes() + self._encoder.encode(to_tiles(picture, spec)).tobytes()
        pixels = decode(image, self._encoder.size)
        return self._encoder.encode(pixels[None]).astype("<f4").tobytes()
