"""A snapshot at work: its own members and rules, on the links of its task's clients."""

import logging
from dataclasses import replace

from coinfer.core.arrays import Tensors
from coinfer.core.changes import Changes
from coinfer.core.decisions import Missing
from coinfer.core.spec import ClientStatus
from coinfer.core.task_names import frozen_name
from coinfer.core.tasks import TaskStatus
from coinfer.decisions.calibration import Calibrations
from coinfer.decisions.missing import RollCall
from coinfer.decisions.observations import held_positions
from coinfer.decisions.refits import Refits
from coinfer.federation.fanout import Observer
from coinfer.federation.members import ClientProxy
from coinfer.models.encoder_folder import read_encoder
from coinfer.strategies import Cohort, rule_table
from coinfer.strategies.planning import CohortPlan
from coinfer.strategies.rule import Unfitted
from coinfer.strategies.voting import learned
from coinfer.tasks.answering import Answering
from coinfer.tasks.definitions import Definition
from coinfer.tasks.rule_store import RuleStore
from coinfer.tasks.rulebook import Rulebook
from coinfer.tasks.snapshot import Frozen, Snapshot

log = logging.getLogger(__name__)
_QUIET = logging.getLogger(f"{__name__}.members")
"""The task's own log tells of joins, leaves and warnings."""
_QUIET.setLevel(logging.ERROR)


class FrozenRules(Rulebook):
    def __init__(self, frozen: Frozen) -> None:
        fitted = learned.from_bytes(frozen.fitted) if frozen.fitted else Unfitted(learned.Learned)
        self.rules, self.refits, self._frozen = rule_table(fitted), {}, frozen

    def take_up(self, frozen: Frozen, store: RuleStore) -> bool:
        """Follow a validation, and the sets that `store` keeps. Says whether either has changed."""
        refits = {}
        for each in frozen.every_calibration:
            if each.labelled and (kept := store.kept_set(key := each.labelled.id)):
                before = self.refits.get(key)
                # A member may have joined after the calibration, and brought a class of its own.
                expected = [name for member in frozen.members for name in frozen.classes_of(member)]
                refits[key] = (
                    before if before and before.kept is kept else Refits(each, kept, expected)
                )
        if has_changed := frozen is not self._frozen or refits != self.refits:
            self._frozen, self.refits = frozen, refits
            self.version += 1
        return has_changed

    def calibrations(self, rule: str) -> Calibrations | None:
        return self._frozen.calibrations_by_rule.get(rule)

    def missing(self, cohort: Cohort, local: bool = False) -> Missing:
        """Of the snapshot's members, and of those that its calibration had."""
        return cohort.derived(self._missing_of_local if local else self._missing)

    def _missing_of_local(self, cohort: Cohort) -> Missing:
        return self._missing(cohort, local=True)

    def _missing(self, cohort: Cohort, local: bool = False) -> Missing:
        frozen, clients, classes = self._frozen, [], dict[str, None]()
        for member in frozen.members:
            model = member.model
            assert model
            is_asked = not local or model.takes_features(frozen.encoder)
            if is_asked and member.name not in cohort.identity:
                clients.append(member.name)
                classes |= dict.fromkeys(frozen.classes_of(member))
        if cohort and classes:
            pairs = zip(classes, held_positions(cohort, classes), strict=True)
            classes = {name: None for name, position in pairs if position < 0}
        earlier = RollCall(frozen.every_calibration, local, frozen.class_list)(cohort)
        return Missing.union([Missing(tuple(clients), tuple(classes)), earlier])


class FrozenTask(Answering):
    rules: FrozenRules

    def __init__(
        self,
        task: Answering,
        snapshot: Snapshot,
        store: RuleStore,
        observer: Observer,
        changes: Changes | None,
    ) -> None:
        frozen = snapshot.frozen
        encoders = store.snapshots.encoders
        encoder = read_encoder(encoders / frozen.encoder.digest) if frozen.encoder else None
        super().__init__(
            frozen_name(task.name, frozen.name),
            Definition(frozen.kind, encoder, frozen.class_list, frozen.normal),
            FrozenRules(frozen),
            task.policy.model_copy(update={"rule": frozen.rule}),
            observer,
            task.membership.clock,
            changes,
            _QUIET,
        )
        self.membership.pools.in_use = task.membership.pools.in_use
        self.fanout.advice = f"`coinfer snapshot show {frozen.name}` says who is missing"
        self.snapshot, self._time = snapshot, 0
        self.members = {member.name: member for member in frozen.members}
        self._stand_ins: dict[ClientProxy, ClientProxy] = {}
        """For each of the task's clients that serves this snapshot, its member here."""

    def take_up(self, snapshot: Snapshot, store: RuleStore) -> None:
        """The same snapshot as it is stored now, which may have been validated or sealed."""
        if self.rules.take_up(snapshot.frozen, store) or snapshot is not self.snapshot:
            self.snapshot = snapshot
            self.membership.changes.announce()
        self._time = store.snapshots.file(snapshot.frozen.name).installed.artifact.time

    def follow(self, client: ClientProxy) -> None:
        """Have one of the task's clients heard here for as long as it serves its frozen model."""
        member, membership = self.members.get(client.declared.name), self.membership
        if not member or not (model := member.model):
            return
        contribution = client.kept_contributions.get(model.contribution)
        is_whole = model.model_id in client.kept and bool(contribution or not model.contribution)
        if client.gone.is_set() or not is_whole:
            if own := self._stand_ins.pop(client, None):
                log.info("%r no longer serves the snapshot %r", member.name, self.name)
                membership.remove(own, "")
            return
        # A defence and sharing stay the site's to choose.
        status = replace(
            member,
            state="leaving" if client.declared.state == "leaving" else "ready",
            defence=client.declared.defence,
            share_with=client.declared.share_with,
        )
        if not (own := self._stand_ins.get(client)):
            for earlier in [each for each in self._stand_ins if each.gone.is_set()]:
                self.follow(earlier)
            log.info("%r serves the snapshot %r", member.name, self.name)
            bare = ClientStatus(member.name, recipe=member.recipe)
            own = membership.admit(bare, client.link, "", client.address)
            own.given, self._stand_ins[client] = (model, contribution), own
            membership.update(own, status)
        elif status != own.declared:
            membership.update(own, replace(status, model=None))
        membership.heard(own, client.capped_until and client.capped_until - membership.clock())

    def is_asking(self, client: ClientProxy) -> bool:
        return client in self._stand_ins and bool(self._stand_ins[client].calls)

    def status(self) -> TaskStatus:
        return replace(super().status(), snapshot=replace(self.snapshot.status, time=self._time))

    def _transform(self, plan: CohortPlan, query: Tensors) -> Tensors:
        forms = plan.transform(query)
        if subspace := self.snapshot.frozen.subspace:
            return forms | {"familiarity": subspace.familiarity(query["features"])}
        return forms
