"""`coinfer certs`: a private authority, and the certificates for mutual TLS."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from coinfer.errors import InvalidInput
from coinfer.transport.tls.authority import Authority, check_holder, create_authority, host_entry
from coinfer.transport.tls.identity import Role
from coinfer.transport.tls.requests import fingerprint, make_request, read_request
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table

_SERVICES = "services"
DEFAULT_FOLDER = Path("certs")
DEFAULT_DAYS = 365

Folder = Annotated[Path, typer.Option(help="The folder of the authority and its certificates.")]
Days = Annotated[int, typer.Option(min=1, max=3650, help="How long a certificate holds.")]
Hosts = Annotated[
    list[str] | None,
    typer.Option(help="A name or address at which users reach the gateway. May be repeated."),
]


def make_authority(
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


def issue(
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


def make_own_request(
    name: Annotated[str, typer.Argument(help="Your name in the network.")],
    tls: Annotated[Path | None, typer.Option(help="The new folder. By default NAME.")] = None,
) -> None:
    """Make a private key that stays with you, and a request that the operator signs."""
    check_holder(name)
    request = make_request(name, tls or Path(name))
    print(f"send {request} to the operator, and put the files that come back beside it")
    print(f"fingerprint: {fingerprint(read_request(request))}")


def renew(
    name: Annotated[str, typer.Argument(help="The name that it was issued to.")],
    certs: Folder = DEFAULT_FOLDER,
    days: Days = DEFAULT_DAYS,
) -> None:
    """Certify a holder's key again, with the same role and hosts. Nothing needs a restart."""
    certificate = Authority(certs).renew(name, days)
    print(f"renewed {name}; on other machines, copy {certificate} into its --tls folder")


def list_(certs: Folder = DEFAULT_FOLDER, as_json: JsonFlag = False) -> None:
    """List the holders that are not revoked, with the end of each one's newest certificate."""
    holders = sorted(Authority(certs).holders(), key=lambda holder: holder.expires)
    headers, now = ["name", "role", "expires", "days_left"], datetime.now(UTC)
    rows = [[h.name, h.role, h.expires.isoformat(), (h.expires - now).days] for h in holders]
    if as_json:
        print_json({"certificates": [dict(zip(headers, row, strict=True)) for row in rows]})
    else:
        print_table([header.replace("_", " ") for header in headers], rows)


def revoke(
    name: Annotated[str, typer.Argument(help="The name that it was issued to.")],
    certs: Folder = DEFAULT_FOLDER,
) -> None:
    """Withdraw every certificate of a name. Services that run from --certs notice in seconds."""
    listing = Authority(certs).revoke(name)
    print(f"revoked {name}; on other machines, copy {listing} into each --tls folder")
