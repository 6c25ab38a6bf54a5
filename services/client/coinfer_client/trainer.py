"""The child process that trains, so that torch's memory goes back to the system afterwards.

It reads one `Order` from standard input, and writes JSON lines of `progress` or `error`.
"""

import json
import os
import sys
import threading
from contextlib import redirect_stdout

from coinfer.core.lifecycle import configure_logging
from coinfer.data.catalog import open_source
from coinfer.errors import CoinferError
from coinfer_client.order import Order


def _report(**message: object) -> None:
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _train(order: Order) -> None:
    from coinfer.learning.training import make_job, train_model

    reported = 0.0

    def progress(done: float) -> None:
        nonlocal reported
        if done >= reported + 0.01:
            reported = done
            _report(progress=done)

    source = open_source(order.data, order.state)
    job = make_job(source, order.training, order.partition, order.slot, progress)
    train_model(job, order.folder, source.spec, order.fingerprint)


def main() -> int:
    configure_logging()
    order = Order.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Clients that already serve on this machine come first.
    os.nice(5)
    try:
        with redirect_stdout(sys.stderr):
            _train(order)
    except CoinferError as error:
        _report(error=str(error), status=error.status)
        return 2
    except OSError as error:
        _report(error=f"training stopped: {error}; check the disk and the permissions", status=400)
        return 2
    return 0


if __name__ == "__main__":
    code = main()
    # Tearing down torch takes most of a second, and the next client is waiting for this turn.
    os._exit(code)
