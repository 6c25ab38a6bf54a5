"""HTTP calls to a gateway, with its errors raised as the classes that caused them."""

from typing import Any

import httpx

from coinfer.errors import InvalidInput, Unavailable, error_for_status

DEFAULT_URL = "http://127.0.0.1:8000"


class Transport:
    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, timeout: float = 120
    ) -> None:
        self.url = url if "://" in url else f"http://{url}"
        headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx.Client(base_url=self.url, headers=headers, timeout=timeout)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{url!r} is not a URL; write it like {DEFAULT_URL}") from error

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """`options` are those of `httpx.request`."""
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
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
