from typing import Annotated

import typer

from coinfer.transport.tls.authority import Authority
from coinfer_cli.commands.certs import DEFAULT_DAYS, DEFAULT_FOLDER, Days, Folder


def command(
    name: Annotated[str, typer.Argument(help="The name that it was issued to.")],
    certs: Folder = DEFAULT_FOLDER,
    days: Days = DEFAULT_DAYS,
) -> None:
    """Certify a holder's key again, with the same role and hosts. Nothing needs a restart."""
    certificate = Authority(certs).renew(name, days)
    print(f"renewed {name}; on other machines, copy {certificate} into its --tls folder")
