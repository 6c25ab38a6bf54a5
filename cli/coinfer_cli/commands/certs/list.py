from datetime import UTC, datetime

from coinfer.transport.tls.authority import Authority
from coinfer_cli.commands.certs import DEFAULT_FOLDER, Folder
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table


def command(certs: Folder = DEFAULT_FOLDER, as_json: JsonFlag = False) -> None:
    """List the holders that are not revoked, with the end of each one's newest certificate."""
    holders = sorted(Authority(certs).holders(), key=lambda holder: holder.expires)
    headers, now = ["name", "role", "expires", "days_left"], datetime.now(UTC)
    rows = [[h.name, h.role, h.expires.isoformat(), (h.expires - now).days] for h in holders]
    if as_json:
        print_json({"certificates": [dict(zip(headers, row, strict=True)) for row in rows]})
    else:
        print_table([header.replace("_", " ") for header in headers], rows)
