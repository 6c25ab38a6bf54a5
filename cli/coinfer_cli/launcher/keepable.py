"""As many of a calibration's images as the aggregators can keep, to screen sites and fit again."""

from contextlib import suppress

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.spec import EncoderSpec
from coinfer.datasets.source import Source
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import open_image
from coinfer.images.tiles import tile_count
from coinfer.models.encoder_folder import MANIFEST, EncoderManifest
from coinfer.sdk.calibration import PROBES
from coinfer.sdk.surveys import evenly_spread
from coinfer.sdk.transport import Transport
from coinfer.tasks.recorder import MOST_BYTES

_MOST_IMAGES = 2000
"""More would only delay the start."""
_MEASURED = 100
"""Parts whose tiles stand for those of all."""


def keepable_images(gateway: Transport, indices: Integers) -> Integers:
    """Pixels get half of the room, and the rest is for features and answers."""
    clients = gateway.json("GET", "/v1/clients")["clients"]
    has_pixels = any(client["input"] == "pixels" for client in clients)
    side = max(client["input_size"] for client in clients) if has_pixels else 1
    return evenly_spread(indices, min(_MOST_IMAGES, MOST_BYTES // 2 // (3 * side**2)))


def keepable_parts(
    gateway: Transport, source: Source, indices: Integers, sites: int, least_good: int
) -> Integers:
    """Good and bad ones share the room, and some of it goes to made-up defects."""
    digest = gateway.json("GET", "/v1/encoder")["digest"]
    made = EncoderManifest.model_validate(gateway.json("GET", f"/v1/encoder/{digest}/{MANIFEST}"))
    assert made.tiling
    tiles = _mean_tiles(source, evenly_spread(indices, _MEASURED), made.spec(digest))
    # A tile is kept with each site's distance for each patch. The mean may be off by a little.
    room = int(0.8 * MOST_BYTES / tiles / (made.width + 4 * sites * made.tiling.grid**2))
    most = min(_MOST_IMAGES, max(room - PROBES, room // 2))
    is_good = source.is_good("train")[indices]
    good = evenly_spread(indices[is_good], max(least_good, most // 2, most - (~is_good).sum()))
    bad = evenly_spread(indices[~is_good], max(most - len(good), 1))
    return np.sort(np.r_[good, bad])


def _mean_tiles(source: Source, indices: Integers, encoder: EncoderSpec) -> float:
    counts = []
    for _, content in source.encoded("train", indices):
        with suppress(BadImage, TooLarge):
            counts.append(tile_count(*open_image(content).size, encoder))
    return float(np.mean(counts or [1]))
