"""`FetchArtifact` and `PutArtifact`, the one pair of calls by which artifacts move."""

import asyncio
import hmac
import io
import logging
from contextlib import nullcontext
from typing import BinaryIO

from coinfer.core.spec import ClientStatus
from coinfer.core.storage import digest_bytes
from coinfer.core.task_names import frozen_name
from coinfer.core.tasks import Artifact
from coinfer.decisions.calibration_set import model_key
from coinfer.errors import CoinferError, Forbidden, InvalidInput, NotFound, Unavailable
from coinfer.strategies import strategy_of
from coinfer.tasks.answering import Answering
from coinfer.tasks.artifacts import require_access
from coinfer.tasks.snapshot import Snapshot
from coinfer.tasks.task import Task
from coinfer.transport.addresses import join_address, split_address
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.auth import AuthInterceptor
from coinfer.transport.callers import describe_caller, log_refusal
from coinfer.transport.channels import (
    MAX_MESSAGE_BYTES,
    PIECE_BYTES,
    TRANSFER_SILENCE_SECONDS,
    credentials,
    open_channel,
    until_silent,
)
from coinfer.transport.failures import Context
from coinfer.transport.messages import unpack
from coinfer.v1.aggregator_pb2 import (
    FetchArtifactRequest,
    FetchArtifactResponse,
    PutArtifactRequest,
)
from coinfer_aggregator.settings import AggregatorSettings
from coinfer_aggregator.tasks import Tasks

log = logging.getLogger(__name__)

_CHECKS_AT_ONCE = 2


class Artifacts:
    """The calls on one port, whose `auth` says what role a caller has."""

    def __init__(self, tasks: Tasks, settings: AggregatorSettings, auth: AuthInterceptor) -> None:
        self._tasks, self._settings, self._auth = tasks, settings, auth
        self._checks = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._snapshots = asyncio.Lock()

    async def fetch(self, request: FetchArtifactRequest, context: Context) -> None:
        artifact = unpack(Artifact, request.artifact)
        self._require(context, "fetch", artifact)
        try:
            with _open(self._tasks.answering(request.task), artifact) as file:
                while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                    await context.write(FetchArtifactResponse(piece=piece))
        except OSError as error:
            raise Unavailable(
                f"the aggregator cannot read its {artifact.kind} ({error.strerror}); "
                "tell its operator"
            ) from error

    async def put(self, context: Context) -> None:
        first = await _next(context) or PutArtifactRequest()
        artifact = unpack(Artifact, first.artifact)
        self._require(context, "put", artifact)
        task = self._tasks.named(first.task)
        if artifact.kind == "contribution":
            return await self._take_contribution(context, task, first)
        if first.replica:
            # The removal of one snapshot must not sweep away the encoder of one that is coming.
            async with self._snapshots if artifact.kind == "snapshot" else nullcontext():
                await self._catch_up(task, artifact, first.replica)
        else:
            content = bytes(await _content(context, artifact.digest, MAX_MESSAGE_BYTES))
            what = await asyncio.to_thread(_install, task, artifact, content)
            who = describe_caller(context, self._auth.caller(context))
            digest = f", with the SHA-256 {artifact.digest}" if artifact.digest else ""
            log.info("%s %s in the task %r%s", who, what, task.name, digest)
        task.membership.changes.announce()

    def _require(self, context: Context, verb: str, artifact: Artifact) -> None:
        try:
            require_access(self._auth.role(context), verb, artifact.kind)
        except CoinferError as error:
            log_refusal(context, "an artifact", error)
            raise

    async def _catch_up(self, task: Task, artifact: Artifact, replica: str) -> None:
        if not task.rules.wants(artifact):
            return
        # Without a scheme, gRPC would read a host named `unix` as a socket file.
        address, own = join_address(*split_address(replica)), self._settings
        async with open_channel(f"dns:///{address}", own.tls) as channel:
            link = AggregatorLink(address, channel, credentials(own.service_token))
            content = await link.fetch(task.name, artifact) if artifact.digest else b""
            if artifact.kind == "snapshot" and content:
                # It must be there first, and the task may have another by now.
                frozen, store = Snapshot.from_bytes(content).frozen, task.rules.snapshots.encoders
                if frozen.encoder:
                    name = frozen_name(task.name, frozen.name)
                    await link.encoder(name, frozen.encoder.digest, store, gpu=True)
        if await asyncio.to_thread(task.rules.copy, artifact, content):
            what = f"{artifact.kind} of {artifact.name!r} in the task {task.name!r}"
            log.info("%s the %s, as at %r", "copied" if content else "removed", what, address)
            task.snapshots.take_up()

    async def _take_contribution(
        self, context: Context, task: Task, first: PutArtifactRequest
    ) -> None:
        """A member sends one at a time, and no more than its strategy's bytes are read."""
        try:
            client = task.membership[first.client.name]
        except NotFound:
            raise Unavailable("only a member can give a contribution; join again") from None
        if not hmac.compare_digest(client.secret.encode(), first.secret.encode()):
            raise Forbidden("that name belongs to another client; pass another --name")
        pinned = {model.model_id: model for model in task.snapshots.models(client).values()}
        name = first.artifact.name
        model = pinned.get(name) if name else unpack(ClientStatus, first.client).model
        if not model or not model.contribution:
            raise InvalidInput("a contribution must come with its model's description")
        if not name:
            task.membership.check(model)
        if client.is_giving:
            raise Unavailable("this client is giving a contribution already; try again")
        strategy, client.is_giving = strategy_of(model), True
        try:
            size = strategy.contribution_bytes(model)
            if len(content := await _content(context, model.contribution, size)) != size:
                raise InvalidInput(f"this model's contribution must have {size} bytes")
            async with self._checks:
                kept = await asyncio.to_thread(strategy.read_contribution, content, model)
            if name:
                client.kept_contributions[model.contribution] = kept
                task.snapshots.follow(client)
            else:
                client.given = model, kept
        finally:
            client.is_giving = False


