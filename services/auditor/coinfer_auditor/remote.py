"""An audit's oracles over gRPC: `Predict` or `Relay` for a client, and `Query` for the network."""

import asyncio
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from pydantic import SecretStr

from coinfer.audit.oracles import CombinedAnswer, Oracle, Progress, query
from coinfer.core.answers import Answer, fault
from coinfer.core.arrays import Floats, Integers, ModelInput, Pixels
from coinfer.core.class_list import ClassList
from coinfer.core.origins import AUDITOR, new_request_id
from coinfer.errors import CoinferError, Unavailable, error_for_status
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.models.manifest import Manifest
from coinfer.strategies import RULES
from coinfer.transport.channels import Metadata, credentials, open_channel
from coinfer.transport.encoders import fetch_offered
from coinfer.transport.status import from_rpc
from coinfer.transport.tensors import pack, unpack_answer, unpack_floats
from coinfer.v1.aggregator_pb2 import (
    ListClassesRequest,
    LocateRequest,
    LocateResponse,
    Part,
    QueryRequest,
    QueryResponse,
    RelayRequest,
    WatchRequest,
    WatchResponse,
)
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.client_pb2_grpc import ClientStub
from coinfer_auditor.settings import AuditorSettings

_PATIENCE_SECONDS = 60.0
_TRIES = 3
_Send = Callable[[PredictRequest], tuple[PredictResponse, float]]


