"""A user of a gateway, and what each role allows."""

from dataclasses import dataclass
from typing import Literal, get_args

Role = Literal["user", "analyst", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that the one before may."""

LEAST_ROLE: dict[str, Role] = {"votes": "analyst", "audits": "analyst", "rules": "admin"}
"""By permission. The gateway's `--allow-…` of that name must be set too."""


@dataclass(frozen=True, slots=True)
class User:
    name: str
    role: Role = "user"
    quota: int | None = None
    """Images an hour."""
    tasks: tuple[str, ...] | None = None
    """The only tasks that it may use. None allows all."""

    def may_use(self, task: str) -> bool:
        return self.tasks is None or task in self.tasks

    def may(self, permission: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(LEAST_ROLE[permission])
