"""The child process that runs one audit, so that its data and torch leave the memory afterwards.

It reads one `Order` from standard input, and writes JSON lines: `progress`, `report` or `error`.
"""

import asyncio
import json
import os
import sys
import threading
from contextlib import redirect_stdout

from pydantic import SecretStr

from coinfer.audits import Report
from coinfer.core.lifecycle import configure_logging
from coinfer.errors import CoinferError
from coinfer_auditor.auditing import Auditing
from coinfer_auditor.order import Order


def _send(**message: object) -> None:
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


async def _audit(order: Order) -> Report:
    last = (0.0, "")

    def progress(done: float, stage: str) -> None:
        nonlocal last
        if last != (round(done, 2), stage):
            last = (round(done, 2), stage)
            _send(progress=last[0], stage=stage)

    token = SecretStr(order.service_token) if order.service_token else None
    order.settings = order.settings.model_copy(update={"service_token": token})
    return await Auditing(order, progress).report()


def main() -> None:
    configure_logging()
    order = Order.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if order.references:
        # Clients that serve on this machine come before training.
        os.nice(5)
    try:
        with redirect_stdout(sys.stderr):
            _send(report=asyncio.run(_audit(order)).model_dump(mode="json"))
    except CoinferError as error:
        _send(error=str(error))
    except OSError as error:
        _send(error=f"the audit stopped: {error}; check the disk and the permissions")


if __name__ == "__main__":
    main()
    os._exit(0)
