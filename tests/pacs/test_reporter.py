"""The spool and the reporter, with doubles for the SDK and the archive that fail at will."""

import errno
import os
import stat
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread

from coinfer.errors import BadImage, InvalidInput, TooLarge, Unauthorized, Unavailable
from coinfer_pacs import receiver, records
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.peers import Trust
from coinfer_pacs.receiver import INVALID, OUT_OF_RESOURCES, STORED, UNREADABLE, Receiver
from coinfer_pacs.reporter import Reporter
from coinfer_pacs.routing import Router, Rule
from coinfer_pacs.settings import PacsSettings
from coinfer_pacs.spool import Spool
from tests.pacs.hospital import (
    ROOT_UID,
    decisions,
    encoded,
    image,
    referenced,
    replaced,
    storescu,
    texts,
)
from tests.pacs.test_report import NORMAL

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIZE = len(encoded(image(1, 1)))
SAMPLES = Path(__file__).parents[1] / "compatibility/samples"


class Killed(BaseException):
    pass


class Adapter:
    def __init__(self, folder, rules=None, room=100, quiet=3600, **options):
        self.folder, self.router, self.limit = folder / "pacs", Router(rules), room * SIZE
        self.settings = PacsSettings(send_to="", quiet=quiet, **options)
        self.reports, self.asked, self.failures, self.spool = {}, [], {}, None
        self.prediction, self.archive = NORMAL, "up"
        self.restart()

    def restart(self):
        self.spool = self.receiver = self.reporter = None
        self.spool = Spool(self.folder, self.limit, 0, keep=0)
        metrics = PacsMetrics(self.spool)
        self.receiver = Receiver(self.spool, self.router, metrics)
        self.reporter = Reporter(self.settings, self.spool, self.router, self.ask, self, metrics)

    def ask(self, task, files):
        self.asked.append(task)
        if task in self.failures:
            raise self.failures[task]("it failed")
        if any("PixelData" not in dcmread(file) for file in files):
            raise BadImage("it is damaged")
        return replace(self.prediction, task=task, request_id=str(len(self.asked)))

    def store(self, report):
        if self.archive == "down":
            raise Unavailable("the archive is away")
        assert self.reports.setdefault(report.SOPInstanceUID, report) == report
        if self.archive == "kills":
            raise Killed

    def send(self, *images):
        return [self.receiver.take(encoded(each)) for each in images]

    def work(self):
        """One round, whatever is due. Returns the new reports."""
        before = len(self.reports)
        for study in self.spool.studies():
            if study.due is not None:
                self.reporter.attend(study)
        return list(self.reports.values())[before:]

    def standing(self):
        gone = set().union(*map(replaced, self.reports.values()))
        return [report for uid, report in self.reports.items() if uid not in gone]

    def files(self):
        return [path for path in self.folder.rglob("*") if path.is_file()]


def summary(report):
    return " ".join(texts(report, "Summary"))


def damaged(*arguments):
    del (file := image(*arguments)).PixelData
    return file


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.sampled_from([1, 2, 3, "up", "down", "kills", "restart", "erase"]), max_size=12))
def test_whatever_happens_one_report_covers_all_and_no_state_gets_two(events):
    with tempfile.TemporaryDirectory() as folder:
        adapter = Adapter(Path(folder))
        for event in events:
            if isinstance(event, int):
                assert adapter.send(image(1, event)) == [STORED]
            elif event == "restart":
                adapter.restart()
            elif event == "erase":
                adapter.spool.erase_old_images()
            else:
                adapter.archive = event
                with suppress(Killed):
                    adapter.work()
                if event == "kills":
                    adapter.restart()
        adapter.archive = "up"
        adapter.work()
        sent = {image(1, event).SOPInstanceUID for event in events if isinstance(event, int)}
        assert set().union(*map(referenced, adapter.standing())) == sent
        adapter.send(*(image(1, number) for number in (1, 2, 3)))
        adapter.work()
        (last,) = adapter.standing()
        assert (len(referenced(last)), last.CompletionFlag) == (3, "COMPLETE")
        states = [frozenset(referenced(report)) for report in adapter.reports.values()]
        assert len(set(states)) == len(states)


