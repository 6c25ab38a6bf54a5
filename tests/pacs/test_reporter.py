"""The spool and the reporter, with doubles for the SDK and the archive that fail at will."""

import errno
import os
import stat
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread

from coinfer.errors import BadImage, InvalidInput, TooLarge, Unauthorized, Unavailable
from coinfer_pacs import records
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.receiver import INVALID, OUT_OF_RESOURCES, STORED, UNREADABLE, Receiver
from coinfer_pacs.reporter import Reporter
from coinfer_pacs.routing import Router, Rule
from coinfer_pacs.settings import PacsSettings
from coinfer_pacs.spool import Spool
from tests.network import wait_for
from tests.pacs.hospital import (
    ROOT_UID,
    decisions,
    encoded,
    image,
    referenced,
    replaced,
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

    def restart(self, quiet=0):
        if self.spool:
            self.spool._claim.close()
        self.spool = Spool(self.folder, self.limit, quiet, keep=0)
        metrics = self.metrics = PacsMetrics(self.spool)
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
    assert len(left) < 600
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
    assert not any(path.read_bytes() for path in adapter.files())


@pytest.mark.parametrize("failing", ["fsync", "open"])
@pytest.mark.parametrize("then", ["restart", "erase"])
def test_an_image_that_a_failing_disk_refused_is_not_forgotten(
    tmp_path, monkeypatch, failing, then
):
    """A full disk still takes an empty file, and one that takes nothing may come back."""

    def fail(*arguments, **options):
        raise OSError(errno.EIO, "Input/output error")

    adapter = Adapter(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, failing, fail)
        patch.setattr(os, "mkdir", fail)
        assert adapter.send(image(1, 1)) == [OUT_OF_RESOURCES]
    if failing == "open":
        adapter.spool.write_marks()
    if then == "erase":
        assert adapter.work() == []
        adapter.spool.erase_old_images()
    adapter.restart()
    assert adapter.send(image(1, 2)) == [STORED]
    assert summary(adapter.work()[0]).startswith("INCONCLUSIVE: the assessment lacks 1 of")


def test_the_adapter_outlasts_a_read_only_disk_and_then_writes_its_marks(
    tmp_path, monkeypatch, caplog
):
    def fail(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    adapter, stop = Adapter(tmp_path), Event()
    adapter.send(image(1, 1))
    adapter.work()
    with monkeypatch.context() as patch:
        for call in "open", "mkdir", "unlink":
            patch.setattr(os, call, fail)
        assert adapter.send(image(2, 1)) == [OUT_OF_RESOURCES]
        (running := Thread(target=adapter.reporter.run, args=[stop], daemon=True)).start()
        wait_for(lambda: "cannot be emptied" in caplog.text or not running.is_alive())
    assert running.is_alive()
    wait_for(lambda: not adapter.spool.studies())
    stop.set()
    running.join()
    adapter.restart()
    adapter.send(image(2, 2))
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


def test_invalid_uids_are_refused_and_become_no_paths(tmp_path):
    adapter = Adapter(tmp_path / "state")
    for keyword in "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID":
        assert adapter.send(image(1, 1, **{keyword: "../../../out"})) == [INVALID]
    assert adapter.send(image(1, 1, SOPClassUID="1.2.%40", Modality="DOC")) == [INVALID]
    assert adapter.receiver.take(b"no DICOM") == UNREADABLE
    assert [path.name for path in tmp_path.rglob("*out*")] == adapter.work() == []


def covered(reports):
    """Each one's patient and the numbers of its images."""
    return sorted((r.PatientID, *sorted(int(uid[-1]) for uid in referenced(r))) for r in reports)


def test_two_patients_under_one_study_get_a_report_each_and_neither_is_cleared(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1, PatientID=None), image(1, 2, PatientID="../other"))
    reports = adapter.work()
    assert covered(reports) == covered(adapter.standing()) == [("", 1), ("../other", 2)]
    assert all(summary(report).startswith("INCONCLUSIVE") for report in reports)
    assert len({report.SeriesInstanceUID for report in reports}) == 2
    adapter.send(image(1, 3, PatientID="third"))
    assert covered(adapter.work()) == [("third", 3)]


@pytest.mark.parametrize("first_is", ["waiting", "reported", "erased"])
def test_a_study_with_a_corrected_patient_id_keeps_one_report(tmp_path, first_is):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1), image(1, 2))
    earlier = [] if first_is == "waiting" else adapter.work()
    if first_is == "erased":
        adapter.spool.erase_old_images()
    adapter.send(image(1, 1, PatientID="right"), image(1, 2, PatientID="right"))
    adapter.restart()
    (report,) = adapter.work()
    assert (covered(adapter.standing()), report.CompletionFlag) == ([("right", 1, 2)], "COMPLETE")
    assert replaced(report) == {each.SOPInstanceUID for each in earlier}
    assert ("another patient id" in texts(report, "Comment")[0]) == bool(earlier)


