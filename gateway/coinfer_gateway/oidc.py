"""OpenID Connect bearer tokens, checked by PyJWT against the keys that their issuer publishes.

`jwt.PyJWKClient` does not fetch them. While an issuer is down, it asks again for every unknown key
and lets the known ones lapse, and it takes the proxy even to loopback.
"""

import asyncio
import contextlib
import logging
import math
import re
import ssl
import time
from typing import Any, NamedTuple

import httpx
import jwt

from coinfer.accounts.users import ROLES, User
from coinfer.errors import Forbidden, InvalidInput, Unauthorized, Unavailable
from coinfer.transport.addresses import is_loopback
from coinfer_gateway.settings import OidcSettings, is_protected_url
from coinfer_gateway.token_kinds import is_meant_for, kind_of_other_token

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 300.0
_RETRY_SECONDS = 2.0
"""The least time between two fetches, so that made-up tokens cannot flood the issuer."""
_FETCH_SECONDS = 5.0
_CLOCK_SKEW_SECONDS = 10
_REMEMBERED_TOKENS = 4096
_SCOPE_CLAIMS = ("scope", "scp")
# With a shared-secret algorithm, whoever can read the issuer's keys could sign.
_ALGORITHMS = {f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)} | {
    "EdDSA"
}
_ENTRA_TENANT = re.compile(r"(.*/([0-9a-f]{8}-[0-9a-f-]{27}))(?:/v2\.0)?", re.IGNORECASE)


class _Key(NamedTuple):
    issuer: str
    """The issuer's name, as the tokens that this key signs spell it."""
    jwk: dict[str, Any]