def test_the_spool_is_private_and_keeps_no_patient_data_once_emptied(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1))
    for path in adapter.folder, *adapter.folder.glob("*/*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    with pytest.raises(InvalidInput, match="its own --state"):
        Spool(adapter.folder, 1, 1, 1)
    adapter.spool.erase_old_images()
    (report,) = adapter.work()
    adapter.spool.erase_old_images()
    left = "".join(f"{path.name} {path.read_text()}" for path in adapter.files()).lower()
    assert len(left) < 400
    assert not any(word in left for word in ("secret", ROOT_UID, report.SOPInstanceUID, "normal"))
    adapter.restart()
    adapter.spool.erase_old_records()
    (record,) = adapter.folder.glob("records/*")
    adapter.send(image(1, 1))
    assert (adapter.work(), len(adapter.asked)) == ([], 1)
    adapter.spool.erase_old_images()
    os.utime(record, (0, 0))
    adapter.spool.erase_old_records()
    assert [path.name for path in adapter.files()] == ["lock"]


def test_a_late_image_without_the_others_hides_no_report(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1))
    adapter.work()
    adapter.spool.erase_old_images()
    adapter.send(image(1, 2))
    (late,) = adapter.work()
    assert (replaced(late), decisions(late)) == (set(), {"normal": "unsure"})
    assert "still stands" in texts(late, "Comment")[0]


def test_a_full_spool_refuses_and_only_reported_images_make_way(tmp_path):
    adapter = Adapter(tmp_path, room=2)
    statuses = adapter.send(image(1, 1), image(1, 2), image(1, 2), image(2, 1))
    assert statuses == [STORED, STORED, STORED, OUT_OF_RESOURCES]
    (first,) = adapter.work()
    assert (len(referenced(first)), first.CompletionFlag) == (2, "COMPLETE")
    assert adapter.send(image(2, 2)) == [STORED]
    assert "lacks 1 of" in summary(adapter.work()[0])
    assert adapter.send(image(2, 1)) == [STORED]
    assert [each.CompletionFlag for each in adapter.work()] == ["COMPLETE"]
    assert len(adapter.standing()) == 2
    assert sum(path.stat().st_size for path in adapter.folder.glob("images/*")) == 2 * SIZE


def test_an_image_that_is_not_on_the_disk_is_not_acknowledged(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    adapter = Adapter(tmp_path)
    monkeypatch.setattr(os, "fsync", fail)
    assert adapter.send(image(1, 1)) == [OUT_OF_RESOURCES]
    assert [path.name for path in adapter.files()] == ["lock"]
    monkeypatch.undo()
    assert adapter.send(image(1, 2)) == [STORED]
    assert summary(adapter.work()[0]).startswith("INCONCLUSIVE: the assessment lacks 1 of")


def test_a_late_image_that_is_refused_takes_back_a_clearance(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1))
    assert "Not flagged" in summary(adapter.work()[0])
    for _ in range(2):
        assert adapter.send(image(1, 2, SeriesInstanceUID=None)) == [INVALID]
        adapter.work()
        adapter.restart()
    (standing,) = adapter.standing()
    assert (standing.CompletionFlag, len(adapter.reports)) == ("PARTIAL", 2)
    assert summary(standing).startswith("INCONCLUSIVE: the assessment lacks 1 of")
    adapter.send(image(1, 2))
    adapter.work()
    assert [each.CompletionFlag for each in adapter.standing()] == ["COMPLETE"]


def test_a_clearance_is_taken_back_after_an_outage_too(tmp_path):
    adapter = Adapter(tmp_path, [Rule(task="eyes")], patience=0)
    adapter.send(image(1, 1))
    adapter.work()
    adapter.failures["eyes"] = Unavailable
    assert adapter.send(image(1, 2, SeriesInstanceUID=None)) == [INVALID]
    adapter.work()
    adapter.failures.clear()
    adapter.work()
    (standing,) = adapter.standing()
    assert "INCONCLUSIVE" in summary(standing)


def test_the_log_tells_an_image_that_is_too_large_from_a_damaged_one(tmp_path, caplog):
    adapter = Adapter(tmp_path)
    adapter.send(damaged(1, 1))
    adapter.work()
    assert "too large" not in caplog.text
    adapter.failures[""] = TooLarge
    adapter.send(image(2, 1))
    assert summary(adapter.work()[0]).startswith("NOT ASSESSED")
    assert "too large" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("proposal", ["-xe", "-xi"])
