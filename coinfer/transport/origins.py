"""Who asked, on the wire."""

from collections.abc import Sequence
from functools import lru_cache

from coinfer.core.origins import UNKNOWN, Origin, Origins
from coinfer.v1 import common_pb2 as pb
from coinfer.v1.client_pb2 import PredictRequest

_LONGEST_USER = 256


@lru_cache(maxsize=16)
def origins_field(origins: Origins) -> bytes:
    """A part of a serialised `PredictRequest`, made once for all clients."""
    packed = [pb.Origin(**origin._asdict()) for origin in origins.by_user()]
    return PredictRequest(origins=packed).SerializeToString()


def unpack_origins(packed: Sequence[pb.Origin], images: int) -> Origins:
    """They always add up to `images`, whatever the caller claims."""
    runs = [Origin(o.user[:_LONGEST_USER] or UNKNOWN, o.images, o.request_ids[:]) for o in packed]
    if len(runs) > images or sum(run.images for run in runs) != images:
        return Origins.of(UNKNOWN, images)
    return Origins(runs)
