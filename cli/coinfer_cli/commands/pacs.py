from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer_pacs.service import serve
from coinfer_pacs.settings import PacsSettings


def command(settings: PacsSettings) -> None:
    """Take studies by C-STORE, ask about their images, and store a structured report for each."""
    run_service(partial(serve, settings))
