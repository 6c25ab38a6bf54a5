"""`Predict`, the one question that a client answers, whichever way it comes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from coinfer.accounts.query_log import QueryLog
from coinfer.core.arrays import Tensors, images_in
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.errors import InvalidInput
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence
from coinfer.transport.failures import unary
from coinfer.transport.metrics import Metrics
from coinfer.transport.predictions import inputs_of, unpack_origins
from coinfer.transport.tensors import pack_tensor, pack_tensors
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
    ) -> None:
        self.metrics = metrics
        self._state = state
        self._defence = defence
        self._budget = budget
        self._query_log = query_log
        self._worker = ThreadPoolExecutor(1, "predict")
        self._timed: tuple[object, float] = None, _INLINE_SECONDS
        """The model that answered last with the name of its input, and its seconds for an image."""

    @property
    def capped_for(self) -> float:
        """The seconds until its query cap lets it answer again."""
        return self._budget.spent_for if self._budget else 0.0

    async def answer(self, request: PredictRequest, images_after: int = 0) -> tuple[Tensors, str]:
        """The outputs, and the id of the model that gave them."""
        inputs, task = inputs_of(request), self._state.task or DEFAULT_TASK
        images = images_in(inputs) if inputs else 0
        origins = unpack_origins(request.origins, images).runs
        try:
            model = self._state.model(request.model_id)
            outputs = await self._answer(model, inputs, images, images_after)
        except BaseException as error:
            self._query_log.note_failure(task, origins, error)
            raise
        self._query_log.note(task, origins, 200, model.model_id)
        return outputs, model.model_id

    async def _answer(
        self, model: Model, inputs: Tensors, images: int, images_after: int
    ) -> Tensors:
        model.check(inputs)
        if self._budget:
            self._budget.spend(images, images_after)
            if self._budget.spent_for:
                self._state.changes.announce()
        self.metrics.batch_images.observe(images)
        timed, seconds = self._timed
        if timed == (model.model_id, *inputs) and images * seconds < _INLINE_SECONDS:
            return self._run(model, inputs)
        return await asyncio.get_running_loop().run_in_executor(
            self._worker, self._run, model, inputs
        )

    @unary
    async def Predict(self, request: PredictRequest) -> PredictResponse:
        if any(tensor.name not in ("pixels", "features") for tensor in request.inputs):
            raise InvalidInput("send `pixels` or `features`; other inputs are the aggregator's")
        outputs, model_id = await self.answer(request)
        return PredictResponse(
            probabilities=pack_tensor(outputs.pop("probabilities")),
            confidence=pack_tensor(outputs.pop("confidence")),
            outputs=pack_tensors(outputs),
            model_id=model_id,
        )

    def _run(self, model: Model, inputs: Tensors) -> Tensors:
        started = time.thread_time()
        outputs = model.reply(inputs, self._defence)
        self._timed = (model.model_id, *inputs), (time.thread_time() - started) / images_in(inputs)
        return outputs
