"""What a task stores: its fitted rule, calibrations with their sets, screenings and snapshots."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from coinfer.core.class_list import ClassList
from coinfer.core.decisions import Missing
from coinfer.core.tasks import Artifact
from coinfer.decisions.admissions import Admissions
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.decisions.calibration_set import CalibrationSet
from coinfer.decisions.missing import RollCall
from coinfer.decisions.refits import Refits
from coinfer.decisions.verdicts import Verdicts
from coinfer.errors import unknown_name
from coinfer.strategies import AUTO, RULES, Cohort, rule_table
from coinfer.strategies.rule import Unfitted
from coinfer.strategies.voting import learned
from coinfer.strategies.voting.learned import Learned
from coinfer.tasks.artifacts import ArtifactFile
from coinfer.tasks.rulebook import Rulebook
from coinfer.tasks.snapshot import Snapshot
from coinfer.tasks.snapshot_files import SnapshotFiles

_NO_VERDICTS = Verdicts()


class RuleStore(Rulebook):
    def __init__(self, state: Path) -> None:
        """`state` is the task's folder."""
        self._fitted = ArtifactFile(
            state / "rules" / Learned.name / "rule.safetensors", "rule", learned.from_bytes
        )
        self._calibrations = {
            name: ArtifactFile(
                state / "rules" / name / "calibration.json", "calibration", Calibrations.from_bytes
            )
            for name in RULES
        }
        self._admissions = ArtifactFile(
            state / "rules" / "screening" / "admitted.json", "admissions", Admissions.from_bytes
        )
        self._verdicts = ArtifactFile(
            state / "rules" / "screening" / "verdicts.json", "verdicts", Verdicts.from_bytes
        )
        self._sets_folder = state / "rules" / "sets"
        self._sets: dict[str, ArtifactFile[CalibrationSet]] = {}
        self.refits = {}
        self.snapshots = SnapshotFiles(state / "rules")
        self._classes: ClassList | None = None
        self._lock = threading.RLock()
        self._take_up()

    def reload(self) -> bool:
        """Load what has changed on disk, and say whether anything had."""
        with self._lock:
            looks = [self.snapshots.find_new(), *(file.reload() for file in self._files)]
            if changed := any(looks):
                self._take_up()
            return changed

    def fix_classes(self, classes: ClassList | None) -> None:
        with self._lock:
            if classes is not self._classes:
                self._classes = classes
                self._take_up()

    def _take_up(self) -> None:
        fitted, every = self._fitted.installed, self._every_calibration()
        self.rules = rule_table(fitted.value or Unfitted(Learned, fitted.damage))
        self._roll_calls = {local: RollCall(every, local, self._classes) for local in (False, True)}
        self.admitted = (self._admissions.installed.value or Admissions()).models
        self.verdicts = self._verdicts.installed.value or _NO_VERDICTS
        self._take_up_sets({each.labelled.id: each for each in every if each.labelled})
        self.version += 1

    def _take_up_sets(self, calibrations: dict[str, Calibration]) -> None:
        """A set lives for as long as its calibration does, in the task or in a snapshot."""
        used = sorted(calibrations.keys() | self.snapshots.sets())
        holders = [*self._calibrations.values(), *self.snapshots.files]
        # A file that cannot be read may yet be restored.
        if not any(file.installed.damage for file in holders):
            for folder in self._sets_folder.glob("*"):
                if folder.name not in used:
                    shutil.rmtree(folder, ignore_errors=True)
        self._sets = {key: self._sets.get(key) or self._set_file(key) for key in used}
        refits, self.unclaimed = {}, []
        for key, calibration in calibrations.items():
            assert calibration.labelled
            kept, before = self._sets[key].installed.value, self.refits.get(key)
            if not kept:
                self.unclaimed.append(calibration.labelled)
            elif kept.images == len(calibration.labelled.truths):
                refits[key] = (
                    before if before and before.kept is kept else Refits(calibration, kept)
                )
        self.refits = refits

    def _set_file(self, key: str) -> ArtifactFile[CalibrationSet]:
        path = self._sets_folder / key / "set.safetensors"
        return ArtifactFile(path, "calibration set", CalibrationSet.from_bytes, mode=0o600)

    @property
    def _files(self) -> list[ArtifactFile[Any]]:
        singles = self._fitted, self._admissions, self._verdicts
        return [*singles, *self._calibrations.values(), *self._sets.values(), *self.snapshots.files]

    def _every_calibration(self) -> list[Calibration]:
        values = (file.installed.value for file in self._calibrations.values())
        return [each for value in values if value for each in value.every]

    @property
    def installed(self) -> tuple[Artifact, ...]:
        sets = [replace(file.installed.artifact, on_request=True) for file in self._sets.values()]
        files = [file for file in self._files if file not in self._sets.values()]
        return *(file.installed.artifact for file in files if file.installed.artifact.time), *sets

    def file(self, kind: str, name: str) -> ArtifactFile[Any]:
        if kind == "snapshot":
            return self.snapshots.file(name)
        own = (file for file in self._files if file.installed.artifact.kind == kind)
        if name not in (files := {file.installed.artifact.name: file for file in own}):
            raise unknown_name(kind.replace("calibration", "rule"), name, files)
        return files[name]

    def wants(self, artifact: Artifact) -> bool:
        """A set is of no use before its calibration has come, or after that has gone."""
        return artifact.kind != "calibration set" or artifact.name in self._sets

    def copy(self, artifact: Artifact, content: bytes) -> bool:
        """Take over what a replica has installed or removed, unless this one's is newer."""
        with self._lock:
            self.reload()
            file = self.file(artifact.kind, artifact.name)
            own = file.installed.artifact
            if is_newer := (artifact.time, artifact.digest) > (own.time, own.digest):
                new = file.parse(content, f"the replica's {artifact.kind}") if content else None
                if isinstance(old := file.installed.value, Snapshot) and new and old.outranks(new):
                    # Dated after the other, it then goes to that replica.
                    file.write(old.to_bytes(), artifact.time + 1)
                    self.reload()
                    return False
                file.write(content or None, artifact.time)
                self.reload()
                if artifact.kind == "snapshot" and not content:
                    self.snapshots.sweep_encoders()
            return is_newer

    def install(self, content: bytes) -> None:
        learned.from_bytes(content)
        with self._lock:
            self.reload()
            self._fitted.write(content)
            # The same clients now give other probabilities. Kept images still serve `auto`.
            self.remove_calibration(Learned.name, lambda each: True)
            self.remove_calibration(
                AUTO.name, lambda each: each.basis == Learned.name and not each.labelled
            )

    def install_calibration(self, content: bytes) -> Calibrations:
        new = Calibrations.from_bytes(content)
        with self._lock:
            self.reload()
            file = self.file("calibration", new.rule)
            serial = 1 + max((each.serial for each in self._every_calibration()), default=0)
            digests = {name: rule.digest for name, rule in self.rules.items()}
            stamped = (
                each.model_copy(update={"serial": serial, "fit": digests.get(each.basis, "")})
                for each in new.every
            )
            new = Calibrations(new.rule, tuple(stamped))
            content = (file.installed.value or Calibrations(new.rule)).replaced_by(new).to_bytes()
            Calibrations.from_bytes(content)
            file.write(content)
            self.reload()
        return new

    def remove_calibration(
        self, rule: str, which: Callable[[Calibration], bool] | None = None
    ) -> None:
        """Remove some of a rule's, or by default all, and only then a file that cannot be read."""
        with self._lock:
            self.reload()
            file = self.file("calibration", rule)
            every = file.installed.value.every if file.installed.value else ()
            rest = tuple(each for each in every if which and not which(each))
            if not which or rest != every:
                file.write(Calibrations(rule, rest).to_bytes() if rest else None)
                for gone in (each.labelled for each in every if each not in rest and each.labelled):
                    if gone.id not in self.snapshots.sets():
                        shutil.rmtree(self._sets_folder / gone.id, ignore_errors=True)
                self.reload()

    def admit(self, name: str, key: str | None) -> None:
        """Have one model of a site heard whatever its screening says, or for None no longer."""
        with self._lock:
            self.reload()
            models = {n: k for n, k in (self.admitted | {name: key or ""}).items() if k}
            self._admissions.write(Admissions(models=models).to_bytes())
            self.reload()

    def keep_verdicts(self, verdicts: Verdicts) -> None:
        with self._lock:
            self.reload()
            self._verdicts.write(verdicts.to_bytes())
            self.reload()

    @contextmanager
    def changing_snapshots(self) -> Iterator[SnapshotFiles]:
        with self._lock:
            self.reload()
            try:
                yield self.snapshots
            finally:
                self.reload()

    def keep(self, key: str, kept: CalibrationSet) -> None:
        with self._lock:
            self.reload()
            if key in self._sets:
                self._sets[key].write(kept.to_bytes())
                self.reload()

    def calibrations(self, rule: str) -> Calibrations | None:
        return self._calibrations[rule].installed.value

    def damage(self, rule: str) -> str:
        return self._calibrations[rule].installed.damage

    def kept_set(self, key: str) -> CalibrationSet | None:
        return file.installed.value if (file := self._sets.get(key)) else None

    def missing(self, cohort: Cohort, local: bool = False) -> Missing:
        return cohort.derived(self._roll_calls[local])
