from typing import Annotated

import typer

from coinfer.transport.tls.authority import Authority
from coinfer_cli.commands.certs import DEFAULT_FOLDER, Folder


def command(
    name: Annotated[str, typer.Argument(help="The name that it was issued to.")],
    certs: Folder = DEFAULT_FOLDER,
) -> None:
    """Withdraw every certificate of a name. Services that run from --certs notice in seconds."""
    listing = Authority(certs).revoke(name)
    print(f"revoked {name}; on other machines, copy {listing} into each --tls folder")