class Issuer:
    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._url = settings.oidc_issuer or ""
        self._roles = settings.role_names
        try:
            self._trust = ssl.create_default_context(cafile=settings.oidc_ca)
        except OSError as error:
            raise InvalidInput(
                f"{settings.oidc_ca} is no PEM certificate; check --oidc-ca"
            ) from error
        self._keys: dict[str, list[_Key]] = {}
        """The keys, by the URL under which they were discovered."""
        self._fetching = asyncio.Lock()
        self._fetched_at = -math.inf
        self._is_down = False
        self._verified: dict[bytes, tuple[User, float]] = {}
        """Each token's user and expiry, as a signature takes as long as the rest of a request."""

    async def follow(self) -> None:
        while True:
            await self._refresh()
            await asyncio.sleep(5 * _RETRY_SECONDS if self._is_down else _REFRESH_SECONDS)

    async def user(self, token: bytes) -> User:
        user, expires = self._verified.get(token, (None, 0))
        if user and time.time() < expires:
            return user
        try:
            header = jwt.get_unverified_header(token)
            claims = await self._claims(token, header)
        except (jwt.PyJWTError, RecursionError) as error:
            # The library's own message may quote the token.
            cause = _CAUSES.get(type(error), "cannot be verified")
            raise Unauthorized(f"the token {cause}; get a new one from {self._url}") from error
        if kind := kind_of_other_token(header, claims):
            raise Unauthorized(f"the token is {kind}; send a bearer access token of {self._url}")
        if not is_meant_for(audience := self._settings.oidc_audience or "", claims):
            raise Unauthorized(
                f"the token is meant for another audience, {claims.get('aud')!r:.200}; "
                f"get one for {audience!r} from {self._url}"
            )
        user = self._user_of(claims)
        if len(self._verified) >= _REMEMBERED_TOKENS:
            self._verified.clear()
        self._verified[token] = user, float(claims["exp"])
        return user

    async def _claims(self, token: bytes, header: dict[str, Any]) -> dict[str, Any]:
        """The claims of a token that the issuer signed, and that holds now."""
        if not isinstance(algorithm := header.get("alg"), str) or algorithm not in _ALGORITHMS:
            raise jwt.InvalidAlgorithmError
        # Entra's two issuers share their keys, so a key may be known before the token's issuer is.
        issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
        if not any(key.issuer == issuer for key in self._candidates(header)):
            await self._refresh()
        if self._is_down and not self._candidates(header):
            raise Unavailable(f"the gateway cannot get the keys of {self._url}; see its log")
        claims = None
        for key in self._candidates(header):
            with contextlib.suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError):
                claims = jwt.decode(
                    token,
                    jwt.PyJWK(key.jwk, algorithm),
                    algorithms=[algorithm],
                    options={"require": ["exp", "iss"], "verify_aud": False},
                    leeway=_CLOCK_SKEW_SECONDS,
                )
                if claims["iss"] == key.issuer:
                    return claims
        if claims is None:
            raise jwt.InvalidSignatureError
        raise Unauthorized(
            f"the token is from another issuer, {claims['iss']!r:.200}; get one from {self._url}"
        )

    def _candidates(self, header: dict[str, Any]) -> list[_Key]:
        return [
            key
            for keys in self._keys.values()
            for key in keys
            if header.get("kid") in (None, key.jwk.get("kid"))
            and key.jwk.get("alg") in (None, header["alg"])
        ]

    def _user_of(self, claims: dict[str, Any]) -> User:
        settings = self._settings
        name = _claim(claims, settings.oidc_user_claim)
        if not (isinstance(name, str) and 0 < len(name) < 251 and name.isprintable()):
            raise Unauthorized(
                f"the token has no usable claim {settings.oidc_user_claim!r}; ask the operator"
            )
        given = _claim(claims, settings.oidc_role_claim)
        if isinstance(given, str):
            # Elsewhere a space is part of a name, and "admin assistant" is no admin.
            given = given.split() if settings.oidc_role_claim in _SCOPE_CLAIMS else [given]
        roles = [r for value, r in self._roles if isinstance(given, list) and value in given]
        if not roles and settings.oidc_require_role:
            raise Forbidden(
                f"the token's claim {settings.oidc_role_claim!r} gives no role; ask the operator"
            )
        # No key's name has a colon, so nobody can take a key's place in a quota or a record.
        role = max(roles, key=ROLES.index, default=ROLES[0])
        return User(f"oidc:{name}", role, settings.oidc_quota)

    async def _refresh(self) -> None:
        """Fetch the keys again. While the issuer is down, those that it gave last stay."""
        async with self._fetching:
            if time.monotonic() - self._fetched_at < _RETRY_SECONDS:
                return
            url = self._url.rstrip("/")
            try:
                await self._discover(url)
                # Entra's two versions of tokens have an issuer each, and an API may get either.
                if tenant := _ENTRA_TENANT.fullmatch(url):
                    with contextlib.suppress(*_FETCH_FAULTS):
                        await self._discover(f"{url}/v2.0" if url == tenant[1] else tenant[1])
                self._is_down = False
            except _FETCH_FAULTS as error:
                if not self._is_down:
                    log.error(
                        "cannot get the keys of %s (%r); check --oidc-issuer", self._url, error
                    )
                self._is_down = True
            self._fetched_at = time.monotonic()

    async def _discover(self, url: str) -> None:
        """Take up the keys for signatures that the discovery document under `url` leads to."""
        by_proxy = not is_loopback(httpx.URL(url).host)
        async with (
            asyncio.timeout(_FETCH_SECONDS),
            httpx.AsyncClient(verify=self._trust, trust_env=by_proxy) as http,
        ):
            reply = await http.get(f"{url}/.well-known/openid-configuration")
            described = reply.raise_for_status().json()
            if not _is_same_issuer(url, name := described["issuer"]):
                raise ValueError(f"it calls itself {name[:200]}")
            if not is_protected_url(described["jwks_uri"]):
                raise ValueError("it offers its keys without HTTPS")
            jwks = (await http.get(described["jwks_uri"])).raise_for_status().json()["keys"]
        keys = [_Key(name, jwk) for jwk in jwks if jwk.get("use", "sig") == "sig"]
        if keys != self._keys.get(url):
            self._keys[url], self._verified = keys, {}
            log.info("read %d keys of the issuer %r", len(keys), name)


def _is_same_issuer(url: str, name: str) -> bool:
    """Whether the issuer at `url` may have that name. Entra's version 1 names another host."""
    asked, named = _ENTRA_TENANT.fullmatch(url), _ENTRA_TENANT.fullmatch(name.rstrip("/"))
    return asked[2].lower() == named[2].lower() if asked and named else name.rstrip("/") == url


_MALFORMED = (httpx.InvalidURL, ValueError, KeyError, TypeError, AttributeError)
_FETCH_FAULTS = (httpx.HTTPError, TimeoutError, *_MALFORMED)
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidSignatureError: "is signed by none of the issuer's keys",
    jwt.MissingRequiredClaimError: "lacks exp or iss",
}


def _claim(claims: dict[str, Any], name: str) -> Any:
    """Dots lead into nested objects, unless a claim has that very name, as a URL may."""
    value: Any = claims
    for step in [name] if name in claims else name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
