"""Who sent a request: the holder of a key, of the shared key or of a token, or anybody."""

import logging
import time
from functools import lru_cache, partial

from coinfer.accounts.keys import digest, read_users
from coinfer.accounts.users import User
from coinfer.core.origins import ANONYMOUS, SHARED_KEY
from coinfer.core.reloading import Reloading
from coinfer.errors import Forbidden, Unauthorized
from coinfer.transport.access import presents
from coinfer_gateway.origins import origin_check
from coinfer_gateway.settings import GatewaySettings

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 60
# The switches --allow-… alone bound these two.
_ANYBODY, _SHARER = User(ANONYMOUS, "admin"), User(SHARED_KEY, "admin")


class Authenticator:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._is_open = not settings.wants_key
        self._check_origin = origin_check(settings.allowed_hosts)
        file = settings.keys
        self._keys = Reloading([file], partial(read_users, file)) if file else None
        self._issuer = None
        if settings.oidc_issuer:
            from coinfer_gateway.oidc import Issuer

            self._issuer = Issuer(settings)

    async def follow(self) -> None:
        if self._issuer:
            await self._issuer.follow()

    def keys_are_stale(self) -> bool:
        if self._keys:
            self._keys.get()
        return bool(self._keys and self._keys.error)

    async def identify(self, headers: dict[bytes, bytes]) -> tuple[User, bool]:
        """The user, and whether that is one person and not all who share a key."""
        if self._is_open:
            self._check_origin(headers.get(b"host", b""), headers.get(b"origin"))
            return _ANYBODY, False
        header = headers.get(b"authorization", b"")
        if self._settings.api_key and presents(header, self._settings.api_key):
            return _SHARER, False
        scheme, _, token = header.partition(b" ")
        try:
            return await self._holder(scheme.lower(), token.strip()), True
        except (Unauthorized, Forbidden) as error:
            if self._issuer and token:
                _log_refusal(str(error), time.monotonic() // _REPEAT_SECONDS)
            raise

    async def _holder(self, scheme: bytes, token: bytes) -> User:
        if scheme == b"bearer" and token:
            if self._keys and (user := self._keys.get().get(digest(token))):
                return user
            if self._issuer and token.count(b".") == 2:
                return await self._issuer.user(token)
        if scheme == b"dpop":
            raise Unauthorized("the gateway checks no DPoP proof; send a bearer access token")
        raise Unauthorized(
            "the API key is missing or wrong, or was revoked; send `Authorization: Bearer KEY`, "
            "or pass --api-key"
        )


@lru_cache(maxsize=1024)
def _log_refusal(cause: str, period: float) -> None:
    """A cause is logged once a period. It quotes only what the issuer signed, so none floods."""
    log.warning("refused a token: %s", cause)
