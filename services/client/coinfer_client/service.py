"""A client from start to stop."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from pydantic import SecretStr

from coinfer.accounts.query_log import QueryLog
from coinfer.core.declarations import check_text
from coinfer.core.lifecycle import alongside
from coinfer.core.spec import ClientStatus
from coinfer.core.task_names import DEFAULT_TASK, task_name
from coinfer.datasets.catalog import locate, open_source
from coinfer.datasets.holdout import Selection
from coinfer.datasets.options import split_spec
from coinfer.errors import InvalidInput
from coinfer.learning.settings import Training, readers
from coinfer.learning.training import check_inputs
from coinfer.models.manifest import read_manifest
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence
from coinfer.transport.addresses import is_loopback, split_address
from coinfer.transport.metrics import Metrics, Samples
from coinfer.transport.server import Server
from coinfer.transport.tls.identity import read_bundle, require_role
from coinfer.v1.client_pb2_grpc import add_ClientServicer_to_server
from coinfer_client.audits import SiteAuditor
from coinfer_client.budget import Budget
from coinfer_client.encoders import EncoderFollower
from coinfer_client.joining import Joiner
from coinfer_client.keeper import Keeper
from coinfer_client.reloader import ModelReloader, check_guarantee
from coinfer_client.servicer import Predictor
from coinfer_client.settings import ClientSettings
from coinfer_client.sharing import Sharer
from coinfer_client.state import ClientState

log = logging.getLogger(__name__)

_GRACE_SECONDS = 8.0


async def serve(
    settings: ClientSettings,
    training: Training,
    selection: Selection,
    defence: Defence,
    stop: asyncio.Event,
) -> None:
    settings.refuse_unguarded(join_token=settings.join_token)
    default_name = _default_name(settings, training)
    name = _certified_name(settings) or settings.name or selection.name or default_name
    _check_training(settings, training, selection)
    if not settings.model:
        defence.refuse_for(training.recipe)
    check_text("name", name)
    task = task_name(settings.task) if settings.task else ""
    status = ClientStatus(
        name,
        recipe=training.recipe,
        allows_audits=settings.allow_audits,
        defence=defence.flags(),
        share_with=settings.share_with,
    )
    state = ClientState(status, trains=not settings.model, task=task)
    reloader = ModelReloader(settings, training, selection)
    own_data = not (settings.model or selection.name)
    history = reloader.history if own_data else None
    encoders = EncoderFollower(settings, training, reloader.retrain, history)

    def check_kept(model: Model) -> None:
        check_guarantee(model.folder, model.manifest, training)
        defence.refuse_for(model.manifest.head)

    keeper, sharer = Keeper(state, settings, check_kept), Sharer(state, settings, selection)
    async with alongside(stop, keeper.run()):
        await _run(settings, defence, state, reloader, encoders, sharer, stop)


def _check_training(settings: ClientSettings, training: Training, selection: Selection) -> None:
    if settings.model and training.private:
        check_guarantee(settings.model, read_manifest(settings.model), training)
    elif settings.epsilon_budget and not training.private:
        raise InvalidInput("a model with no noise passes any --epsilon-budget; give --epsilon too")
    if not settings.model:
        options = split_spec(settings.data or "")[1]
        # Unless its data says otherwise, a client learns the kind from its task.
        check_inputs(
            training, selection, options.kind if "kind" in options.given() else training.kinds[0]
        )
        if not selection.name:
            _require_choice_of_epsilon(settings, training)
        for warning in training.warnings():
            log.warning("%s", warning)
        if selection.clients == 1 and (advice := training.advice(settings.data or "")):
            log.info("%s", advice)
    elif flags := [flag for name, flag in training.given().items() if name != "epsilon"]:
        log.warning("--model trains nothing, and so ignores %s", ", ".join(flags))


def _require_choice_of_epsilon(settings: ClientSettings, training: Training) -> None:
    hosts = [settings.host, *(split_address(each)[0] for each in settings.aggregator.split(","))]
    if training.epsilon is None and not all(map(is_loopback, hosts)):
        raise InvalidInput(
            "this client would answer other machines, and a model's answers can tell which images "
            f"it was trained on; choose --epsilon 8 or less, with a --recipe among "
            f"{readers('epsilon')}, to hide that with noise at some cost in accuracy, or "
            "--epsilon inf if you trust the network's operator and users"
        )


def _certified_name(settings: ClientSettings) -> str | None:
    """A service's certificate names no client, as it serves all of a simulated network."""
    require_role(settings.tls, "client")
    if not settings.tls or (holder := read_bundle(settings.tls).identity).is_service:
        return None
    if settings.name not in (None, holder.name):
        raise InvalidInput(
            f"the certificate in --tls names the client {holder.name!r}; drop --name"
        )
    return holder.name


def _default_name(settings: ClientSettings, training: Training) -> str:
    """Also refuses a missing folder, before anything listens or joins."""
    if settings.model:
        read_manifest(settings.model)
        origin = settings.model.resolve()
    elif settings.data is not None and training.needs_offered_encoder:
        # How its labels are read depends on the task.
        origin = locate(settings.data)
    elif settings.data is not None:
        origin = Path(split_spec(open_source(settings.data, settings.state).spec)[0])
    else:
        raise InvalidInput("a client needs images or a model; pass --data or --model")
    return f"{socket.gethostname()[:40]}-{origin.name[:50]}"


async def _run(
    settings: ClientSettings,
    defence: Defence,
    state: ClientState,
    reloader: ModelReloader,
    encoders: EncoderFollower,
    sharer: Sharer,
    stop: asyncio.Event,
) -> None:
    # Every client knows the join token, so it cannot guard this one's port, which is then closed.
    guard = SecretStr(secrets.token_urlsafe(32)) if settings.join_token else None
    metrics = Metrics("client")
    budget = Budget(settings.max_queries, settings.query_period) if settings.max_queries else None
    server = Server("coinfer.v1.Client", settings, metrics, {"*": ("client's token", guard)})
    query_log = QueryLog(settings, state.name)
    predictor = Predictor(state, metrics, defence, budget, query_log)
    add_ClientServicer_to_server(predictor, server.grpc)
    auditor = SiteAuditor(state, settings, defence)
    orders = auditor.answer if settings.allow_audits else None
    joiner = Joiner(state, predictor, settings, encoders, orders, sharer, reloader.take_kind)
    _add_gauges(metrics, state, joiner)
    await server.start()

    async def serve_model(model: Model) -> None:
        defence.refuse_for(model.manifest.head)
        if settings.allow_audits and model.manifest.privacy:
            log.warning("--allow-audits lets reports leave, and --epsilon does not cover those")
        state.serve(model)
        await server.set_ready(True)

    async def keep_model() -> None:
        await encoders.settled()
        await reloader.run(state.report_progress, serve_model)

    async with alongside(stop, joiner.run(), auditor.run()):
        try:
            async with alongside(stop, keep_model()):
                await stop.wait()
        finally:
            await joiner.leave(_GRACE_SECONDS)
            await server.stop(_GRACE_SECONDS)
            query_log.flush()


def _add_gauges(metrics: Metrics, state: ClientState, joiner: Joiner) -> None:
    def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
        def samples() -> Samples:
            yield (state.task or DEFAULT_TASK, state.name), read()

        metrics.gauges(name, meaning, ["task", "client"], samples)

    gauge("ready", "1 once it serves a model.", lambda: state.current is not None)
    gauge("training_ratio", "Share of its training that is done.", lambda: state.progress)
    gauge("aggregators", "Aggregators that it has joined.", lambda: joiner.memberships)
