"""An audit's oracles over gRPC: `Relay` for a client, and `Query` for the combined answer."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from coinfer.audit.oracles import CombinedAnswer, Oracle, Progress, query
from coinfer.core.anomaly_results import AnomalyResult
from coinfer.core.answers import Answer
from coinfer.core.arrays import Codes, Floats, Integers, ModelInput, Pixels, Tensors, rows_of
from coinfer.core.class_list import ClassList
from coinfer.core.kinds import ANOMALY
from coinfer.core.origins import AUDITOR, new_request_id
from coinfer.core.results import Result
from coinfer.core.tasks import TaskStatus
from coinfer.errors import CoinferError, Unavailable
from coinfer.federation.requests import Question
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.models.manifest import Manifest
from coinfer.strategies import RULES
from coinfer.strategies.patches.bank import smoothed
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.queries import pack_query, unpack_results
from coinfer.transport.tensors import pack_tensor, unpack_tensors
from coinfer.v1.aggregator_pb2 import RelayRequest
from coinfer.v1.client_pb2 import PredictRequest
from coinfer_auditor.settings import AuditorSettings

_TRIES = 3


@cache
def _sharpening(patches: int) -> Floats:
    """[patches, patches]; the matrix that undoes a heat map's blur, as any user could."""
    return np.linalg.inv(smoothed(np.eye(patches), math.isqrt(patches)).astype(np.float64))


def _distances(result: Result) -> Floats | None:
    """[tiles, patches]; the least over the sites' banks, from a result with no calibration."""
    if not isinstance(result, AnomalyResult) or result.heat is None:
        return None
    return result.heat @ _sharpening(result.heat.shape[1])


class RemoteTask:
    """Its calls block, so it belongs in an audit's own process."""

    def __init__(self, aggregator: str, task: TaskStatus, settings: AuditorSettings) -> None:
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        channel = open_channel(aggregator, settings.tls)
        self._link = AggregatorLink(aggregator, channel, credentials(settings.service_token))
        self._task, self._wait = task, loop.run_until_complete
        self._digest = task.encoder.digest if task.encoder else ""
        self._encoders = settings.reports_folder / ".encoders"

    def client(self, name: str, manifest: Manifest) -> Oracle:
        def ask(pixels: ModelInput) -> tuple[Answer, float]:
            predict = PredictRequest(pixels=pack_tensor(pixels), model_id=manifest.model_id)
            request = RelayRequest(task=self._task.name, client=name, predict=predict)
            try:
                response = self._wait(self._link.call("Relay", request))
            except CoinferError as error:
                raise Unavailable(f"{name!r} stopped answering in mid-audit: {error}") from error
            # As the aggregator timed it: the auditor's own link would only blur a timing attack.
            return Answer(**unpack_tensors(response.outputs)), response.seconds

        return ask

    def class_list(self) -> ClassList | None:
        return self._wait(self._link.class_list(self._task))

    def encoder(self) -> EncoderFolder:
        return self._wait(self._link.encoder(self._task.name, self._digest, self._encoders))

    def combined(
        self,
        models: Mapping[str, str],
        pixels: Pixels,
        features: Codes | Floats | None,
        progress: Progress,
    ) -> CombinedAnswer:
        inputs: Tensors = {"pixels": pixels} if pixels.size else {}
        inputs |= {} if features is None else {"features": features}
        labels, rules, fitted = set(), set(), ""

        def ask(rows: Integers) -> tuple[Answer, float]:
            nonlocal fitted
            question = Question(rows_of(inputs, rows), unfitted=bool(fitted), encoder=self._digest)
            # A calibration only shifts and scales a heat map, and its floors with it.
            question.calibrated = self._task.kind != ANOMALY
            result = self._query(question, models)
            # A rule that was fitted on the held-out images knows them as members are known.
            if RULES[result.rule].fitted:
                fitted, result = result.rule, self._query(replace(question, unfitted=True), models)
            rules.add(result.rule)
            labels.add(tuple(result.labels))
            if len(labels) > 1:
                raise Unavailable("the network's classes changed in mid-audit; audit again")
            return Answer(result.probabilities, result.familiarity, scores=_distances(result)), 0.0

        answer, _ = query(ask, np.arange(len(pixels)), progress)
        note = (
            f"The rule `{fitted}`, which may be fitted on the held-out images. "
            f"The combined answer was judged under `{'`, `'.join(sorted(rules))}`."
        )
        return CombinedAnswer(answer, labels.pop(), [note] if fitted else [])

    def _query(self, question: Question, models: Mapping[str, str]) -> Result:
        for _ in range(_TRIES):
            batch = [replace(question, user=AUDITOR, request_id=new_request_id())]
            response = self._wait(self._link.call("Query", pack_query(self._task.name, batch)))
            ((result,),) = unpack_results(response, batch)
            if isinstance(result, CoinferError):
                raise result
            answered = dict(result.respondents.clients)
            for name, model_id in models.items():
                if answered.get(name, model_id) != model_id:
                    raise Unavailable(f"{name!r} changed its model in mid-audit; audit again")
            # An answer without the owner's vote cannot leak its images, and would clear it wrongly.
            if not (silent := sorted(models.keys() - answered)):
                return result
        raise Unavailable(
            f"{silent[0]!r} took no part in the combined answer; check that it runs and answers "
            "within the aggregator's --deadline and --enough, and audit again"
        )
