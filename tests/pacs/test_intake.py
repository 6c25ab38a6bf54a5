"""The bounds on what senders hold in memory, made small, with DCMTK as the senders."""

import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Thread

import pytest

from coinfer.errors import Overloaded
from coinfer_pacs import intake
from coinfer_pacs.peers import Trust
from coinfer_pacs.receiver import hang_up
from tests.network import wait_for
from tests.pacs.hospital import call, encoded, image, storescu
from tests.pacs.test_reporter import SIZE, Adapter, summary

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def adapter(tmp_path):
    adapter = Adapter(tmp_path, room=1_000_000)
    server = adapter.receiver.listen("127.0.0.1", 0, "COINFER", Trust("127.0.0.1"))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    adapter.port = server.server_address[1]
    yield adapter
    hang_up(server)
    server.server_close()


def film(number, size):
    file = image(1, number, frames=["red"] * 2)
    file.PixelData = bytes(size)
    return file


def assert_lacks_one(adapter):
    (study,) = adapter.spool.studies()
    wait_for(lambda: len(study.sizes) == 2)
    assert adapter.spool.used < 2 * SIZE
    assert summary(adapter.work()[0]).startswith("INCONCLUSIVE: the assessment lacks 1 of")


@pytest.mark.parametrize("proposal", ["-xe", "-xi", "-xd"])
def test_an_instance_past_the_limit_is_refused_and_missed(adapter, tmp_path, monkeypatch, proposal):
    monkeypatch.setattr(intake, "MOST_BYTES", 200_000)
    printed = storescu(adapter.port, tmp_path, image(1, 1), film(2, 20_000_000), proposal=proposal)
    assert printed.count("(Success)") == 1
    assert_lacks_one(adapter)


def test_an_instance_whose_sender_breaks_off_is_missed(adapter, tmp_path):
    def pass_on(source, target, most):
        with suppress(OSError):
            while most > 0 and (data := source.recv(2**16)):
                target.sendall(data)
                most -= len(data)
            source.shutdown(socket.SHUT_RDWR)

    def break_off():
        with (
            relay.accept()[0] as near,
            socket.create_connection(("127.0.0.1", adapter.port)) as far,
        ):
            Thread(target=pass_on, args=[far, near, 10**9], daemon=True).start()
            pass_on(near, far, 500_000)
            far.shutdown(socket.SHUT_WR)

    with socket.create_server(("127.0.0.1", 0)) as relay:
        Thread(target=break_off, daemon=True).start()
        printed = storescu(relay.getsockname()[1], tmp_path, image(1, 1), film(2, 600_000))
    assert printed.count("(Success)") == 1
    assert_lacks_one(adapter)


@pytest.mark.slow
def test_senders_of_large_instances_take_turns_and_none_is_refused(adapter, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "SHARED_BYTES", 2_000_000)
    monkeypatch.setattr(intake, "OWN_BYTES", 100_000)
    monkeypatch.setattr(intake, "WAIT_SECONDS", 600)
    size, files = 12_000_000, [tmp_path / f"{number}.dcm" for number in range(12)]
    for number, file in enumerate(files):
        file.write_bytes(encoded(film(number, size)))

    def send(file):
        return call("storescu", "-R", "-aec", "COINFER", "127.0.0.1", adapter.port, file).returncode

    tracemalloc.start()
    try:
        with ThreadPoolExecutor(len(files)) as senders:
            assert not any(senders.map(send, files))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert adapter.spool.used > len(files) * size
    assert peak < 4 * size


def test_a_sender_that_finds_no_room_is_cut_off_but_a_small_image_passes(monkeypatch):
    monkeypatch.setattr(intake, "WAIT_SECONDS", 0)
    memory = intake.Memory()
    memory.take("large", intake.OWN_BYTES + intake.SHARED_BYTES)
    memory.take("other", intake.OWN_BYTES)
    with pytest.raises(Overloaded):
        memory.take("other", 1)
    memory.take("large", 1)
    memory.free("large")
    memory.take("other", 1)