def test_a_misfiled_image_leaves_the_report_of_the_wrong_patient(tmp_path):
    adapter = Adapter(tmp_path)
    adapter.send(image(1, 1, PatientID="a"), image(1, 2, PatientID="a"))
    adapter.work()
    adapter.send(image(1, 2, PatientID="b"))
    adapter.work()
    assert covered(adapter.standing()) == [("a", 1), ("b", 2)]


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(1, 3), st.sampled_from("abc"))
        | st.sampled_from(["work", "erase", "restart", "refuse"]),
        max_size=14,
    )
)
def test_however_ids_change_no_report_mixes_patients_and_a_whole_resend_leaves_one(events):
    with tempfile.TemporaryDirectory() as folder:
        adapter, patients = Adapter(Path(folder)), {}
        for event in [*events, "work", (1, "a"), (2, "a"), (3, "a"), "work"]:
            if event == "restart":
                adapter.restart()
            elif event == "refuse":
                adapter.send(image(1, 3, PatientID="b", SeriesInstanceUID=None))
            elif event in ("work", "erase"):
                for patient, *numbers in covered(adapter.work()):
                    assert {patients[number] for number in numbers} == {patient}
                adapter.restart()
                assert adapter.work() == []
                if event == "erase":
                    adapter.spool.erase_old_images()
            else:
                number, patients[number] = event
                adapter.send(image(1, number, PatientID=patients[number]))
        assert covered(adapter.standing()) == [("a", 1, 2, 3)]
        assert adapter.standing()[0].CompletionFlag == "COMPLETE"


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


@pytest.fixture
def wait(monkeypatch):
    """A function that puts the date forward by some seconds."""

    def wait(seconds):
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + seconds)

    return wait


@pytest.mark.parametrize("event", ["restart", "resend"])
def test_patience_runs_on_through_restarts_and_resends(tmp_path, wait, event):
    adapter = Adapter(tmp_path, patience=3600)
    adapter.failures[""] = Unavailable
    adapter.send(image(1, 1))
    for _ in range(4):
        assert adapter.work() == []
        wait(1000)
        adapter.restart() if event == "restart" else adapter.send(image(1, 1))
    assert summary(adapter.work()[0]).startswith("NOT ASSESSED")
    assert adapter.metrics.registry.get_sample_value("coinfer_pacs_longest_wait_seconds") >= 4000
    adapter.failures.clear()
    adapter.work()
    adapter.failures[""] = Unavailable
    adapter.send(image(1, 2))
    assert adapter.work() == []


def test_an_overdue_study_waits_for_no_quiet_after_a_restart_and_is_asked_for_a_week(
    tmp_path, wait
):
    adapter = Adapter(tmp_path, quiet=600, patience=3600)
    adapter.failures[""] = Unavailable
    adapter.send(image(1, 1))
    for seconds, is_due in (1000, False), (30 * 86400, True):
        wait(seconds)
        adapter.restart(quiet=600)
        (study,) = adapter.spool.studies()
        assert (study.due <= time.monotonic()) == is_due
    assert summary(adapter.work()[0]).startswith("NOT ASSESSED")
    for is_asked_again in True, False:
        wait(4 * 86400)
        assert (adapter.work(), study.due is not None) == ([], is_asked_again)


def test_a_study_that_kills_the_adapter_gets_its_report_and_holds_up_no_other(tmp_path):
    adapter = Adapter(tmp_path, [Rule(modality="OP", task="eyes"), Rule(task="skin")])
    adapter.failures["eyes"] = Killed
    adapter.send(image(1, 1, Modality="OP"))
    for _ in range(3):
        with pytest.raises(Killed):
            adapter.work()
        adapter.restart()
    adapter.send(image(2, 1))
    notice, other = adapter.work()
    assert (summary(notice)[:12], other.CompletionFlag) == ("NOT ASSESSED", "COMPLETE")
    adapter.failures.clear()
    assert list(map(replaced, adapter.work())) == [{notice.SOPInstanceUID}]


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
    name, sample = "d0a09057f64f59ae651d7fc049198590.json", SAMPLES / f"study-{version}.json"
    (adapter.folder / "records" / name).write_bytes(sample.read_bytes())
    adapter.send(image(1, 1))
    assert adapter.work() == []
    adapter.send(image(1, 2))
    assert list(map(replaced, adapter.work())) == [{"2.25.321389100178298512330555388280994231596"}]
