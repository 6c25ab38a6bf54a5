"""Real coinfer processes on loopback, for tests."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from coinfer.core.lifecycle import SUPERVISED
from coinfer.transport.addresses import free_port

COINFER = [sys.executable, "-m", "coinfer_cli"]
PATIENCE = 600
"""Only ends a test that hangs. No test asserts on speed."""


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("COINFER_")}
    return inherited | {"OPENBLAS_NUM_THREADS": "1"} | variables


@contextlib.contextmanager
def running(*program):
    """What starts during the block runs another installation's `coinfer` command."""
    ours, COINFER[:] = COINFER[:], map(str, program)
    try:
        yield
    finally:
        COINFER[:] = ours


def run(*arguments, cwd=None, **variables):
    """Run a command to its end."""
    return subprocess.run(
        [*COINFER, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        cwd=cwd,
        env=environment(**variables),
    )


def refusal(result):
    """The one line of a command that a user's mistake stopped."""
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    return line


def wait_for(condition, seconds=PATIENCE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def series(url):
    """A metrics page as {(name, *label values in the order of their names): value}."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(httpx.get(url, timeout=PATIENCE).text)
        for sample in family.samples
    }


class Service:
    """One process. It also ends if the test run is killed."""

    def __init__(self, arguments, log, **variables):
        self.arguments = [str(argument) for argument in arguments]
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [*COINFER, *self.arguments],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                cwd=log.parent,
                env=environment(**variables, **{SUPERVISED: "1"}),
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or self.process.poll() is not None)
        assert text in self.log, self.log

    def option(self, flag):
        return self.arguments[self.arguments.index(flag) + 1]

    @property
    def address(self):
        return f"127.0.0.1:{self.option('--port')}"

    @property
    def metrics(self):
        return series(f"http://127.0.0.1:{self.option('--metrics-port')}/metrics")

    def stop(self, how=signal.SIGTERM):
        """Signal it, and return its exit status."""
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        status = self.process.wait(PATIENCE)
        self.process.stdin.close()
        return status

    def kill(self):
        return self.stop(signal.SIGKILL)


class Network:
    """Services that are started one by one, and all killed at the end of the `with` block."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.state = self.folder / "state"
        self.services = []
        self.address = f"127.0.0.1:{free_port()}"
        """Of the first aggregator."""
        self.url = f"http://127.0.0.1:{free_port()}"
        """Of the first gateway."""
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        for service in self.services:
            service.kill()

    def start(self, *arguments, **variables):
        """Of two values for one flag, the later counts."""
        log = self.folder / f"{len(self.services)}-{arguments[0]}.log"
        self.services.append(Service(arguments, log, **variables))
        return self.services[-1]

    def aggregator(self, *flags, port=None):
        ports = ["--port", port or self.address.split(":")[1], "--metrics-port", free_port()]
        return self.start("aggregator", *ports, "--state", self.state, *flags)

    def gateway(self, *flags, port=None):
        port = port or self.url.split(":")[2]
        return self.start(
            "gateway",
            "--port",
            port,
            "--aggregator",
            self.address,
            *flags,
            COINFER_ENCODER_CACHE=str(self.folder / "encoders"),
        )

    def auditor(self, port, *flags):
        """Started and waited for. The gateway must have been told its port."""
        service = self.start("auditor", "--port", port, "--aggregator", self.address, *flags)
        # Asking for nobody gives 404 once the auditor is up and knows the network.
        wait_for(lambda: self.http.post("/v1/audits", json={"client": "-"}).status_code == 404)
        return service

    def client(self, *flags, **variables):
        ports = ["--port", free_port(), "--metrics-port", free_port()]
        return self.start(
            "client",
            *ports,
            "--aggregator",
            self.address,
            "--state",
            self.state,
            *flags,
            **variables,
        )

    def serve(self, model, *flags):
        """A client on a finished model, named after its folder."""
        return self.client("--model", model, "--name", Path(model).name, *flags)

    def clients(self):
        with contextlib.suppress(httpx.TransportError):
            return {c["name"]: c for c in self.http.get("/v1/clients").json().get("clients", [])}
        return {}

    def ready(self):
        return {name for name, client in self.clients().items() if client["state"] == "ready"}

    def wait_until_ready(self, count):
        """Until exactly `count` clients are ready. Fails early if a service has given up."""

        def reached():
            for service in self.services:
                stopped_by_the_test = service.process.stdin.closed
                assert stopped_by_the_test or service.process.poll() is None, service.log
            return len(self.ready()) == count

        wait_for(reached)

    def predict(self, *images, **parameters):
        files = [("image", (f"{row}.png", image)) for row, image in enumerate(images)]
        return self.http.post("/v1/predict", files=files, params=parameters)

    @contextlib.contextmanager
    def under_load(self, image, callers=4):
        """Callers that ask again and again during the block. Yields the list of their replies."""
        replies, done = [], threading.Event()

        def call():
            while not done.wait(0.02):
                replies.append(self.predict(image))

        with ThreadPoolExecutor(callers) as pool:
            futures = [pool.submit(call) for _ in range(callers)]
            try:
                yield replies
            finally:
                done.set()
        for future in futures:
            future.result()
