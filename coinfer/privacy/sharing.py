"""A site's choice of who may be given a pooled head that it is a part of."""

from typing import Literal

from coinfer.core.settings import Settings


class Sharing(Settings):
    share_with: Literal["nobody", "members", "users"] = "nobody"
    """Who may get a `ridge` snapshot's pooled head: its sites, to validate it, or analysts too, to
    export it. A head that is given cannot be taken back."""