class RemoteNetwork:
    """Its calls block, so it belongs in an audit's own process."""

    def __init__(self, aggregator: str, settings: AuditorSettings) -> None:
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        # A stub does not keep its channel open.
        self._channels = [open_channel(aggregator, settings.tls)]
        self._stub = AggregatorStub(self._channels[0])
        self._tls, self._encoder = settings.tls, ""
        self._peer = f"the aggregator at {aggregator}"
        self._metadata = credentials(settings.service_token)

    def client(self, name: str, manifest: Manifest) -> Oracle:
        place = self._locate(name, manifest.model_id)
        send = self._relay(name) if place.dials_out else self._direct(name, place)

        def ask(pixels: ModelInput) -> tuple[Answer, float]:
            request = PredictRequest(pixels=pack(pixels), model_id=manifest.model_id)
            try:
                response, seconds = send(request)
            except CoinferError as error:
                raise Unavailable(f"{name!r} stopped answering in mid-audit: {error}") from error
            if response.model_id != manifest.model_id:
                raise _changed(name)
            answer = unpack_answer(response)
            if wrong := fault(answer, len(pixels), len(manifest.labels)):
                raise Unavailable(f"{name!r} gave an invalid answer ({wrong}); see its log")
            return answer, seconds

        return ask

    def _direct(self, name: str, place: LocateResponse) -> _Send:
        self._channels.append(open_channel(place.address, self._tls, name))
        predict = ClientStub(self._channels[-1]).Predict
        metadata = credentials(SecretStr(place.predict_token))

        def send(request: PredictRequest) -> tuple[PredictResponse, float]:
            images = request.pixels.shape[0]
            request.origins.add(user=AUDITOR, images=images, request_ids=[new_request_id()])
            started = time.perf_counter()
            return self._call(predict, request, metadata, "it"), time.perf_counter() - started

        return send

    def _relay(self, name: str) -> _Send:
        def send(request: PredictRequest) -> tuple[PredictResponse, float]:
            relayed = RelayRequest(name=name, predict=request)
            response = self._call(self._stub.Relay, relayed, self._metadata, self._peer)
            # As the aggregator timed it: the auditor's own link would only blur a timing attack.
            return response.answer, response.seconds

        return send

    def describe(self) -> tuple[bool, ClassList | None]:
        """Whether the default rule is calibrated, and the operator's class list."""

        async def first_message(request: WatchRequest, **options: Any) -> Any:
            stream = self._stub.Watch(request, **options)
            try:
                return await stream.read()
            finally:
                stream.cancel()

        message = self._call(first_message, WatchRequest(), self._metadata, self._peer)
        if not isinstance(message, WatchResponse):
            raise Unavailable(f"{self._peer} is stopping; audit again")
        network, listed = message.network, None
        if network.has_class_list:
            ask = self._stub.ListClasses
            classes = self._call(ask, ListClassesRequest(), self._metadata, self._peer).classes
            listed = ClassList([entry.name, *entry.aliases] for entry in classes)
        default = (rule for rule in network.rules if rule.name == network.default_rule)
        return any(rule.calibration.state for rule in default), listed

    def encoder(self, digest: str, store: Path) -> EncoderFolder:
        fetch = fetch_offered(self._channels[0], self._metadata, store, digest)
        folder = self._loop.run_until_complete(fetch)
        self._encoder = folder.digest
        return folder

    def combined(
        self, models: Mapping[str, str], pixels: Pixels, features: Floats | None, progress: Progress
    ) -> CombinedAnswer:
        labels, rules, fitted = set(), set(), ""

        def ask(rows: Integers) -> tuple[Answer, float]:
            nonlocal fitted
            batch = QueryRequest(
                pixels=pack(pixels[rows]) if pixels.size else None,
                features=None if features is None else pack(features[rows]),
                encoder=self._encoder,
                parts=[Part(stop=len(rows))],
            )
            batch.origins.add(user=AUDITOR, images=len(rows), request_ids=[new_request_id()])
            response = self._query(batch, models, unfitted=bool(fitted))
            # A rule that was fitted on the held-out images knows them as members are known.
            if not fitted and _is_fitted(rule := response.results[0].rule):
                fitted, response = rule, self._query(batch, models, unfitted=True)
            result = response.results[0]
            if result.HasField("failure"):
                raise error_for_status(result.failure.status, result.failure.message)
            if _is_fitted(result.rule):
                raise Unavailable(f"{self._peer} cannot leave a fitted rule out; upgrade it")
            rules.add(result.rule)
            labels.add(tuple(response.labels))
            if len(labels) > 1:
                raise Unavailable("the network's classes changed in mid-audit; audit again")
            familiarity = unpack_floats(result.familiarity)
            return Answer(unpack_floats(result.probabilities), familiarity), 0.0

        answer, _ = query(ask, np.arange(len(pixels)), progress)
        for name, model_id in models.items():
            self._locate(name, model_id)
        note = (
            f"The rule `{fitted}`, which may be fitted on the held-out images. "
            f"The combined answer was judged under `{'`, `'.join(sorted(rules))}`."
        )
        return CombinedAnswer(answer, labels.pop(), [note] if fitted else [])

    def _query(
        self, request: QueryRequest, models: Mapping[str, str], unfitted: bool
    ) -> QueryResponse:
        request.parts[0].unfitted = unfitted
        for _ in range(_TRIES):
            response: QueryResponse = self._call(
                self._stub.Query, request, self._metadata, self._peer
            )
            # An answer without the owner's vote cannot leak its images, and would clear it wrongly.
            if not (silent := sorted(set(models) - set(response.answered))):
                return response
        raise Unavailable(
            f"{silent[0]!r} took no part in the combined answer; check that it runs and answers "
            "within the aggregator's --deadline and --enough, and audit again"
        )

    def _locate(self, name: str, model_id: str) -> LocateResponse:
        try:
            place: LocateResponse = self._call(
                self._stub.Locate, LocateRequest(name=name), self._metadata, self._peer
            )
        except CoinferError as error:
            raise Unavailable(f"{name!r} was lost in mid-audit: {error}") from error
        if place.client.model.model_id != model_id:
            raise _changed(name)
        return place

    def _call(self, method: Any, request: object, metadata: Metadata, peer: str) -> Any:
        try:
            call = method(request, timeout=_PATIENCE_SECONDS, metadata=metadata)
            return self._loop.run_until_complete(call)
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, peer) from error


def _is_fitted(rule: str) -> bool:
    return rule in RULES and RULES[rule].fitted


def _changed(name: str) -> Unavailable:
    return Unavailable(f"{name!r} changed its model in mid-audit; audit again")
