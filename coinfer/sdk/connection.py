"""`coinfer.connect`, and what it returns."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from coinfer.core.task_names import LIVE
from coinfer.sdk.batches import Batches, Item
from coinfer.sdk.predicting import Predicting
from coinfer.sdk.results import Account, Client, Rule, Task
from coinfer.sdk.transport import DEFAULT_URL, Transport

if TYPE_CHECKING:
    from coinfer.sdk.audits import Audits
    from coinfer.sdk.local import LocalEncoder


def connect(
    url: str | None = None,
    api_key: str | None = None,
    *,
    task: str | None = None,
    ca: str | Path | None = None,
    timeout: float = 120,
) -> "Connection":
    """A gateway, to which nothing is sent yet. `ca` is a private authority's certificate.

    `task` is for the calls that name none. The defaults come from `COINFER_URL`,
    `COINFER_API_KEY`, `COINFER_TASK` and `COINFER_CA`.
    """
    url = url or os.environ.get("COINFER_URL") or DEFAULT_URL
    api_key = api_key or os.environ.get("COINFER_API_KEY")
    ca, task = ca or os.environ.get("COINFER_CA"), task or os.environ.get("COINFER_TASK")
    return Connection(Transport(url, api_key, timeout, ca, task=task))


class Connection(Predicting):
    """Threads may share one. Every failure is a `CoinferError`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._encoder: LocalEncoder | None = None

    def _settled(
        self,
        items: Iterable[Item],
        *,
        task: str | None = None,
        snapshot: str | None = None,
        rule: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
        heatmap: bool = False,
        local: bool = False,
    ) -> Iterator[Item]:
        given = {"rule": rule, "top_k": top_k, "explain": explain, "heatmap": heatmap or None}
        parameters = {name: value for name, value in given.items() if value is not None}
        gateway, encoder = self._transport.about(task, snapshot), None
        if local:
            gateway, encoder = self._local_encoder(gateway)
        return Batches(gateway, "/v1/predict", parameters, encoder).send(items)

    def evaluate(
        self,
        data: str | os.PathLike[str],
        *,
        task: str | None = None,
        snapshot: str | None = None,
        cases: bool = False,
        rules: Sequence[str] = (),
        limit: int | None = None,
        html: str | Path | None = None,
        pictures: bool = False,
        state: str | Path = ".coinfer",
        local: bool = False,
        progress: Callable[[float, str], None] = lambda done, note: None,
    ) -> dict[str, Any]:
        """The report of `coinfer evaluate --json`. It needs the dependency group `site`."""
        from coinfer.sdk.evaluation import evaluate_task

        return evaluate_task(
            self._transport.about(task, snapshot),
            os.fspath(data),
            progress,
            cases=cases,
            rules=[rules] if isinstance(rules, str) else rules,
            limit=limit,
            html=Path(html) if html else None,
            pictures=pictures,
            state=Path(state),
            local=local,
        )

    def calibrate(
        self,
        data: str | os.PathLike[str],
        *,
        task: str | None = None,
        error: float = 0.05,
        miss: float = 0.05,
        per_class: bool = False,
        balanced: bool = False,
        keep: bool = False,
        rule: str = "",
        split: Literal["train", "test"] | None = None,
        state: str | Path = ".coinfer",
        local: bool = False,
        progress: Callable[[float, str], None] = lambda done, note: None,
    ) -> dict[str, Any]:
        """Do as `coinfer calibrate` does, and give its JSON. It needs the group `site`."""
        from coinfer.sdk.calibration import calibrate_task

        return calibrate_task(
            self._transport.about(task, LIVE),
            os.fspath(data),
            progress,
            error=error,
            miss=miss,
            per_class=per_class,
            balanced=balanced,
            keep=keep,
            rule=rule,
            split=split,
            state=Path(state),
            local=local,
        )

    def _local_encoder(self, gateway: Transport) -> "tuple[Transport, LocalEncoder]":
        from coinfer.sdk.local import LocalEncoder, offered_encoder

        (gateway, digest), encoder = offered_encoder(gateway), self._encoder
        if not encoder or encoder.digest != digest:
            encoder = self._encoder = LocalEncoder(gateway, digest)
        return gateway, encoder

    def tasks(self) -> list[Task]:
        """The questions that the network answers, as far as the key may ask them."""
        return list(map(Task.from_json, self._transport.json("GET", "/v1/tasks")["tasks"]))

    def clients(self, task: str | None = None) -> list[Client]:
        """Every member, with its state and its classes."""
        reply = self._transport.about(task).json("GET", "/v1/clients")
        return [Client.from_json(client) for client in reply["clients"]]

    def rules(self, task: str | None = None) -> list[Rule]:
        """The rules, and which can be used now."""
        reply = self._transport.about(task).json("GET", "/v1/rules")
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
