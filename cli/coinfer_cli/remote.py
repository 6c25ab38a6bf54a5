"""The options of every command that talks to a gateway."""

from pathlib import Path
from typing import Annotated

import typer

from coinfer.sdk.transport import DEFAULT_URL, Transport
from coinfer.transport.access import ApiKey

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
LocalFlag = Annotated[
    bool, typer.Option("--local", help="Encode the images here, and send only their features.")
]
ErrorOption = Annotated[
    float, typer.Option(help="The share of a class's images whose candidates may lack it.")
]
MissOption = Annotated[
    float, typer.Option(help="The share of abnormal images that may go unflagged.")
]


class Remote(ApiKey):
    url: str = DEFAULT_URL
    """The gateway."""
    task: str | None = None
    """The task to ask about. It may be left out where there is one."""
    ca: Path | None = None
    """The ca.crt of the private authority that signed the gateway's certificate."""

    def transport(self, by_proxy: bool = True) -> Transport:
        key = self.api_key.get_secret_value() if self.api_key else None
        return Transport(self.url, key, ca=self.ca, by_proxy=by_proxy, task=self.task)
