"""Starting a network, waiting until every client serves, and keeping it until told to stop."""

import asyncio
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Any

from coinfer.core.child import run_in_child
from coinfer.core.lifecycle import alongside
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.learning.recipes.ridge import NO_REFERENCE
from coinfer.learning.settings import Training
from coinfer.privacy.defences import Defence
from coinfer.sdk.transport import Transport
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import SlotChoice, slot_name
from coinfer_cli.launcher.calibration import calibrate_itself
from coinfer_cli.launcher.children import Children
from coinfer_cli.launcher.plan import Plan
from coinfer_cli.launcher.sample import ensure_samples
from coinfer_cli.options import to_command_line
from coinfer_cli.remote import Remote
from coinfer_cli.terminal import progress

_POLL_SECONDS = 0.25


class Launch:
    def __init__(
        self, plan: Plan, training: Training, partition: Partition, defence: Defence
    ) -> None:
        self._plan = plan
        self._partition = partition
        self._learning = (training, partition, defence)
        self._names = [slot_name(slot) for slot in range(partition.clients)]
        key = plan.gateway.api_key
        self._gateway = Transport(
            plan.url, key.get_secret_value() if key else None, timeout=5, ca=plan.ca, by_proxy=False
        )
        self._logs = plan.client.state / "logs" / str(plan.gateway.port)
        self._children = Children(self._logs, said_once=[*training.warnings(), NO_REFERENCE])

    async def run(self, stop: asyncio.Event) -> None:
        try:
            async with alongside(stop, self._start_and_keep()):
                await stop.wait()
        finally:
            await self._children.stop(first="gateway")

    async def _start_and_keep(self) -> None:
        plan, children = self._plan, self._children
        samples = await self._samples()
        await children.start("aggregator", "aggregator", plan.aggregator)
        await self._wait_for_aggregator()
        await children.start("gateway", "gateway", plan.gateway)
        await children.start("auditor", "auditor", plan.auditor)
        for slot, name in enumerate(self._names):
            choice = SlotChoice(slot=slot)
            await children.start(name, "client", plan.client, choice, *self._learning)
        await self._wait_until_ready()
        await self._calibrate()
        print(f"ready: {plan.url}")
        print(f"aggregator: {plan.client.aggregator}")
        print(f"metrics: {plan.metrics_url}", flush=True)
        self._print_hints(min(samples.rglob("*.png")))
        await self._keep()

    async def _samples(self) -> Path:
        data, state = self._plan.client.data or "", self._plan.client.state
        samples = self._plan.gateway.samples
        assert samples
        if not any(samples.rglob("*.png")):
            job = partial(ensure_samples, data, state, samples)
            await run_in_child(job, lambda done: None, name=f"writing to the state folder {state}")
        return samples

    def _raise_if_any_ended(self) -> None:
        for child in self._children.all:
            if child.ended.done():
                raise Unavailable(child.failure())

    async def _wait_for_aggregator(self) -> None:
        while True:
            self._raise_if_any_ended()
            try:
                _, writer = await asyncio.open_connection("127.0.0.1", self._plan.aggregator.port)
                return writer.close()
            except OSError:
                await asyncio.sleep(0.05)

    async def _clients(self) -> list[dict[str, Any]]:
        try:
            reply = await asyncio.to_thread(self._gateway.json, "GET", "/v1/clients")
        except Unavailable:
            return []
        return [client for client in reply["clients"] if client["name"] in self._names]

    async def _wait_until_ready(self) -> None:
        with progress("training") as update:
            while True:
                self._raise_if_any_ended()
                clients = await self._clients()
                if left_out := next(
                    (c for c in clients if c["model_id"] and not any(c["counts"])), None
                ):
                    raise InvalidInput(f"--classes has no class of {left_out['name']}; add some")
                # An earlier calibration may hold some back, and calibrating sees to that.
                ready = sum(client["state"] != "training" for client in clients)
                if ready == len(self._names):
                    return
                done = sum(client["progress"] for client in clients) / len(self._names)
                update(done, f"({ready} of {len(self._names)} clients ready)")
                await asyncio.sleep(_POLL_SECONDS)

    async def _calibrate(self) -> None:
        """The network serves without it too, so no failure of this stops the start."""
        plan, state = self._plan, self._plan.client.state
        remote = Remote(url=plan.url, api_key=plan.gateway.api_key, ca=plan.ca)
        job = partial(calibrate_itself, remote, plan.client.data or "", state, state)
        try:
            with progress("calibrating") as update:
                news = await run_in_child(job, lambda done: update(done, ""), name="calibrating")
        except CoinferError as error:
            news = f"Not calibrated: {error}."
        print(news, file=sys.stderr, flush=True)

    def _print_hints(self, sample: Path) -> None:
        plan = self._plan
        access = ' -H "Authorization: Bearer $COINFER_API_KEY"' if plan.gateway.api_key else ""
        access += f" --cacert {shlex.quote(str(plan.ca))}" if plan.ca else ""
        flags, _ = to_command_line(plan.client, *self._learning)
        if plan.client.join_token:
            (file := self._logs / "join-token").unlink(missing_ok=True)
            file.touch(mode=0o600)
            file.write_text(plan.client.join_token.get_secret_value())
            flags += ["--join-token-file", str(file)]
        add = shlex.join([_program(), "client", *flags])
        image = shlex.quote(f"image=@{sample}")
        print(
            f"\nTry:           curl{access} -F {image} {plan.url}/v1/predict",
            f"Dashboard:     {plan.url}",
            f"Add a client:  {add}",
            f"Logs are in {self._logs}. Ctrl-C stops the network.",
            sep="\n",
            file=sys.stderr,
            flush=True,
        )

    async def _keep(self) -> None:
        """A killed client stays dead, as anyone may leave. The two others are the network."""
        living = {child.ended: child for child in self._children.all}
        while True:
            ended, _ = await asyncio.wait(living, return_when=asyncio.FIRST_COMPLETED)
            for child in map(living.pop, ended):
                if child.name in ("aggregator", "gateway"):
                    raise Unavailable(child.failure())
                print(child.failure(), file=sys.stderr, flush=True)


def _program() -> str:
    """`coinfer` as it was called, since its folder need not be on the path."""
    return sys.argv[0] if Path(sys.argv[0]).name == "coinfer" else "coinfer"
