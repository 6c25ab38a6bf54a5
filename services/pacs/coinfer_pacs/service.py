"""The PACS adapter from start to stop."""

import asyncio
import logging
import threading

from coinfer.errors import Unavailable
from coinfer.transport.addresses import join_address
from coinfer_pacs.asking import asker
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.peers import Archive, Trust, checked_title
from coinfer_pacs.privacy import silence_libraries
from coinfer_pacs.receiver import Receiver, hang_up
from coinfer_pacs.reporter import Reporter
from coinfer_pacs.routing import Router, read_rules
from coinfer_pacs.settings import PacsSettings
from coinfer_pacs.spool import Spool

log = logging.getLogger(__name__)

_UPKEEP_SECONDS, _GRACE_SECONDS = 0.2, 5


async def serve(settings: PacsSettings, stop: asyncio.Event) -> None:
    silence_libraries()
    title, trust = checked_title(settings.ae_title, "--ae-title"), Trust(settings.trust)
    archive = Archive(settings.send_to, title)
    router = Router(read_rules(settings.rules) if settings.rules else None, settings.task)
    ask = asker(settings, router.tasks)
    limit = int(settings.max_spool_mb * 1e6)
    spool = Spool(settings.state / "pacs", limit, settings.quiet, settings.keep_images)
    metrics = PacsMetrics(spool)
    host = settings.host or trust.host
    server = Receiver(spool, router, metrics).listen(host, settings.port, title, trust)
    reporter, stopping = Reporter(settings, spool, router, ask, archive, metrics), threading.Event()
    listening = threading.Thread(target=server.serve_forever, daemon=True)
    reporting = threading.Thread(target=reporter.run, args=[stopping], daemon=True)

    def is_alive() -> bool:
        return listening.is_alive() and reporting.is_alive()

    checks = {"/healthz": is_alive, "/readyz": lambda: is_alive() and not reporter.is_held_up}
    url = metrics.serve_with(checks, host, settings.metrics_port)
    listening.start()
    reporting.start()
    address = join_address(host, server.server_address[1])
    log.info("%s listens on %s, with metrics at %s", title, address, url)
    while is_alive() and not stop.is_set():
        await asyncio.sleep(_UPKEEP_SECONDS)
    # Whatever is cut short here is taken up again at the next start.
    stopping.set()
    hang_up(server)
    spool.write_marks()
    await asyncio.to_thread(reporting.join, _GRACE_SECONDS)
    if not stop.is_set():
        raise Unavailable("the adapter has failed, as the log says; start it again")
