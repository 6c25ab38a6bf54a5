from typing import Annotated

import typer

from coinfer.errors import InvalidInput
from coinfer.transport.tls.authority import check_holder, create_authority, host_entry
from coinfer_cli.commands.certs import DEFAULT_DAYS, DEFAULT_FOLDER, Days, Folder, Hosts

_SERVICES = "services"


def command(
    clients: Annotated[list[str] | None, typer.Argument(help="The clients' names.")] = None,
    certs: Folder = DEFAULT_FOLDER,
    gateway_host: Hosts = None,
    days: Days = DEFAULT_DAYS,
) -> None:
    """Make a private authority, a certificate for the services and one for each named client.

    Each certificate is a folder to pass as --tls. Keep the folder `authority` to yourself.
    """
    names, hosts = list(dict.fromkeys(clients or [])), gateway_host or []
    if _SERVICES in names:
        raise InvalidInput(f"{_SERVICES!r} names the services' certificate; rename that client")
    for name in names:
        check_holder(name)
    for host in hosts:
        host_entry(host)
    authority = create_authority(certs)
    services = authority.issue(_SERVICES, days, "service", hosts)
    print(f"aggregator: --tls {services}")
    print("gateway, auditor: the same, or less privilege from `coinfer certs issue NAME --role`")
    for name in names:
        print(f"client {name}: --tls {authority.issue(name, days)}")
    print(f"users: --ca {services / 'ca.crt'}")
