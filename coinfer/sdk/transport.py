"""HTTP calls to a gateway, with its errors raised as the classes that caused them."""

import copy
import logging
import ssl
import time
from pathlib import Path
from typing import Any

import httpx

from coinfer.errors import CoinferError, InvalidInput, Overloaded, Unavailable, error_for_status
from coinfer.transport.addresses import is_loopback

DEFAULT_URL = "http://127.0.0.1:8000"
_PATIENCE_SECONDS = 30
"""A request is tried again for this long in all. A longer `Retry-After` is raised at once."""
_PROXY_FAULTS = {
    413: "refused the request as too large; raise its limit, such as nginx's client_max_body_size",
    429: "limits requests; try again later",
    502: "cannot reach the gateway; check that it runs",
    503: "has no gateway to pass the request to; check that one runs",
    504: "gave up waiting for the gateway; raise its timeout, or send fewer images",
}

log = logging.getLogger(__name__)


class Transport:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        timeout: float = 120,
        ca: str | Path | None = None,
        by_proxy: bool = True,
        task: str | None = None,
    ) -> None:
        """`ca` is the certificate of a private authority that signed the gateway's."""
        self.task = task
        self.snapshot: str | None = None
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

    def about(self, task: str | None = None, snapshot: str | None = None) -> "Transport":
        """The same connections, for another task or snapshot if one is named."""
        other = copy.copy(self)
        other.task, other.snapshot = task or self.task, snapshot or self.snapshot
        return other

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """`options` are those of `httpx.request`. A busy gateway is tried again when it says."""
        about = {"task": self.task, "snapshot": self.snapshot}
        if about := {name: value for name, value in about.items() if value}:
            options["params"] = about | options.get("params", {})
        patience: float = _PATIENCE_SECONDS
        while True:
            try:
                return self._once(method, path, options)
            except Overloaded as error:
                wait = max(1, error.retry_after or 0)
                if (patience := patience - wait) < 0:
                    raise
                if wait > 1:
                    log.warning("waiting %g s: %s", wait, error)
                time.sleep(wait)

    def _once(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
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
        if not response.is_success:
            raise self._error(response)
        return response

    def _error(self, response: httpx.Response) -> CoinferError:
        status, wait = response.status_code, response.headers.get("retry-after", "")
        try:
            message = str(response.json()["error"])
        except (ValueError, KeyError, TypeError):
            message = f"{self.url} answered {status}; check that it is a gateway"
            if status in _PROXY_FAULTS:
                message = f"the proxy at {self.url} {_PROXY_FAULTS[status]}"
        error = error_for_status(status, message, float(wait) if wait.isdecimal() else None)
        error.request_id = response.headers.get("x-request-id", "")
        return error

    def json(self, method: str, path: str, **options: Any) -> Any:
        return self.content_of(self.request(method, path, **options))

    def content_of(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError as error:
            raise InvalidInput(f"{self.url} did not answer in JSON; check --url") from error

    def close(self) -> None:
        self._http.close()
