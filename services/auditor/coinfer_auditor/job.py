"""An audit with the owners' folders. It runs in a child process, which frees their images."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from coinfer.core.audits import Report
from coinfer.core.tasks import TaskStatus
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.models.manifest import read_manifest
from coinfer_auditor.settings import AuditorSettings


@dataclass(frozen=True)
class AuditJob:
    client: str | None
    references: int
    folders: dict[str, Path]
    """The model folder of every ready client that consents, by the client's name."""
    aggregator: str
    task: TaskStatus
    scratch: Path
    settings: AuditorSettings

    def run(self, progress: Callable[[float, str], None]) -> Report:
        # The waiting auditor holds no SciPy.
        from coinfer.audit.membership import MembershipAudit
        from coinfer.audit.oracles import NetworkOracle
        from coinfer.audit.targets import TargetModel, open_target
        from coinfer_auditor.remote import RemoteTask

        settings, task = self.settings, self.task
        remote = RemoteTask(self.aggregator, task, settings)
        manifests = {name: read_manifest(folder) for name, folder in self.folders.items()}
        network = NetworkOracle(
            remote.combined,
            task.input_size if task.feature_clients < len(task.models) else 0,
            list(manifests.values()),
            calibrated=task.rule().calibration.state != "none",
            class_list=remote.class_list(),
            encoder=remote.encoder if task.feature_clients else None,
        )
        audit = MembershipAudit(settings, progress)

        def target(name: str) -> TargetModel:
            # A manifest's own path is followed only under the consent that covers a state folder.
            data = [*(settings.data or ()), *([manifests[name].data] if settings.state else ())]
            return open_target(name, self.folders[name], data, settings.state or DEFAULT_STATE)

        if self.client is None:
            if unconsenting := len(task.models) - len(manifests):
                audit.notes.append(f"The images of clients without consent: {unconsenting}.")
            return audit.of_network([target(name) for name in manifests], network)
        model = target(self.client)
        # From a contribution and chosen queries, the operator can work out all that the model's
        # folder holds, so that is attacked.
        contributes = task.models[self.client].contribution
        oracle = None if contributes else remote.client(self.client, model.manifest)
        return audit.of_model(model, oracle, network, self.references, self.scratch)
