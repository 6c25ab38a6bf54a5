"""What screening has found about each site's model, and the file that keeps it."""

from pydantic import BaseModel, ConfigDict

from coinfer.core.documents import parse_document

FORMAT_VERSION = 1


class Verdict(BaseModel):
    model_config = ConfigDict(frozen=True)

    objection: str = ""
    """Why the site is held back, or "" if it has passed."""
    rank: int = 0
    """Models are compared with those that passed before them. 0 is for one that is trusted."""
    compared: tuple[str, ...] = ()
    """The keys of the calibration's classes that those held. It is screened again for others."""
    compared_later: tuple[str, ...] = ()
    """Likewise of models that passed after it. They never stand in for earlier ones."""


class Verdicts(BaseModel):
    format_version: int = FORMAT_VERSION
    models: dict[str, Verdict] = {}
    """By the calibration's images and the model, the oldest first."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the screening's verdicts") -> "Verdicts":
        fix = "remove it to screen the sites again"
        return parse_document(cls, content, what, FORMAT_VERSION, fix)
