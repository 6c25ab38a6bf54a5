"""Before an aggregator starts: fill its encoder folder, if COINFER_RECIPE builds on an encoder.

    python -m ensure_encoder FOLDER [AGGREGATORS POD]

Replicas must offer one digest, and two machines may round an export differently. So with
AGGREGATORS, a HOST:PORT that resolves to all, one replica makes it and the others copy it.
"""

import asyncio
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import grpc

from coinfer.core.storage import write_file
from coinfer.learning.encoders import make_encoder
from coinfer.models.encoder_folder import DEFAULT_ENCODER, MANIFEST
from coinfer.transport.access import ServiceToken
from coinfer.transport.addresses import join_address, split_address
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.channels import credentials, open_channel
from coinfer.v1.aggregator_pb2 import WatchRequest
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub


async def copy_from_peer(target: str, is_first: bool, store: Path) -> Path | None:
    """None if it falls to this replica: it is the first to start, or the first to be updated."""
    token = ServiceToken(service_token_file=os.environ.get("COINFER_SERVICE_TOKEN_FILE"))
    metadata, (host, port) = credentials(token.service_token), split_address(target)
    while True:
        try:
            peers = {found[4][0] for found in socket.getaddrinfo(host, port)}
        except socket.gaierror:
            peers = set()
        answered = False
        for peer in peers:
            async with open_channel(join_address(peer, port)) as channel:
                watch = AggregatorStub(channel).Watch(WatchRequest(), timeout=10, metadata=metadata)
                try:
                    tasks, answered = (await watch.read()).tasks, True
                except grpc.aio.AioRpcError:
                    continue
                link = AggregatorLink(peer, channel, metadata)
                for task in tasks:
                    if digest := task.status.encoder.digest:
                        return (await link.encoder(task.name, digest, store, gpu=True)).path
        if is_first or answered:
            return None
        print("waiting for another aggregator's encoder", file=sys.stderr)
        await asyncio.sleep(5)


def main(folder: Path, aggregators: str = "", pod: str = "") -> None:
    wanted = os.environ.get("COINFER_RECIPE") in ("ridge", "backbone")
    if not wanted or (folder / MANIFEST).exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        store, is_first = Path(scratch), pod.endswith("-0")
        made = asyncio.run(copy_from_peer(aggregators, is_first, store)) if aggregators else None
        made = made or make_encoder(DEFAULT_ENCODER, store / "made").path
        # The folder may be a mount, which no rename can replace. So the manifest goes last.
        folder.mkdir(exist_ok=True)
        for path in set(made.iterdir()) - {made / MANIFEST}:
            shutil.copyfile(path, folder / path.name)
        write_file(folder / MANIFEST, (made / MANIFEST).read_bytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
