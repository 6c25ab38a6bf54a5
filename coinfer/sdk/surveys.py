"""What every rule and client of a live network says about labelled images."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.class_list import ClassList
from coinfer.datasets.source import Source, Split
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.evaluation.survey import Survey, status_of
from coinfer.federation.requests import Respondents
from coinfer.sdk.sender import Reply, Sender
from coinfer.sdk.transport import Transport
from coinfer.strategies import Cohort

if TYPE_CHECKING:
    from coinfer.sdk.local import LocalEncoder

log = logging.getLogger(__name__)

_FIRST_ROUND, _ROUND_GROWTH = 24, 1.5


def _clients(gateway: Transport, local: bool) -> list[dict[str, Any]]:
    clients = gateway.json("GET", "/v1/clients")["clients"]
    return [client for client in clients if not local or client["input"] == "features"]


def ready_cohort(gateway: Transport, local: bool = False) -> Cohort:
    """The clients that a query goes to. With `local`, it has features alone."""
    clients = _clients(gateway, local)
    if not (ready := [status_of(client) for client in clients if client["state"] == "ready"]):
        raise Unavailable("no client is ready; start one with `coinfer client`")
    return Cohort(ready)


def rules_revision(gateway: Transport) -> int:
    return int(gateway.json("GET", "/v1/rules")["revision"])


def fit_of(gateway: Transport, rule: str) -> str:
    """The digest of the fitted rule that does this rule's work now, if one does."""
    rules = gateway.json("GET", "/v1/rules")["rules"]
    return str(next((each["fit"] for each in rules if each["name"] == rule), ""))


def class_names(gateway: Transport, labels: Sequence[str]) -> list[str]:
    """Each label as the network spells it, an alias too. One that it lacks stays as it is."""
    classes = []
    # The first release has no such route.
    with contextlib.suppress(NotFound):
        classes = gateway.json("GET", "/v1/classes")["classes"]
    known = ClassList([each["name"], *each["aliases"]] for each in classes)
    return [known.name_of(label) or label for label in labels]


def survey(
    gateway: Transport,
    source: Source,
    split: Split,
    indices: Integers,
    rules: Sequence[str],
    with_answers: bool,
    progress: Callable[[float, str], None],
    calibrated: bool = True,
    encoder: "LocalEncoder | None" = None,
) -> Survey:
    """A file that is no image is skipped with a warning. With `encoder`, no image is sent."""
    result, classes = Survey(), class_names(gateway, source.labels)
    sender = Sender(gateway, source, split, classes, rules, with_answers, calibrated, encoder)
    for batch, reply in sender.replies(indices):
        result.add(batch, reply)
        done = len(result.truths) + len(sender.skipped)
        progress(done / len(indices), f"({done} of {len(indices)} images)")
    return _finished(result, sender, source)


def survey_of_everyone(
    gateway: Transport,
    cohort: Cohort,
    source: Source,
    split: Split,
    indices: Integers,
    rule: str,
    with_answers: bool,
    progress: Callable[[float, str], None],
    encoder: "LocalEncoder | None" = None,
) -> Survey:
    """Uncalibrated results, of only those images that every client of the cohort answered.

    The images go in random rounds, so that what is done when a client stops answering, as at its
    query cap, is a fair sample.
    """
    result, classes = Survey(), class_names(gateway, source.labels)
    sender = Sender(gateway, source, split, classes, [rule], with_answers, False, encoder)
    ids = [model.model_id for model in cohort.models]
    everyone = Respondents(tuple(zip(cohort.identity, ids, strict=True))).cohort_id

    def whole_round(images: Integers) -> list[Reply] | None:
        replies = []
        for batch, reply in sender.replies(images):
            if reply["cohort_id"] != everyone:
                return None
            replies.append((batch, reply))
            done = len(result.truths) + len(sender.skipped) + sum(len(b) for b, _ in replies)
            progress(done / len(indices), f"({done} of {len(indices)} images)")
        return replies

    for images in _rounds(indices):
        if (replies := whole_round(images)) is None and (replies := whole_round(images)) is None:
            result.incomplete = len(indices) - len(result.truths) - len(sender.skipped)
            break
        for batch, reply in replies:
            result.add(batch, reply)
    _check_unchanged(gateway, cohort, local=bool(encoder))
    if result.incomplete:
        trouble = (
            f"every client answered only {len(result.truths)} of the {len(indices)} images, as one "
            "reached its query cap or missed the deadline"
        )
        if not result.truths:
            raise Unavailable(f"{trouble}; see `coinfer clients`, and run this again")
        log.warning("%s; the rest are left out", trouble)
    return _finished(result, sender, source)


def _finished(result: Survey, sender: Sender, source: Source) -> Survey:
    if not result.truths:
        raise InvalidInput(f"{source.spec} has no readable image to send; check its files")
    result.skipped = len(sender.skipped)
    return result


def _rounds(indices: Integers) -> Iterator[Integers]:
    rest, size = np.random.default_rng(0).permutation(indices), _FIRST_ROUND
    while len(rest):
        yield np.sort(rest[:size])
        rest, size = rest[size:], int(size * _ROUND_GROWTH)


def _check_unchanged(gateway: Transport, cohort: Cohort, local: bool) -> None:
    """A client that is only suspended, as at its query cap, comes back as it was."""
    now = Cohort(
        [
            status_of(client)
            for client in _clients(gateway, local)
            if client["state"] == "ready"
            or (client["state"] == "suspended" and client["name"] in cohort.identity)
        ]
    )
    if changes := now.changes_since(cohort.identity):
        raise Unavailable(f"the network changed meanwhile ({changes}); run this again")


def local_encoder(gateway: Transport, local: bool) -> "LocalEncoder | None":
    if not local:
        return None
    from coinfer.sdk.local import LocalEncoder, offered_digest

    return LocalEncoder(gateway, offered_digest(gateway))
