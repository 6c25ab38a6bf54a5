"""An audit that a site runs at home: ordering it, and checking the report that comes back."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from coinfer.core.audits import AttackResult, Audit, Report
from coinfer.errors import CoinferError, Overloaded, Unavailable
from coinfer.transport.aggregators import Aggregators
from coinfer.v1.aggregator_pb2 import AuditOrder, AuditProgress, RelayRequest
from coinfer_auditor.settings import AuditorSettings

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 30.0
"""For a site whose link is down. It goes on with the audit meanwhile."""
_LONGEST_SECONDS = 24 * 3600
_MAX_REPORT_BYTES = 100_000
_MOST_ATTACKS = 32


@dataclass(frozen=True)
class SiteOrder:
    client: str
    model_id: str
    aggregators: Aggregators
    settings: AuditorSettings

    async def run(self, audit: Audit, progress: Callable[[float, str], None]) -> Report:
        order = AuditOrder(
            id=audit.id,
            model_id=self.model_id,
            references=audit.references,
            images=min(self.settings.audit_images, 2**31),
            level=self.settings.level,
        )
        started = heard = time.monotonic()
        while time.monotonic() - started < _LONGEST_SECONDS:
            try:
                reply = await self._relay(audit.task, order)
            except Overloaded:
                reply = AuditProgress(stage="waiting for the site's other audit")
            except CoinferError as error:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise Unavailable(f"{self.client!r} was lost in mid-audit: {error}") from error
                await asyncio.sleep(_POLL_SECONDS)
                continue
            heard = time.monotonic()
            if reply.error:
                raise Unavailable(f"{self.client!r} says: {reply.error[:300]!r}")
            if reply.report:
                return accept_report(reply.report, self.client, self.model_id)
            progress(reply.progress if 0 <= reply.progress <= 1 else 0, reply.stage[:100])
            await asyncio.sleep(_POLL_SECONDS)
        raise Unavailable(f"{self.client!r} gave no report in a day; ask its owner")

    async def _relay(self, task: str, order: AuditOrder) -> AuditProgress:
        request = RelayRequest(task=task, client=self.client, audit=order)
        link = self.aggregators.task(task).best().link
        progress: AuditProgress = (await link.call("Relay", request, _PATIENCE_SECONDS)).audit
        return progress


def accept_report(content: str, client: str, model_id: str) -> Report:
    """A site's report reaches pages and metrics, and may speak of no model but its own."""
    invalid = Unavailable(f"{client!r} sent an invalid report; ask its owner to upgrade coinfer")
    if len(content) > _MAX_REPORT_BYTES:
        raise invalid
    try:
        report = Report.model_validate_json(content)
    except ValidationError:
        raise invalid from None
    attacks, images = report.attacks, (report.members, report.non_members)
    if not (
        list(report.models.values()) == [model_id]
        and report.network is None
        and len(attacks) <= _MOST_ATTACKS
        and all(re.fullmatch(r"[a-z-]{1,20}", name) for name in attacks)
        and all(map(_is_sound, attacks.values()))
        and all(bool(attacks) <= count < 2**31 for count in images)
        and (report.strongest in attacks if attacks else report.strongest is None)
    ):
        raise invalid
    own = {"client": client, "models": {client: model_id}, "self_reported": True}
    return report.model_copy(update=own)


def _is_sound(result: AttackResult) -> bool:
    shares = [result.auc, *result.auc_interval, *(rate for point in result.roc for rate in point)]
    return (
        bool(result.roc)
        and all(0 <= share <= 1 for share in shares)
        and all(re.fullmatch(r"0\.[0-9]{1,6}", rate) for rate in result.tpr_at_fpr)
    )
