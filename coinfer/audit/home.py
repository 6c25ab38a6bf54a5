"""An audit where the model lies: no network is asked, and nothing but the report comes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from coinfer.audit.settings import AuditSettings, check_references
from coinfer.audit.targets import open_target
from coinfer.core.audits import Report
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.models.manifest import read_manifest
from coinfer.privacy.defences import Defence


@dataclass(frozen=True)
class HomeAudit:
    name: str
    """What the report calls the client."""
    folder: Path
    data: str | None
    """The model's images. By default they are where the manifest says."""
    settings: AuditSettings
    defence: Defence
    references: int = 0
    state: Path = DEFAULT_STATE
    scratch: Path | None = None
    """The folder for reference models. By default it is the system's temporary folder."""

    def run(self, progress: Callable[[float, str], None] = lambda done, stage: None) -> Report:
        # A serving client imports this module, and leaves the work to a child process.
        from coinfer.audit.membership import MembershipAudit

        check_references(self.references)
        manifest = read_manifest(self.folder)
        self.defence.refuse_for(manifest.head)
        target = open_target(self.name, self.folder, [self.data or manifest.data], self.state)
        audit = MembershipAudit(self.settings, progress, self.defence)
        audit.notes.append("The network's combined answer: no image leaves the site to ask for it.")
        return audit.of_model(target, references=self.references, scratch=self.scratch)
