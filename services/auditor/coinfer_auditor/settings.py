"""The options of the auditor."""

from pathlib import Path

from pydantic import Field

from coinfer.audit.settings import AuditSettings
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.transport.access import GrpcListener, ServiceToken
from coinfer.transport.discovery import Target


class AuditorSettings(AuditSettings, GrpcListener, ServiceToken):
    port: int = Field(50052, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    aggregator: Target = "127.0.0.1:50051"
    """HOST:PORT, or several with commas."""
    state: Path | None = None
    """A state folder. Giving it is the consent to audit every model in it, with its data."""
    model: list[Path] | None = None
    """A model folder whose owner consents to audits, or a folder of them. May be repeated."""
    data: list[str] | None = None
    """The data that a model was trained on. May be repeated; the fingerprint pairs them."""
    reports: Path | None = None
    """Where audits are kept. By default `audits` in the state folder."""
    keep_audits: int = Field(500, ge=1)
    """Older audits are deleted, but never a client's newest report."""
    audit_every: float | None = Field(None, ge=1)
    """Audit each consenting client, and the network, once in this many seconds."""
    audit_on_change: bool = False
    """Audit each consenting client, and the network, whenever its verdict is stale."""

    @property
    def reports_folder(self) -> Path:
        return self.reports or (self.state or DEFAULT_STATE) / "audits"
