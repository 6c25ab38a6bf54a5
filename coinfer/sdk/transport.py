"""HTTP calls to a gateway, with its errors raised as the classes that caused them."""

import ssl
from pathlib import Path
from typing import Any

import httpx

from coinfer.errors import InvalidInput, Unavailable, error_for_status
from coinfer.transport.addresses import is_loopback

DEFAULT_URL = "http://127.0.0.1:8000"


class Transport:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        timeout: float = 120,
        ca: str | Path | None = None,
        by_proxy: bool = True,
    ) -> None:
        """`ca` is the certificate of a private authority that signed the gateway's."""
        self.url = url if "://" in url else f"{'https' if ca else 'http'}://{url}"
        if ca and not self.url.startswith("https://"):
            raise InvalidInput(f"--ca needs a URL that starts with https://, not {url!r}")
        try:
            verify = ssl.create_default_context(cafile=ca) if ca else True
        except OSError as error:
            raise InvalidInput(f"{ca} is no PEM certificate; give --ca a ca.crt") from error
        api_key = (api_key or "").strip()
        if not all("!" <= character <= "~" for character in api_key):
            raise InvalidInput("the API key must be printable ASCII with no spaces")
        headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            # A proxy that the environment names cannot reach this machine's loopback.
            by_proxy = by_proxy and not is_loopback(httpx.URL(self.url).host)
            self._http = httpx.Client(
                base_url=self.url,
                headers=headers,
                timeout=timeout,
                verify=verify,
                trust_env=by_proxy,
            )
        except ImportError as error:
            raise InvalidInput("a SOCKS proxy needs more; run: pip install socksio") from error
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{url!r} is not a URL; write it like {DEFAULT_URL}") from error

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """`options` are those of `httpx.request`."""
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InvalidInput(
                    f"cannot trust {self.url} ({error}); give --ca its authority's ca.crt, "
                    "and use a host that its certificate names"
                ) from error
            raise Unavailable(
                f"no gateway answers at {self.url} ({error}); start one with `coinfer up`, "
                "or check --url"
            ) from error
        if response.is_success:
            return response
        try:
            message = str(response.json()["error"])
        except (ValueError, KeyError, TypeError):
            message = f"{self.url} answered {response.status_code}; check that it is a gateway"
        raise error_for_status(response.status_code, message)

    def json(self, method: str, path: str, **options: Any) -> Any:
        try:
            return self.request(method, path, **options).json()
        except ValueError as error:
            raise InvalidInput(f"{self.url} did not answer in JSON; check --url") from error

    def close(self) -> None:
        self._http.close()
