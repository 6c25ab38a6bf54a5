"""`Predict`, the one question that a client answers."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from coinfer.core.answers import Answer
from coinfer.core.arrays import Pixels
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence, defend
from coinfer.transport.metrics import Metrics
from coinfer.transport.status import Context, unary
from coinfer.transport.tensors import pack_answer, unpack_pixels
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.client_pb2_grpc import ClientServicer
from coinfer_client.budget import Budget
from coinfer_client.standing import Standing

_INLINE_SECONDS = 0.005
"""Work below this stays on the event loop, as handing it to a thread would add much to its cost."""


class Predictor(ClientServicer):
    def __init__(
        self, standing: Standing, metrics: Metrics, defence: Defence, budget: Budget | None
    ) -> None:
        self.metrics = metrics
        self._standing = standing
        self._defence = defence
        self._budget = budget
        self._worker = ThreadPoolExecutor(1, "predict")
        self._seconds_an_image = _INLINE_SECONDS

    @unary
    async def Predict(self, request: PredictRequest) -> PredictResponse:
        model = self._standing.model(request.model_id)
        pixels = unpack_pixels(request.pixels)
        if self._budget:
            self._budget.spend(len(pixels))
        self.metrics.batch_images.observe(len(pixels))
        if len(pixels) * self._seconds_an_image < _INLINE_SECONDS:
            answer = self._answer(model, pixels)
        else:
            loop = asyncio.get_running_loop()
            answer = await loop.run_in_executor(self._worker, self._answer, model, pixels)
        return pack_answer(answer, model.model_id)

    async def PredictStream(
        self, request_iterator: AsyncIterator[PredictRequest], context: Context
    ) -> AsyncIterator[PredictResponse]:
        async for request in request_iterator:
            yield await self.Predict(request, context)

    def _answer(self, model: Model, pixels: Pixels) -> Answer:
        started = time.thread_time()
        answer = defend(model.answer(pixels), self._defence)
        self._seconds_an_image = (time.thread_time() - started) / len(pixels)
        return answer
