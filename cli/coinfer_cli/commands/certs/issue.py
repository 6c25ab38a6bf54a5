from pathlib import Path
from typing import Annotated

import typer

from coinfer.errors import InvalidInput
from coinfer.transport.tls.authority import Authority
from coinfer.transport.tls.identity import Role
from coinfer.transport.tls.requests import fingerprint, read_request
from coinfer_cli.commands.certs import DEFAULT_DAYS, DEFAULT_FOLDER, Days, Folder, Hosts


def command(
    name: Annotated[str, typer.Argument(help="A client's name in the network.")],
    role: Annotated[
        Role,
        typer.Option(help="What it may do. A `service`, as an aggregator is, may do anything."),
    ] = "client",
    service: Annotated[bool, typer.Option(help="The same as --role service.")] = False,
    request: Annotated[
        Path | None, typer.Option(help="Certify the key in this signing request, and make none.")
    ] = None,
    certs: Folder = DEFAULT_FOLDER,
    gateway_host: Hosts = None,
    days: Days = DEFAULT_DAYS,
) -> None:
    """Issue one more certificate, as a folder that its holder passes as --tls."""
    if service and role not in ("client", "service"):
        raise InvalidInput(f"--service allows more than --role {role}; give one of the two")
    key = read_request(request) if request else None
    role = "service" if service else role
    folder = Authority(certs).issue(name, days, role, gateway_host or [], key)
    if key:
        print(f"{name}: send the files in {folder}, which hold no secret")
        print(f"fingerprint: {fingerprint(key)}")
    else:
        print(f"{name}: --tls {folder}")
