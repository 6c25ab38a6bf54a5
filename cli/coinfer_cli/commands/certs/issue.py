from typing import Annotated

import typer

from coinfer.transport.tls.authority import Authority
from coinfer_cli.commands.certs import DEFAULT_DAYS, DEFAULT_FOLDER, Days, Folder, Hosts


def command(
    name: Annotated[str, typer.Argument(help="A client's name in the network.")],
    service: Annotated[
        bool, typer.Option(help="For an aggregator, a gateway or an auditor. It may do anything.")
    ] = False,
    certs: Folder = DEFAULT_FOLDER,
    gateway_host: Hosts = None,
    days: Days = DEFAULT_DAYS,
) -> None:
    """Issue one more certificate, as a folder that its holder passes as --tls."""
    print(f"{name}: --tls {Authority(certs).issue(name, days, service, gateway_host or [])}")