def _open(task: Answering, artifact: Artifact) -> BinaryIO:
    encoder, classes = task.definition.encoder, task.definition.classes
    if artifact.kind == "encoder":
        if encoder and artifact.digest == encoder.digest:
            return encoder.file(artifact.name).open("rb")
    elif artifact.kind == "classes":
        if classes and artifact.digest == task.class_digest:
            return io.BytesIO(classes.content)
    elif isinstance(task, Task):
        file = task.rules.file(artifact.kind, artifact.name)
        if file.installed.value and artifact.digest in ("", file.installed.artifact.digest):
            return file.path.open("rb")
    raise NotFound(f"this aggregator does not hold that {artifact.kind}; ask its operator")


def _install(task: Task, artifact: Artifact, content: bytes) -> str:
    """What it did, in words."""
    if artifact.kind == "rule":
        task.rules.install(content)
        return "installed the rule `learned`"
    if artifact.kind == "admissions":
        if not artifact.digest:
            task.rules.admit(artifact.name, None)
            return f"left {artifact.name!r} to its screening"
        if not (declared := task.membership[artifact.name].declared).model:
            raise InvalidInput(f"{artifact.name!r} has no model yet; admit it once it has")
        task.rules.admit(artifact.name, model_key(declared))
        return f"admitted the model {declared.model.model_id} of {artifact.name!r}"
    if artifact.kind != "calibration":
        raise InvalidInput(f"an artifact of the kind {artifact.kind} comes from a replica alone")
    if artifact.digest:
        return f"installed a calibration of {task.rules.install_calibration(content).rule!r}"
    task.rules.remove_calibration(artifact.name)
    task.recorder.forget_unclaimed(at_once=True)
    return f"removed the calibration of {artifact.name!r}"


async def _content(context: Context, digest: str, most: int) -> bytearray:
    content = bytearray()
    while len(content) <= most and (message := await _next(context)) and message.piece:
        content += message.piece
    if len(content) > most or (digest and await asyncio.to_thread(digest_bytes, content) != digest):
        raise InvalidInput("the artifact is too large, or does not match its digest; send it again")
    return content


async def _next(context: Context) -> PutArtifactRequest | None:
    try:
        async with until_silent(TRANSFER_SILENCE_SECONDS):
            message = await context.read()
    except TimeoutError:
        raise Unavailable("the artifact stopped coming; check the link") from None
    return message if isinstance(message, PutArtifactRequest) else None
