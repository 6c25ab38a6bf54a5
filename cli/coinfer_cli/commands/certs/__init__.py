"""`coinfer certs`: the options that its commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_FOLDER = Path("certs")
DEFAULT_DAYS = 365

Folder = Annotated[Path, typer.Option(help="The folder of the authority and its certificates.")]
Days = Annotated[int, typer.Option(min=1, max=3650, help="How long a certificate holds.")]
Hosts = Annotated[
    list[str] | None,
    typer.Option(help="A name or address at which users reach the gateway. May be repeated."),
]
