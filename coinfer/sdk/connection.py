"""`coinfer.connect`, and what it returns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, overload

from coinfer.errors import CoinferError
from coinfer.sdk.batches import Batches
from coinfer.sdk.inputs import ImageLike, each_image, is_one_image
from coinfer.sdk.results import Account, Client, Prediction, Rule
from coinfer.sdk.transport import DEFAULT_URL, Transport

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image

    from coinfer.sdk.audits import Audits
    from coinfer.sdk.local import LocalEncoder


def connect(
    url: str | None = None,
    api_key: str | None = None,
    *,
    ca: str | Path | None = None,
    timeout: float = 120,
) -> "Connection":
    """A gateway, to which nothing is sent yet. `ca` is a private authority's certificate.

    The defaults come from `COINFER_URL`, `COINFER_API_KEY` and `COINFER_CA`.
    """
    url = url or os.environ.get("COINFER_URL") or DEFAULT_URL
    api_key = api_key or os.environ.get("COINFER_API_KEY")
    return Connection(Transport(url, api_key, timeout, ca or os.environ.get("COINFER_CA")))


class Connection:
    """Threads may share one. Every failure is a `CoinferError`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._encoder: LocalEncoder | None = None

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        images: "bytes | BinaryIO | Image.Image",
        *,
        rule: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
        local: bool = False,
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        images: "Sequence[ImageLike] | Iterator[ImageLike]",
        *,
        rule: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
        local: bool = False,
    ) -> list[Prediction]: ...

    @overload
    def predict(
        self,
        images: "str | os.PathLike[str] | np.ndarray[Any, Any]",
        *,
        rule: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
        local: bool = False,
    ) -> Any: ...

    def predict(
        self,
        images: Any,
        *,
        rule: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
        local: bool = False,
    ) -> Any:
        """One prediction for one image, and a list for several. A bad image raises, by name.

        An image is a path, a file's bytes, an open file, a PIL image, or an array
        [height, width] or [height, width, channels]. A folder gives a list.
        With `local`, the images are encoded on this machine, and only their features are sent.
        """
        predictions = []
        results = self.predict_each(images, rule=rule, top_k=top_k, explain=explain, local=local)
        for result in results:
            if isinstance(result, CoinferError):
                raise result
            predictions.append(result)
        return predictions[0] if is_one_image(images) else predictions

    def predict_each(
        self,
        images: "ImageLike | Iterable[ImageLike]",
        *,
        rule: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
        local: bool = False,
    ) -> Iterator[Prediction | CoinferError]:
        """Results in order, as they come. A bad image yields its error, and the rest go on."""
        given = {"rule": rule, "top_k": top_k, "explain": explain}
        parameters = {name: value for name, value in given.items() if value is not None}
        encoder = self._local_encoder() if local else None
        return Batches(self._transport, parameters, encoder).predict(each_image(images))

    def _local_encoder(self) -> "LocalEncoder":
        from coinfer.sdk.local import LocalEncoder, offered_digest

        digest = offered_digest(self._transport)
        if not self._encoder or self._encoder.digest != digest:
            self._encoder = LocalEncoder(self._transport, digest)
        return self._encoder

    def clients(self) -> list[Client]:
        """Every member, with its state and its classes."""
        reply = self._transport.json("GET", "/v1/clients")
        return [Client.from_json(client) for client in reply["clients"]]

    def rules(self) -> list[Rule]:
        """The rules, and which can be used now."""
        reply = self._transport.json("GET", "/v1/rules")
        return [
            Rule.from_json(rule | {"default": rule["name"] == reply["default"]})
            for rule in reply["rules"]
        ]

    def account(self) -> Account:
        """The key's name and role, and what is left of its quota."""
        return Account.from_json(self._transport.json("GET", "/v1/account"))

    @cached_property
    def audits(self) -> "Audits":
        """Starting audits and reading their reports."""
        from coinfer.sdk.audits import Audits

        return Audits(self._transport)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<coinfer.Connection {self._transport.url}>"
