"""One line of JSON for each request, written before its reply leaves."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import Counter

from coinfer.accounts.journal import FORMAT_VERSION, Journal, timestamp
from coinfer.core.results import Respondents, Result
from coinfer.errors import CoinferError, Unavailable
from coinfer_gateway.context import RequestContext
from coinfer_gateway.uploads import Upload

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
_LINE_BREAKS = "\x85\u2028\u2029"
"""JSON leaves them as they are, and some readers end a line there."""
_PLAIN_ID = re.compile(rb"[\w.-]{1,64}")
_KEY = re.compile(r"coinfer_[0-9a-f]{8,}|eyJ[\w.-]{20,}")
_EXPLAINED = {401, 403, 429, 500, 503, 504}
"""The messages of other errors may quote the request, with the names of its files."""


def hashes_of(images: Sequence[Upload] | Any, name: str) -> list[dict[str, str]]:
    """Of each file as it was sent, or of each row of an array."""
    files = (each.data if isinstance(each, Upload) else each.tobytes() for each in images)
    return [{name: getattr(hashlib, name)(file).hexdigest()} for file in files]


class AccessLog:
    def __init__(self, file: Path, is_required: bool, unrecorded: Counter) -> None:
        self._journal = Journal(file, "--access-log")
        self._is_required = is_required
        self._unrecorded = unrecorded

    def check(self) -> None:
        """Raise if the last line was lost, and no answer may go unrecorded."""
        if self._journal.unwritten and self._is_required:
            raise Unavailable(
                "the gateway cannot write its access log, and gives no answer without; "
                "ask the operator to make room for it"
            )

    def write(self, line: dict[str, Any]) -> None:
        line = {"format_version": FORMAT_VERSION, "time": timestamp(), **line}
        content = orjson.dumps(line, option=_OPTIONS)
        if not content.isascii():
            for character in _LINE_BREAKS:
                content = content.replace(character.encode(), b"\\u%04x" % ord(character))
        if not self._journal.append(content):
            self._unrecorded.inc()


def line_of(
    context: RequestContext, scope: Any, status: int, error: CoinferError | None
) -> dict[str, Any]:
    line: dict[str, Any] = {
        "request_id": context.request_id,
        "user": context.user and context.user.name,
        "address": context.address,
        "method": scope["method"],
        "route": _KEY.sub("…", scope["path"][:200]),
        "status": status,
        "seconds": round(context.seconds(), 4),
        "task": context.task or None,
    }
    if context.snapshot:
        line["snapshot"] = context.snapshot
    if context.snapshot_digest:
        line["snapshot_digest"] = context.snapshot_digest
    if _PLAIN_ID.fullmatch(given := context.headers.get(b"x-request-id", b"")):
        line["caller_request_id"] = given.decode()
    if error and status in _EXPLAINED:
        line["error"] = str(error)[:300].encode(errors="backslashreplace").decode()
    if context.hashes:
        line["images"] = [dict(image) for image in context.hashes]
    if status == 200 and context.result:
        _add_answers(line, context.result, context.compared)
        if cases := context.cases:
            places = map(cases.origin, cases.merged.drivers.tolist())
            line["cases"] = list(map(dict.__or__, _answers(cases.merged.result), places))
    return line


def _add_answers(line: dict[str, Any], result: Result, compared: dict[str, Result]) -> None:
    if compared:
        by_rule = {rule: _answers(each) for rule, each in compared.items()}
        for row, image in enumerate(line["images"]):
            image["rules"] = {rule: answers[row] for rule, answers in by_rule.items()}
    else:
        line["rule"], line["calibration"] = result.rule, result.calibration
        for image, answer in zip(line["images"], _answers(result), strict=True):
            image.update(answer)
    line["cohort_id"] = result.respondents.cohort_id
    line["clients"] = _clients(result.respondents)


def _answers(result: Result) -> list[dict[str, Any]]:
    rows = result.label_names(), result.label_probabilities(), result.decision_names()
    answers = [
        {"label": label, "probability": probability, "decision": decision}
        for label, probability, decision in zip(*rows, strict=True)
    ]
    for name, values in result.fields().items():
        for answer, value in zip(answers, values, strict=True):
            answer[name] = value
    if result.decisions is not None:
        for answer, candidates in zip(answers, result.candidate_names(), strict=True):
            answer["candidates"] = candidates
    return answers


@lru_cache(maxsize=8)
def _clients(respondents: Respondents) -> orjson.Fragment:
    whole = [{"name": name, "model_id": model} for name, model in respondents.clients]
    partly = [{"name": n, "model_id": model, "partly": True} for n, model in respondents.partly]
    return orjson.Fragment(orjson.dumps([*whole, *partly]))
