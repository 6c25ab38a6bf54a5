"""A steady stream of queries to run faults against."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.network import PATIENCE, wait_for


class Load:
    """Posts an image from several threads during a `with` block. No query may fail."""

    def __init__(self, urls, image, pause=0.0):
        """One thread for each of `urls`."""
        self.replies = []
        self._done = threading.Event()
        self._pool = ThreadPoolExecutor(len(urls))
        self._senders = [self._pool.submit(self._send, url, image, pause) for url in urls]

    def _send(self, url, image, pause):
        with httpx.Client(base_url=url, timeout=PATIENCE) as http:
            while not self._done.wait(pause):
                response = http.post("/v1/predict", content=image)
                assert response.status_code == 200, response.text
                self.replies.append(response.json())

    def wait(self, count, answered=None):
        """Until `count` further replies have come, from exactly `answered` clients if given."""
        start = len(self.replies)

        def reached():
            for sender in self._senders:
                with contextlib.suppress(TimeoutError):
                    sender.result(0)
            return sum(answered in (None, r["answered"]) for r in self.replies[start:]) >= count

        wait_for(reached)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._done.set()
        self._pool.shutdown()
        for sender in self._senders:
            sender.result()
