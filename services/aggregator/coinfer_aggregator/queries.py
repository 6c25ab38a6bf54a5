"""From a query to the requests in it, and from the clients' answers to a result for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby, product

from coinfer.core.answers import Answer
from coinfer.core.arrays import Tensors, bytes_in, check_inputs, images_in
from coinfer.core.origins import UNKNOWN, Origin, Origins
from coinfer.core.results import Result
from coinfer.decisions.appearance import appearance
from coinfer.decisions.calibration_set import CalibrationSet
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.federation.batching import BATCH_RESULTS
from coinfer.federation.members import ReadyClients
from coinfer.tasks.answering import Answering, Answers
from coinfer.tasks.task import Task
from coinfer.transport.queries import pack_result
from coinfer.transport.tensors import unpack_tensors
from coinfer.v1 import aggregator_pb2 as pb

_COPIES = 3
"""Of what is sent back: the array, the message and its bytes."""
_LONGEST_USER = 256


def _results_of(request: pb.Request) -> int:
    return len(request.rules) * (1 + len(request.sizes))


@dataclass(frozen=True)
class Query:
    task: Answering
    inputs: Tensors
    requests: Sequence[pb.Request]
    origins: Origins
    """One run for each request."""

    @classmethod
    def checked(cls, task: Answering, message: pb.QueryRequest, user: str = "") -> "Query":
        """With `user`, all of it is asked in that name."""
        inputs, encoder = unpack_tensors(message.inputs), task.membership.encoder
        if inputs.keys() - {"pixels", "features"}:
            raise InvalidInput("a query has pixels, features or both")
        # Another replica may still offer the encoder that made them, so the gateway tries that.
        if "features" in inputs and not (encoder and message.encoder == encoder.digest):
            raise Unavailable("the task's encoder has changed; ask again")
        check_inputs(inputs, [(encoder.width if encoder else 0,)])
        requests = message.requests[: BATCH_RESULTS + 1]
        if (
            sum(map(_results_of, requests)) > BATCH_RESULTS
            or sum(request.images for request in requests) != images_in(inputs)
            or not all(request.images and request.rules for request in requests)
        ):
            raise InvalidInput(
                f"the requests must cover the images, with 1 to {BATCH_RESULTS} rules in all"
            )
        origins = [
            Origin(user or each.user[:_LONGEST_USER] or UNKNOWN, each.images, [each.request_id])
            for each in requests
        ]
        return cls(task, inputs, requests, Origins(origins))

    def bytes_needed(self) -> int:
        """Memory for the inputs in two forms, the clients' answers and the results."""
        ready = self.task.membership.ready()
        result = 4 * len(ready.cohort.labels)
        sent = sum(
            each.images * (_results_of(each) * result + each.explain * ready.answer_bytes)
            for each in self.requests
        )
        features = self.inputs["features"].nbytes if "features" in self.inputs else 0
        answers = images_in(self.inputs) * ready.answer_bytes
        return bytes_in(self.inputs) + features + answers + _COPIES * sent

    def response(
        self, ready: ReadyClients, runs: Sequence[Answers], local: bool
    ) -> pb.QueryResponse:
        """A rule that cannot be used, or a run that lacks its quorum, fails its own results alone.

        `local` says that the query had features alone, and so passed some ready clients over.
        """
        response = pb.QueryResponse(
            labels=ready.cohort.labels,
            clients=[status.name for status in ready.statuses],
            model_ids=[model.model_id for model in ready.models],
        )
        for run, request, count, rows in self._groups(runs):
            answers = run.answers
            if rows != run.rows:
                own = slice(rows.start - run.rows.start, rows.stop - run.rows.start)
                answers = [answer and answer.of_images(own) for answer in answers]
            results = (
                [run.error] * _results_of(request)
                if run.error
                else self._results(request, ready, answers, rows, local, run.is_exact)
            )
            answered = [row for row, answer in enumerate(answers) if answer]
            response.groups.add(
                requests=count,
                answered=answered,
                results=[pack_result(each, ready.cohort.labels) for each in results],
            )
        return response

    def _groups(self, runs: Sequence[Answers]) -> Iterator[tuple[Answers, pb.Request, int, range]]:
        """Neighbouring requests that one pass of their rules can serve: the first, and how many."""
        rows = self.origins.rows()

        def likeness(position: int) -> object:
            request = self.requests[position]
            if request.explain or len(runs) > 1:
                return position
            lists = request.rules[:], request.sizes[:], request.keep[:]
            return lists, request.unfitted, request.uncalibrated

        for _, alike in groupby(range(len(rows)), likeness):
            first, *others = alike
            images = range(rows[first].start, rows[first + len(others)].stop)
            yield runs[first if len(runs) > 1 else 0], self.requests[first], 1 + len(others), images

    def _results(
        self,
        request: pb.Request,
        ready: ReadyClients,
        answers: Sequence[Answer | None],
        rows: range,
        local: bool,
        is_exact: bool,
    ) -> Iterator[Result | CoinferError]:
        statistics = None
        if "pixels" in self.inputs:
            statistics = cache(partial(appearance, self.inputs["pixels"][rows.start : rows.stop]))
        for_fitting: Tensors = {}
        if request.uncalibrated:
            for_fitting = {"appearance": statistics()} if statistics else {}
            for_fitting |= self._receipts(request.keep, ready, answers, rows, for_fitting)
        for position, (rule, size) in enumerate(product(request.rules, [1, *request.sizes])):
            try:
                result = self.task.combiner.combine(
                    rule or self.task.policy.rule,
                    ready.cohort,
                    answers,
                    explain=request.explain and not position,
                    unfitted=request.unfitted,
                    calibrated=not request.uncalibrated,
                    appearance=statistics,
                    local=local,
                    is_exact=is_exact,
                    size=size,
                )
            except CoinferError as error:
                yield error
                continue
            yield replace(result, **for_fitting) if for_fitting else result  # type: ignore[arg-type]

    def _receipts(
        self,
        keep: Sequence[str],
        ready: ReadyClients,
        answers: Sequence[Answer | None],
        rows: range,
        statistics: Tensors,
    ) -> Tensors:
        if not isinstance(self.task, Task):
            return {}
        if not keep or len(whole := [answer for answer in answers if answer]) < len(answers):
            return {}
        inputs = {
            name: x[rows.start : rows.stop] for name, x in self.inputs.items() if name in keep
        }
        encoder = ready.encoder.digest if ready.encoder else ""
        part = CalibrationSet.of(ready.cohort, whole, inputs | statistics, encoder)
        return {"receipts": self.task.recorder.hold(part)}