def test_an_instance_past_the_limit_is_cut_off_and_missed(tmp_path, monkeypatch, proposal):
    monkeypatch.setattr(receiver, "MOST_BYTES", 200_000)
    adapter = Adapter(tmp_path, room=10_000)
    server = adapter.receiver.listen("127.0.0.1", 0, "COINFER", Trust("127.0.0.1"))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    film = image(1, 2, frames=["red"] * 2)
    film.PixelData = bytes(20_000_000)
    try:
        printed = storescu(server.server_address[1], tmp_path, image(1, 1), film, proposal=proposal)
    finally:
        receiver.hang_up(server)
        server.server_close()
    assert (printed.count("(Success)"), "Store Failed" in printed) == (1, True)
    assert adapter.spool.used < 2 * SIZE
    assert summary(adapter.work()[0]).startswith("INCONCLUSIVE: the assessment lacks 1 of")


def test_invalid_uids_are_refused_and_become_no_paths(tmp_path):
    adapter = Adapter(tmp_path / "state")
    for keyword in "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID":
        assert adapter.send(image(1, 1, **{keyword: "../../../out"})) == [INVALID]
    assert adapter.send(image(1, 1, SOPClassUID="1.2.%40", Modality="DOC")) == [INVALID]
    assert adapter.receiver.take(b"no DICOM") == UNREADABLE
    assert [path.name for path in tmp_path.rglob("*out*")] == adapter.work() == []


def test_two_patients_under_one_study_get_a_report_each(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1), image(1, 2, PatientID="../other"))
    found = {report.PatientID: len(referenced(report)) for report in adapter.work()}
    assert found == {"secret-id": 1, "../other": 1}


def test_an_unreadable_image_is_named_and_a_sound_copy_replaces_the_report(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1), damaged(1, 2), damaged(2, 1))
    partly, wholly = adapter.work()
    assert summary(partly).startswith("INCONCLUSIVE: 1 of the images could not be read")
    assert summary(wholly).startswith("NOT ASSESSED: the images could not be read")
    adapter.send(damaged(1, 2), damaged(2, 1))
    assert adapter.work() == []
    adapter.send(image(1, 2))
    assert list(map(replaced, adapter.work())) == [{partly.SOPInstanceUID}]


@pytest.mark.parametrize(
    ("failure", "options", "is_reported"),
    [
        (Unavailable, {"quiet": 1e-9}, False),
        (Unavailable, {"patience": 0}, True),
        (Unauthorized, {}, False),
        (Unauthorized, {"quiet": 1e-9}, True),
        (KeyError, {"quiet": 1e-9}, True),
    ],
)
def test_a_failing_task_is_waited_for_and_then_reported(tmp_path, failure, options, is_reported):
    rules = [Rule(modality="OP", task="eyes"), Rule(task="skin")]
    adapter = Adapter(tmp_path, rules, **options)
    adapter.failures["eyes"] = failure
    adapter.send(image(1, 1), image(1, 2, Modality="OP"))
    notices = adapter.work() + adapter.work()
    adapter.spool.erase_old_images()
    assert [summary(each)[:18] for each in notices] == ["eyes: NOT ASSESSED"] * is_reported
    assert adapter.reporter.is_held_up
    adapter.failures.clear()
    (report,) = adapter.work()
    assert (texts(report, "Task"), report.CompletionFlag) == (["eyes", "skin"], "COMPLETE")
    assert (adapter.standing(), adapter.asked.count("skin")) == ([report], 1)
    assert not adapter.reporter.is_held_up


def test_a_network_that_is_still_coming_back_is_asked_once_more(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.failures[""] = Unavailable
    adapter.send(image(1, 1))
    adapter.work()
    adapter.failures, adapter.prediction = {}, replace(NORMAL, calibration="stale")
    assert adapter.work() == []
    assert "the calibration is stale" in summary(adapter.work()[0])


@pytest.mark.parametrize("version", range(1, records.FORMAT_VERSION + 1))
def test_a_record_of_each_release_still_knows_its_images_and_its_report(tmp_path, version):
    adapter = Adapter(tmp_path)
    name, sample = "ac1525518d5d093150a0cbf25fdabb7a.json", SAMPLES / f"study-{version}.json"
    (adapter.folder / "records" / name).write_bytes(sample.read_bytes())
    adapter.send(image(1, 1))
    assert adapter.work() == []
    adapter.send(image(1, 2))
    assert list(map(replaced, adapter.work())) == [{"2.25.264333901796551482975659169578420949069"}]
