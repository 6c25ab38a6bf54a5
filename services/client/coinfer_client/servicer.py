"""`Predict`, the one question that a client answers, whichever way it comes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor

from coinfer.accounts.query_log import QueryLog
from coinfer.core.answers import Answer
from coinfer.core.arrays import ModelInput
from coinfer.core.origins import AUDITOR
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence, defend
from coinfer.transport.metrics import Metrics
from coinfer.transport.origins import unpack_origins
from coinfer.transport.status import Context, current_call, unary
from coinfer.transport.tensors import pack_answer, unpack_input
from coinfer.transport.tls.identity import Identity
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.client_pb2_grpc import ClientServicer
from coinfer_client.budget import Budget
from coinfer_client.state import ClientState

_INLINE_SECONDS = 0.005
"""Work below this stays on the event loop, as handing it to a thread would add much to its cost."""


class Predictor(ClientServicer):
    def __init__(
        self,
        state: ClientState,
        metrics: Metrics,
        defence: Defence,
        budget: Budget | None,
        query_log: QueryLog,
        caller: Callable[[Context], Identity | None],
    ) -> None:
        self.metrics = metrics
        self._state = state
        self._defence = defence
        self._budget = budget
        self._query_log = query_log
        self._caller = caller
        self._worker = ThreadPoolExecutor(1, "predict")
        self._timed = "", _INLINE_SECONDS
        """The model that answered last, and its seconds for an image."""

    @property
    def capped_for(self) -> float:
        """The seconds until its query cap lets it answer again."""
        return self._budget.spent_for if self._budget else 0.0

    async def answer(
        self, request: PredictRequest, images_after: int = 0, by_auditor: bool = False
    ) -> PredictResponse:
        images = next(iter(request.features.shape or request.pixels.shape), 0)
        origins = unpack_origins(request.origins, images).runs
        if by_auditor:
            origins = [origin._replace(user=AUDITOR) for origin in origins]
        try:
            response = await self._answer(request, images_after)
        except BaseException as error:
            self._query_log.note_failure(origins, error)
            raise
        self._query_log.note(origins, 200, response.model_id)
        return response

    async def _answer(self, request: PredictRequest, images_after: int) -> PredictResponse:
        model = self._state.model(request.model_id)
        inputs = unpack_input(request, model.width)
        if self._budget:
            self._budget.spend(len(inputs), images_after)
            if self._budget.spent_for:
                self._state.changes.announce()
        self.metrics.batch_images.observe(len(inputs))
        model_id, seconds = self._timed
        usual = inputs.ndim == 2 or not model.head
        if usual and model_id == model.model_id and len(inputs) * seconds < _INLINE_SECONDS:
            answer = self._run(model, inputs)
        else:
            loop = asyncio.get_running_loop()
            answer = await loop.run_in_executor(self._worker, self._run, model, inputs)
        return pack_answer(answer, model.model_id)

    @unary
    async def Predict(self, request: PredictRequest) -> PredictResponse:
        """An auditor's certificate asks in no user's name."""
        caller = self._caller(current_call.get())
        return await self.answer(request, by_auditor=bool(caller and caller.role == "auditor"))

    async def PredictStream(
        self, request_iterator: AsyncIterator[PredictRequest], context: Context
    ) -> AsyncIterator[PredictResponse]:
        async for request in request_iterator:
            yield await self.Predict(request, context)

    def _run(self, model: Model, inputs: ModelInput) -> Answer:
        started = time.thread_time()
        answer = defend(model.respond(inputs), self._defence)
        self._timed = model.model_id, (time.thread_time() - started) / len(inputs)
        return answer
