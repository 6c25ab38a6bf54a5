from pathlib import Path
from typing import Annotated

import typer

from coinfer.transport.tls.authority import check_holder
from coinfer.transport.tls.requests import fingerprint, make_request, read_request


def command(
    name: Annotated[str, typer.Argument(help="Your name in the network.")],
    tls: Annotated[Path | None, typer.Option(help="The new folder. By default NAME.")] = None,
) -> None:
    """Make a private key that stays with you, and a request that the operator signs."""
    check_holder(name)
    request = make_request(name, tls or Path(name))
    print(f"send {request} to the operator, and put the files that come back beside it")
    print(f"fingerprint: {fingerprint(read_request(request))}")
