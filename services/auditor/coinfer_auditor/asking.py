"""The auditor's only view of a model: `Predict` on a client, and `Query` on the aggregator."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import grpc
import numpy as np
from pydantic import SecretStr

from coinfer.core.answers import Answer, concatenate, fault
from coinfer.core.arrays import Floats, Integers, Pixels
from coinfer.errors import Unavailable, error_for_status
from coinfer.models.manifest import Manifest
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.status import from_rpc
from coinfer.transport.tensors import pack, unpack_answer, unpack_floats
from coinfer.v1.aggregator_pb2 import (
    LocateRequest,
    LocateResponse,
    Part,
    QueryRequest,
    QueryResponse,
)
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.client_pb2_grpc import ClientStub
from coinfer_auditor.settings import AuditorSettings

Progress = Callable[[float], None]

# Small, so that users' queries get their turn between the auditor's.
_BATCH = 32
_PATIENCE_SECONDS = 60.0
_TRIES = 3


def _batches(count: int, size: int, progress: Progress) -> Iterator[Integers]:
    """Rows in a random order, so that a drift in the client's speed is no sign of membership."""
    order = np.random.default_rng(0).permutation(count)
    for start in range(0, count, size):
        yield order[start : start + size]
        progress(min(1, (start + size) / count))


@dataclass(frozen=True)
class Heard:
    answer: Answer
    labels: tuple[str, ...]
    seconds: Floats | None = None
    avoided_learned: bool = False


def _in_order(answers: list[Answer], rows: list[Integers]) -> Answer:
    back, answer = np.argsort(np.concatenate(rows)), concatenate(answers)
    fields = answer.evidence, answer.exits
    evidence, exits = (None if field is None else field[back] for field in fields)
    return Answer(answer.probabilities[back], answer.confidence[back], evidence, exits)  # type: ignore[arg-type]


class Asker:
    def __init__(self, aggregator: str, settings: AuditorSettings) -> None:
        self._stub = AggregatorStub(open_channel(aggregator, settings.tls))
        self._tls = settings.tls
        self._peer = f"the aggregator at {aggregator}"
        self._metadata = credentials(settings.service_token)

    async def client(
        self, name: str, manifest: Manifest, pixels: Pixels, progress: Progress, timed: bool = False
    ) -> Heard:
        """One client's answers for `pixels: [images, size, size, 3]`. `timed` asks one by one."""
        place = await self._locate(name, manifest.model_id)
        metadata = credentials(SecretStr(place.predict_token))
        answers, asked, seconds = [], [], np.empty(len(pixels))
        async with open_channel(place.address, self._tls, name) as channel:
            predict = ClientStub(channel).Predict
            for rows in _batches(len(pixels), 1 if timed else _BATCH, progress):
                request = PredictRequest(pixels=pack(pixels[rows]), model_id=manifest.model_id)
                started = time.perf_counter()
                try:
                    response = await predict(request, timeout=_PATIENCE_SECONDS, metadata=metadata)
                except grpc.aio.AioRpcError as error:
                    cause = from_rpc(error, "it")
                    raise Unavailable(
                        f"{name!r} stopped answering in mid-audit: {cause}"
                    ) from error
                seconds[rows] = time.perf_counter() - started
                answers.append(unpack_answer(response))
                asked.append(rows)
                if response.model_id != manifest.model_id:
                    raise _changed(name)
                if wrong := fault(answers[-1], len(rows), len(manifest.labels)):
                    raise Unavailable(f"{name!r} gave an invalid answer ({wrong}); see its log")
        return Heard(_in_order(answers, asked), manifest.labels, seconds if timed else None)

    async def network(self, models: Mapping[str, str], pixels: Pixels, progress: Progress) -> Heard:
        """The combined answers, to each of which every client in `models` must have contributed."""
        answers, asked, labels, rule = [], [], set(), ""
        for rows in _batches(len(pixels), _BATCH, progress):
            response = await self._query(pixels[rows], models, rule)
            if response.results[0].rule == "learned":
                # It may be fitted on the held-out images, and then knows them as members are known.
                rule = "blend"
                response = await self._query(pixels[rows], models, rule)
            result = response.results[0]
            if result.HasField("failure"):
                raise error_for_status(result.failure.status, result.failure.message)
            familiarity = unpack_floats(result.familiarity)
            answers.append(Answer(unpack_floats(result.probabilities), familiarity))
            asked.append(rows)
            labels.add(tuple(response.labels))
        if len(labels) > 1:
            raise Unavailable("the network's classes changed in mid-audit; audit again")
        for name, model_id in models.items():
            await self._locate(name, model_id)
        return Heard(_in_order(answers, asked), labels.pop(), avoided_learned=bool(rule))

    async def _query(self, pixels: Pixels, models: Mapping[str, str], rule: str) -> QueryResponse:
        request = QueryRequest(pixels=pack(pixels), parts=[Part(stop=len(pixels), rule=rule)])
        for _ in range(_TRIES):
            try:
                response = await self._stub.Query(
                    request, timeout=_PATIENCE_SECONDS, metadata=self._metadata
                )
            except grpc.aio.AioRpcError as error:
                raise from_rpc(error, self._peer) from error
            # An answer without the owner's vote cannot leak its images, and would clear it wrongly.
            if not (silent := sorted(set(models) - set(response.answered))):
                return response
        raise Unavailable(
            f"{silent[0]!r} took no part in the combined answer; check that it runs and answers "
            "within the aggregator's --deadline and --enough, and audit again"
        )

    async def _locate(self, name: str, model_id: str) -> LocateResponse:
        request = LocateRequest(name=name)
        try:
            place = await self._stub.Locate(
                request, timeout=_PATIENCE_SECONDS, metadata=self._metadata
            )
        except grpc.aio.AioRpcError as error:
            cause = from_rpc(error, self._peer)
            raise Unavailable(f"{name!r} was lost in mid-audit: {cause}") from error
        if place.client.model.model_id != model_id:
            raise _changed(name)
        return place


def _changed(name: str) -> Unavailable:
    return Unavailable(f"{name!r} changed its model in mid-audit; audit again")
