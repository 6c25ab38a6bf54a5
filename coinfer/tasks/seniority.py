"""With which members a site is compared when it is screened, and when that is done again."""

from collections.abc import Iterator, Sequence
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


def open_cases(sites: Sequence[Site], needed: set[str]) -> Iterator[Case]:
    """The sites that were judged while holders of `needed` classes were away, then new ones."""
    judged = sorted(((s.verdict, s) for s in sites if s.verdict), key=lambda pair: pair[0].rank)
    seniors: list[ClientProxy] = []
    held: set[str] = set()
    for place, (verdict, site) in enumerate(judged, 1):
        has_more_seniors = site.is_subject and not held <= set(verdict.compared)
        # A later site may share this one's fault. So it counts only if no other has a class,
        # and does not by itself lift an objection.
        lacked = needed - held if has_more_seniors else set()
        if site.is_subject and not (has_more_seniors or verdict.objection):
            lacked = needed - {*verdict.compared, *verdict.compared_later}
        later = (s.client for v, s in judged[place:] if not v.objection) if lacked else ()
        holders = [client for client in later if held_classes([client]) & lacked]
        if has_more_seniors or holders:
            yield Case(site, seniors.copy(), holders)
        elif not verdict.objection:
            seniors.append(site.client)
            held |= held_classes([site.client]) & needed
    for site in sites:
        if not site.verdict:
            # Its earlier model is no part of the comparison, as that will not stay.
            yield Case(site, [each for each in seniors if each.status.name != site.status.name], [])
