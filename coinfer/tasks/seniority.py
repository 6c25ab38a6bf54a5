"""With which members a site is compared when it is screened, and when that is done again."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from coinfer.core.spec import ClientStatus
from coinfer.decisions.verdicts import Verdict
from coinfer.federation.members import ClientProxy
from coinfer.tasks.comparison import held_classes


class Site(NamedTuple):
    client: ClientProxy
    status: ClientStatus
    """As it is if the site passes."""
    verdict: Verdict | None
    is_subject: bool
    """Whether these images are the ones that judge it."""


class Case(NamedTuple):
    site: Site
    seniors: list[ClientProxy]
    """It is compared with these, which are trusted or passed before it."""
    juniors: list[ClientProxy]
    """And with these, which hold classes that the seniors lack."""


def open_cases(sites: Sequence[Site], needed: set[str], founders: Container[str]) -> Iterator[Case]:
    """The sites that were judged while holders of `needed` classes were away, then new ones.

    `founders` name the calibration's own sites, which go before all others even when retrained.
    """

    def order(pair: tuple[Verdict, Site]) -> tuple[bool, int]:
        return bool(pair[0].rank) and pair[1].status.name not in founders, pair[0].rank

    judged = sorted(((site.verdict, site) for site in sites if site.verdict), key=order)
    seniors: dict[ClientProxy, Verdict] = {}
    held: set[str] = set()
    for place, (verdict, site) in enumerate(judged, 1):
        if verdict.objection and not held >= set(verdict.compared):
            # What showed its fault may be away.
            continue
        has_more_seniors = site.is_subject and not held <= set(verdict.compared)
        # A later site may share this one's fault. So it counts only if no other has a class,
        # and does not by itself lift an objection.
        lacked = needed - held if has_more_seniors else set()
        if site.is_subject and not (has_more_seniors or verdict.objection):
            lacked = needed - {*verdict.compared, *verdict.compared_later}
        later = (s.client for v, s in judged[place:] if not v.objection) if lacked else ()
        holders = [client for client in later if held_classes([client]) & lacked]
        if has_more_seniors or holders:
            yield Case(site, list(seniors), holders)
        elif not verdict.objection:
            seniors[site.client] = verdict
            held |= held_classes([site.client]) & needed
    for site in (site for site in sites if not site.verdict):
        # Its earlier model is no part of the comparison, as that will not stay.
        others = [each for each in seniors if each.status.name != site.status.name]
        if site.status.name in founders:
            # Nor is a later site that passed while this one's classes were away.
            own = held_classes([replace(site.client, status=site.status)]) & needed
            others = [
                each
                for each in others
                if each.status.name in founders
                or not seniors[each].rank
                or own <= set(seniors[each].compared)
            ]
        yield Case(site, others, [])
