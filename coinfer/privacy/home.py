"""An audit where the model lies: no network is asked, and nothing but the report comes of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from coinfer.audits import Report
from coinfer.core.answers import Answer
from coinfer.core.arrays import Pixels
from coinfer.data.catalog import DEFAULT_STATE
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence, defend
from coinfer.privacy.settings import AuditSettings, check_references


@dataclass(frozen=True)
class HomeAudit:
    name: str
    """What the report calls the client."""
    folder: Path
    data: str | None
    """By default, where the manifest says that it was."""
    settings: AuditSettings
    defence: Defence
    references: int = 0
    state: Path = DEFAULT_STATE
    scratch: Path | None = None
    """For reference models. By default the system's temporary folder."""

    def run(self, progress: Callable[[float, str], None] = lambda done, stage: None) -> Report:
        # A serving client imports this module, and leaves the work to a child process.
        from coinfer.privacy.audit import MembershipAudit
        from coinfer.privacy.targets import open_target

        check_references(self.references)
        model = Model(self.folder)
        data = self.data or model.manifest.data
        target = open_target(self.name, model.manifest, [data], self.state)

        def oracle(pixels: Pixels) -> tuple[Answer, float]:
            # Processor time is what an attacker on a perfect link would see.
            started = time.thread_time()
            answer = defend(model.answer(pixels), self.defence)
            return answer, time.thread_time() - started

        audit = MembershipAudit(self.settings, progress)
        audit.notes.append("The network's combined answer: no image leaves the site to ask for it.")
        return audit.of_model(target, oracle, references=self.references, scratch=self.scratch)
