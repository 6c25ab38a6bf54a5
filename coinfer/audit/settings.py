"""The options of an audit. Services read them, so this module imports no statistics."""

from pydantic import Field

from coinfer.core.audits import MAX_REFERENCES
from coinfer.core.settings import Settings
from coinfer.errors import InvalidInput


class AuditSettings(Settings):
    audit_images: int = Field(2500, ge=100)
    """The most members that one audit judges, beside as many non-members."""
    level: float = Field(0.01, gt=0, le=0.2)
    """The most that the chance of a false `leaks` may be, over all attacks of one verdict."""


def check_references(count: int) -> None:
    if count % 2 or count > MAX_REFERENCES:
        raise InvalidInput(f"references must be an even number up to {MAX_REFERENCES}; try 4")
