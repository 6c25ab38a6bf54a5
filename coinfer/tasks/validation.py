"""Validating a snapshot at its sites: calibrating it on their counts, and reporting on others."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from coinfer.core.labels import listed
from coinfer.decisions.calibration import Aims, Calibration, Calibrations
from coinfer.decisions.from_counts import first_fits, next_fits
from coinfer.decisions.observations import held_positions
from coinfer.decisions.orders import Standalone, Step
from coinfer.errors import InvalidInput, Unavailable
from coinfer.evaluation.validation import Figures
from coinfer.evaluation.validation_kinds import validating
from coinfer.tasks.sharing import Shared, share
from coinfer.tasks.snapshot import Snapshot
from coinfer.tasks.snapshots import Snapshots
from coinfer.tasks.tallying import Replies, Version, ask_for_counts

_STAGES: dict[Step, str] = {
    "cuts": "setting the cuts",
    "bars": "checking `sure`",
    "report": "measuring",
    "comparison": "comparing",
}
Progress = Callable[[float, str], None]


class Validation:
    def __init__(
        self, snapshots: Snapshots, name: str, aims: Aims, against: str, progress: Progress
    ) -> None:
        """`against` names a snapshot to compare it with, or is empty."""
        self._snapshots, self._snapshot = snapshots, snapshots[name]
        self._aims = aims.model_copy(update={"normal": self._snapshot.definition.normal})
        self._rival = snapshots[against] if against else None
        self._kind = validating(kind := self._snapshot.definition.kind)
        if self._rival and self._rival.definition.kind != kind:
            raise InvalidInput(f"{name!r} is {kind}, and {against!r} is not; name another")
        if self._rival and self._rival.definition.normal != self._aims.normal:
            raise InvalidInput(f"{name!r} and {against!r} differ in their normal class")
        if self._rival is self._snapshot:
            raise InvalidInput("--against names the same snapshot; name another")
        self._progress = progress
        self._too_noisy: list[str] = []

    async def run(self) -> None:
        """Store the report with the snapshot, and before that is sealed its new calibration."""
        before, notes = self._snapshot.snapshot, []
        self._progress(0, "pooling the head")
        shared, rival = await share(self._snapshot, "members"), None
        if self._rival:
            rival = Version.as_stored(await share(self._rival, "members"))
        if (normal := self._aims.normal) and held_positions(shared.ready.cohort, [normal])[0] < 0:
            raise InvalidInput(
                f"no site holds the normal class {normal!r}; they have "
                f"{listed(shared.head.labels)}, so name one of those, and create another snapshot"
            )
        is_due = not (before.is_sealed or self._is_calibrated_alike(before))
        new = await self._calibrated(shared) if is_due else None
        after = self._with(before, new) if new else before
        if before.is_sealed:
            notes.append("It was promoted or exported before, so its calibration is unchanged.")
        elif is_due and not new:
            notes.append(
                "The sites hold out too few images, or add too much noise, to calibrate it anew."
            )
        version = new or Version.as_stored(shared)
        report = self._heading(after, version) | await self._figures("report", version)
        if rival:
            stored = rival.shared.snapshot.snapshot
            names = {"snapshot": stored.frozen.name, "digest": stored.digest}
            try:
                report["comparison"] = names | await self._figures("comparison", version, rival)
            except InvalidInput as error:
                notes.append(f"It was not compared with {stored.frozen.name!r}: {error}.")
        for row in (report["overall"], *report["sites"].values(), *report["cases"].values()):
            row["alone"] = row.pop("rival", None)
        earlier = before.report["too_noisy"] if before.report else []
        report["too_noisy"] = self._too_noisy if is_due else earlier
        report["notes"] = notes

        def change(now: Snapshot) -> Snapshot:
            if new and now.is_sealed:
                raise Unavailable("it was promoted or exported meanwhile; run this again")
            return after.model_copy(update={"report": report, "is_sealed": now.is_sealed})

        await self._snapshots.update(before.frozen.name, before.digest, change)

    def _is_calibrated_alike(self, snapshot: Snapshot) -> bool:
        """Other cuts would need new counts, which a site with noise must pay for."""
        if not (snapshot.folds and snapshot.report):
            return False
        aims, sites = snapshot.report["calibration"], snapshot.report["sites"].values()
        is_alike = (aims["error"], aims["miss"]) == (self._aims.error, self._aims.miss)
        return is_alike and any(site["counts_epsilon"] not in (None, "inf") for site in sites)

    async def _calibrated(self, shared: Shared) -> Version | None:
        """None if the sites hold out too few images."""
        head, kind, aims = shared.head, self._kind, self._aims

        def version(fits: list[Calibration]) -> Version:
            answers = Standalone(head=head, normal=aims.normal, calibration=next(iter(fits), None))
            return Version(shared, answers, tuple(fits[1:]))

        sheets, _ = await self._ask("cuts", version([]))
        self._too_noisy = [name for name, own in sheets.items() if not kind.sets_cuts(own, aims)]
        sites, clients = list(sheets.values()), shared.ready.cohort.identity
        fits = await asyncio.to_thread(first_fits, kind.cuts, sites, head, aims, clients)
        if fits and kind.bars:
            sheets, _ = await self._ask("bars", version(fits))
            fits = await asyncio.to_thread(next_fits, kind.bars, list(sheets.values()), head, fits)
        return version(fits) if fits else None

    def _with(self, snapshot: Snapshot, version: Version) -> Snapshot:
        rule, answers = snapshot.frozen.rule, version.answers
        assert answers.calibration
        file = Calibrations(rule, (answers.calibration,)).to_bytes().decode()
        update = {"calibrations": {rule: file}, "subspace": answers.head.subspace}
        folds = Calibrations(rule, version.folds).to_bytes().decode()
        return Snapshot.of(snapshot.frozen.model_copy(update=update)).model_copy(
            update={"folds": folds}
        )

    def _heading(self, snapshot: Snapshot, version: Version) -> dict[str, Any]:
        calibration = version.answers.calibration
        aims = {"error", "miss", "flag_level", "never_sure"}
        return {
            "task": self._snapshot.task_name,
            "snapshot": snapshot.frozen.name,
            "digest": snapshot.digest,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "kind": snapshot.frozen.kind,
            "normal": self._aims.normal or None,
            "calibration": calibration
            and calibration.model_dump(include=aims) | {"cases": list(calibration.cases_by_sizes)},
        }

    async def _figures(self, step: Step, version: Version, rival: Version | None = None) -> Figures:
        shared, answers = version.shared, version.answers
        sheets, absent = await self._ask(step, version, rival)
        calibrated = bool(answers.calibration), bool(rival and rival.answers.calibration)
        found = await asyncio.to_thread(self._kind.figures, sheets, answers, calibrated)
        sites = {}
        for name, model in zip(shared.ready.cohort.identity, shared.ready.models, strict=True):
            own = found["sites"].get(name) or {"images": None, "accuracy": None}
            sites[name] = own | {
                "model_id": model.model_id,
                "epsilon": model.privacy.epsilon if model.privacy else "inf",
                "epsilon_unit": model.privacy and model.privacy.unit,
                "counts_epsilon": (sheets[name].counts.epsilon or "inf")
                if name in sheets
                else None,
                "absent": absent.get(name),
            }
        return found | {"sites": sites}

    async def _ask(self, step: Step, version: Version, rival: Version | None = None) -> Replies:
        def progress(done: float) -> None:
            steps = len(_STAGES) - (not self._rival)
            self._progress((list(_STAGES).index(step) + done) / steps, _STAGES[step])

        return await ask_for_counts(step, [version, rival] if rival else [version], progress)
