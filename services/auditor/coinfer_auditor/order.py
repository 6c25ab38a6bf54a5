"""What the child process is asked to audit."""

from pathlib import Path

from pydantic import BaseModel

from coinfer_auditor.settings import AuditorSettings


class Order(BaseModel):
    client: str | None
    references: int
    folders: dict[str, Path]
    """The model folder of every ready client that consents, by the client's name."""
    unconsenting: int
    """How many other clients are ready."""
    aggregator: str
    input_size: int
    """What a gateway would decode an outsider's images to."""
    scratch: Path
    settings: AuditorSettings
    service_token: str | None
    """In the clear, as the settings mask it. An order travels only through a pipe."""
