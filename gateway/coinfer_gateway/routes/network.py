"""The caller's account, the tasks, and each task's clients, classes and rules."""

import math
from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Request

from coinfer.accounts.users import LEAST_ROLE
from coinfer.core.labels import LabelSpace
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.core.task_names import LIVE
from coinfer.sdk.results import Account, Client, Task
from coinfer_gateway import schemas
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import SnapshotName, TaskName, answering, gateway_of

router = APIRouter(tags=["network"])


@router.get("/v1/account", tags=["account"])
async def account(request: Request) -> Account:
    """Who the gateway takes the caller for, and what it allows them."""
    context = context_of(request)
    user = context.user
    assert user
    return Account(
        name=user.name,
        role=user.role,
        allowed=[permission for permission in LEAST_ROLE if not context.refusal(permission)],
        quota=user.quota,
        quota_left=gateway_of(request).quotas.left(user),
        tasks=None if user.tasks is None else list(user.tasks),
    )


@router.get("/v1/tasks")
async def tasks(request: Request) -> schemas.Tasks:
    """The questions that the network answers, as far as the caller may ask them."""
    gateway = gateway_of(request)
    held = sorted(gateway.tasks(context_of(request)).items())
    statuses, promoted = (replicas.status for _, replicas in held), gateway.aggregators.promoted
    return schemas.Tasks(
        tasks=[
            Task(t.name, t.kind, t.normal or None, len(t.models), promoted(t.name))
            for t in statuses
        ]
    )


@router.get("/v1/clients")
async def clients(
    request: Request,
    task: TaskName = "",
    snapshot: Annotated[str, Query(description="Only the sites that serve this snapshot.")] = "",
) -> schemas.Clients:
    """Every member, with its state and its classes."""
    status = answering(request, task, snapshot or LIVE).status
    shown = [describe(client, status.label_space, status.encoder) for client in status.clients]
    return schemas.Clients(
        task=status.task, clients=shown, quorum=status.quorum, **status.missing.to_json()
    )


@router.get("/v1/classes")
async def classes(
    request: Request, task: TaskName = "", snapshot: SnapshotName = ""
) -> schemas.Classes:
    """The classes that ready clients hold, or those of the operator's list."""
    replicas = answering(request, task, snapshot)
    status, holders, images = replicas.status, Counter[str](), Counter[str]()
    for model in status.models.values():
        for name, count in zip(status.label_space.spelt(model.labels), model.counts, strict=True):
            holders[name] += count > 0
            images[name] += count
    listed = await replicas.ask_any(lambda replica: replica.link.class_list(replica.status))
    held = [name for name in status.label_space.labels if images[name]]
    shown = [
        schemas.NetworkClass(
            name=name, clients=holders[name], images=images[name], aliases=[*others]
        )
        for name, others in (listed.aliases if listed else dict.fromkeys(held, ())).items()
    ]
    return schemas.Classes(classes=shown, fixed=bool(listed))


@router.get("/v1/rules")
async def rules(
    request: Request, task: TaskName = "", snapshot: SnapshotName = ""
) -> schemas.Rules:
    """The rules, and which can be used now."""
    status = answering(request, task, snapshot).status
    shown = [
        schemas.Rule(name=rule.name, available=rule.available, reason=rule.reason, fit=rule.fit)
        for rule in status.rules
    ]
    return schemas.Rules(rules=shown, default=status.default_rule, revision=status.revision)


def describe(client: ClientStatus, space: LabelSpace, encoder: EncoderSpec | None) -> Client:
    model = client.model or ModelSpec((), (), input_size=0, strategy="")
    form = "features" if model.takes_features(encoder) else "pixels"
    accuracy, privacy = model.held_out_accuracy, model.privacy
    spent = privacy.spent if privacy else None
    return Client(
        name=client.name,
        state=client.state,
        reason=client.reason,
        progress=round(client.progress, 3),
        recipe=client.recipe,
        labels=space.spelt(model.labels),
        counts=list(model.counts),
        network=model.network,
        input=form if client.model else None,
        input_size=model.input_size,
        model_id=model.model_id,
        score=model.score if client.model else None,
        scale=vars(model.scale) if client.model else None,
        strategy=model.strategy,
        noise=model.noise,
        width=model.width,
        images=model.images or sum(model.counts),
        defence=client.defence,
        merging=model.merging,
        share_with=client.share_with or "nobody",
        held_out_accuracy=None if accuracy is None else round(accuracy, 4),
        epsilon=privacy.epsilon if privacy else "inf" if model.contribution else None,
        delta=privacy.delta if privacy else None,
        epsilon_unit=privacy.unit if privacy else None,
        epsilon_spent="inf" if spent == math.inf else spent,
        warnings=list(model.warnings),
    )
