from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer_auditor.service import serve
from coinfer_auditor.settings import AuditorSettings


def command(settings: AuditorSettings) -> None:
    """Attack consenting clients through their answers, and report what those give away."""
    run_service(partial(serve, settings))
