"""`coinfer keys`: the options that its commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_FILE = Path("keys.json")
ROLE_HELP = "`user` asks; `analyst` also sees votes and audits; `admin` also installs rules."

File = Annotated[Path, typer.Option(help="The file of keys, which gateways take as --keys.")]
Name = Annotated[str, typer.Argument(help="The user's name, as the records will show it.")]
