"""An audit with the owners' folders. It runs in a child process, which frees their images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coinfer.core.audits import Report
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.models.manifest import read_manifest
from coinfer.strategies.ridge.head import RidgeHead
from coinfer_auditor.settings import AuditorSettings


@dataclass(frozen=True)
class AuditJob:
    client: str | None
    references: int
    folders: dict[str, Path]
    """The model folder of every ready client that consents, by the client's name."""
    unconsenting: int
    """How many other clients are ready."""
    aggregator: str
    input_size: int
    """0 if no ready client takes pixels."""
    encoder: str
    """The digest of the network's, if a ready client takes its features."""
    scratch: Path
    settings: AuditorSettings

    def run(self, progress: Callable[[float, str], None]) -> Report:
        # The waiting auditor holds no SciPy.
        from coinfer.audit.membership import MembershipAudit
        from coinfer.audit.oracles import NetworkOracle
        from coinfer.audit.targets import TargetModel, open_target
        from coinfer_auditor.remote import RemoteNetwork

        settings, remote = self.settings, RemoteNetwork(self.aggregator, self.settings)
        manifests = {name: read_manifest(folder) for name, folder in self.folders.items()}
        fetch = partial(remote.encoder, self.encoder, settings.reports_folder / ".encoders")
        network = NetworkOracle(
            remote.combined,
            self.input_size,
            list(manifests.values()),
            *remote.describe(),
            encoder=fetch if self.encoder else None,
        )
        audit = MembershipAudit(settings, progress)

        def target(name: str) -> TargetModel:
            # A manifest's own path is followed only under the consent that covers a state folder.
            data = [*(settings.data or ()), *([manifests[name].data] if settings.state else ())]
            return open_target(name, self.folders[name], data, settings.state or DEFAULT_STATE)

        if self.client is None:
            if self.unconsenting:
                audit.notes.append(f"The images of clients without consent: {self.unconsenting}.")
            return audit.of_network([target(name) for name in manifests], network)
        model = target(self.client)
        # The operator can work out all that a ridge model's folder holds, so that is attacked.
        is_ridge = model.manifest.head == RidgeHead.kind
        oracle = None if is_ridge else remote.client(self.client, model.manifest)
        return audit.of_model(model, oracle, network, self.references, self.scratch)
