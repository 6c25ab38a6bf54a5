import asyncio
import gzip
import json
import resource
import signal
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.accounts.journal import Journal
from coinfer.accounts.query_log import QueryLog, SiteRecordSettings
from coinfer.accounts.usage import count_usage
from coinfer.core.origins import Origin, Origins
from coinfer.errors import BadFormat, Overloaded
from coinfer.transport.predictions import predict_request, unpack_origins
from coinfer.v1.client_pb2 import PredictRequest


def test_no_line_is_lost_to_any_kind_of_rotation(tmp_path):
    journal = Journal(file := tmp_path / "log", "--log")
    for rotate in (
        lambda: file.rename(tmp_path / "moved"),
        lambda: (file.rename(tmp_path / "created"), file.touch()),
        lambda: file.write_bytes(b""),
        file.unlink,
    ):
        journal.append(b"before\n")
        rotate()
        journal.append(b"after\n")
        assert file.read_bytes() == b"after\n"


def test_a_line_that_fits_only_in_part_is_taken_back(tmp_path):
    journal = Journal(file := tmp_path / "log", "--log")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    journal.append(first := b"x" * 2**20 + b"\n")
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(first) + 3, limits[1]))
    try:
        assert not journal.append(b"second\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert journal.append(b"third\n")
    assert file.read_bytes() == first + b"third\n"


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 9)), min_size=1), st.data())
def test_any_run_of_a_batch_reaches_a_client_with_its_own_users(requests, data):
    users = [user for user, images in requests for _ in range(images)]
    start = data.draw(st.integers(0, len(users) - 1))
    stop = data.draw(st.integers(start + 1, len(users)))
    origins = Origins([Origin(user, n, ["id"]) for user, n in requests]).of_images(start, stop)
    packed = PredictRequest.FromString(b"".join(predict_request({}, "", origins))).origins
    arrived = [o.user for o in unpack_origins(packed, stop - start).runs for _ in range(o.images)]
    assert sorted(arrived) == sorted(users[start:stop])
    assert [o[:2] for o in unpack_origins(packed, 999).runs] == [("(unknown)", 999)]


def test_a_burst_takes_few_lines_and_is_counted_exactly(tmp_path, caplog):
    file = tmp_path / "record"

    async def burst():
        record = QueryLog(SiteRecordSettings(record=file), "north")
        for number in range(100):
            record.note("default", [Origin("ann", 2, [str(number // 2)])], 200, "m")
        with pytest.raises(Overloaded), record.failures("default", [Origin("b\nob", 3, ["x"])]):
            raise Overloaded("capped")
        record.flush()

    with caplog.at_level("INFO"):
        asyncio.run(burst())
    assert [message.count("\n") for message in caplog.messages] == [0, 0]
    expected = [
        {"user": "ann", "requests": 50, "answered": 200, "unanswered": 0},
        {"user": "b\nob", "requests": 1, "answered": 0, "unanswered": 3},
    ]
    (packed := tmp_path / "record.gz").write_bytes(gzip.compress(file.read_bytes() + b'{"cut'))
    assert count_usage([file], ["user"]) == count_usage([packed], ["user"]) == expected
    assert count_usage([file], ["user"], until=date(2020, 1, 1)) == []


@pytest.mark.parametrize("content", ["a log\n", "[]\n", json.dumps({"format_version": 99})])
def test_another_kind_of_file_is_not_counted_as_nothing(tmp_path, content):
    (file := tmp_path / "log").write_text(content)
    with pytest.raises(BadFormat):
        count_usage([file], ["user"])
