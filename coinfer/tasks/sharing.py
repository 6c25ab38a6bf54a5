"""Making one head of a snapshot's ridge sites, as far as every one of them allows it."""

import asyncio
from typing import NamedTuple, cast

from pydantic import BaseModel

from coinfer.core.arrays import Floats
from coinfer.core.labels import listed
from coinfer.core.matrices import Matrix
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.cases import bands_of, case_limits
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.oddness import unknown_limits
from coinfer.decisions.orders import AnyHead, Audience, PartOrder, Standalone, is_shared
from coinfer.errors import CoinferError, Forbidden, InvalidInput, Unavailable
from coinfer.evaluation.validation_kinds import validating
from coinfer.federation.members import ClientProxy, ReadyClients
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.tasks.frozen import FrozenTask

_PART_SECONDS = 60.0


class Shared(NamedTuple):
    snapshot: FrozenTask
    ready: ReadyClients
    """All its members."""
    head: AnyHead


async def order(client: ClientProxy, kind: str, content: BaseModel, seconds: float) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            return await client.link.order(kind, content.model_dump_json().encode())
    except TimeoutError:
        raise Unavailable(f"it did not answer within {seconds:g} s") from None


def _agreeing(snapshot: FrozenTask, audience: Audience, head: type[AnyHead]) -> ReadyClients:
    name, ready = snapshot.snapshot.frozen.name, snapshot.membership.ready()
    members = snapshot.members.values()
    if others := [m.name for m in members if m.model and m.model.strategy != head.strategy]:
        raise InvalidInput(
            f"only a snapshot of `ridge` sites has a pooled head, and in {name!r} the recipe is "
            f"another at {', '.join(others)}"
        )
    if away := [member.name for member in members if member.name not in ready.cohort.identity]:
        raise Unavailable(
            f"every site of {name!r} must take part, and it lacks {', '.join(away)}; wait for "
            "them, or create a snapshot without them"
        )
    if closed := [s.name for s in ready.statuses if not is_shared(s.share_with, audience)]:
        raise Forbidden(
            f"every site of {name!r} must agree, and these have not: {', '.join(closed)}; each "
            f"can restart its client with --share-with {audience}"
        )
    if unlabelled := snapshot.definition.unlabelled(ready.cohort.label_space):
        raise InvalidInput(
            f"no site of {name!r} labels {listed(unlabelled)}, so it can clear no image; add such "
            "a site or shorten the task's `classes`, and create another snapshot"
        )
    if (rule := snapshot.rules.rules[snapshot.policy.rule].choose(ready.cohort).name) != head.rule:
        raise InvalidInput(
            f"{name!r} answers by the rule `{rule}`, and a pooled head by `{head.rule}`"
        )
    return ready


async def share(snapshot: FrozenTask, audience: Audience) -> Shared:
    head = validating(snapshot.definition.kind).head
    ready = _agreeing(snapshot, audience, head)
    grams = cast(list[GramMatrix], ready.contributions)

    async def part(row: int) -> Floats:
        client, model = ready.clients[row], ready.models[row]
        wanted = PartOrder(model_id=model.model_id, audience=audience)
        try:
            sums = Matrix.model_validate_json(await order(client, "part", wanted, _PART_SECONDS))
            if sums.array.shape != (grams[row].width, len(model.labels)):
                raise ValueError("shape")
        except (CoinferError, ValueError) as error:
            why = error if isinstance(error, CoinferError) else "it sent something else"
            raise Unavailable(f"{client.status.name!r} gave no part of the head: {why}") from error
        return sums.array

    sums, plan = await asyncio.gather(*map(part, range(len(grams)))), await ready.plan()

    def pool() -> AnyHead:
        subspace = snapshot.snapshot.frozen.subspace
        subspace = subspace or head.subspace_of(ready.cohort, grams, sums, ready.models)
        return head.of(ready.cohort, plan, sums, subspace)

    return Shared(snapshot, ready, await asyncio.to_thread(pool))


def standalone(shared: Shared) -> Standalone:
    """With the calibration that the snapshot has now, and nothing of that one's images."""
    snapshot, normal = shared.snapshot, shared.snapshot.definition.normal
    name, rule = snapshot.snapshot.frozen.name, snapshot.policy.rule
    match = snapshot.combiner.match(rule, shared.ready.cohort)
    if match.status.state == "none":
        return Standalone(head=shared.head, normal=normal, calibration=None)
    fix = "validate it" if not snapshot.snapshot.is_sealed else "create another, and validate that"
    if match.status.state != "current" or not match.decider:
        raise Unavailable(f"the calibration of {name!r} is stale: {match.status.reason}; {fix}")
    calibration = match.decider.calibration
    if not snapshot.snapshot.frozen.subspace:
        if match.decider.tests_absence or not (limits := _unknown_limits(shared, calibration)):
            raise InvalidInput(
                f"the calibration of {name!r} cannot leave the aggregator, as it keeps no features "
                f"or its images have classes whose holders had left; {fix}"
            )
        calibration = calibration.model_copy(update=limits | {"labelled": None})
    return Standalone(head=shared.head, normal=normal, calibration=calibration)


def _unknown_limits(shared: Shared, calibration: Calibration) -> dict[str, object]:
    """A calibration on images tells `unknown` by the Gram matrix, and these limits do without."""
    snapshot, encoder = shared.snapshot, shared.ready.encoder
    for refits in snapshot.rules.refits_for(snapshot.policy.rule):
        if refits.kept.can_ask(shared.ready.models[0], encoder):
            truths = refits.truths(snapshot.definition.classes)
            is_usual = KINDS[calibration.kind].is_usual(shared.ready.cohort, truths)
            if not is_usual.any():
                continue
            familiarity = shared.head.subspace.familiarity(refits.kept.inputs["features"])
            cases = {
                band: own.model_copy(
                    update=case_limits(familiarity, None, refits.groups, rows, is_usual)
                )
                for band, rows in bands_of(refits.labelled.cases, is_usual)
                if (own := calibration.cases.get(band))
            }
            limits = unknown_limits(familiarity[is_usual], None, refits.groups[is_usual])
            return limits | {"cases": cases}
    return {}
