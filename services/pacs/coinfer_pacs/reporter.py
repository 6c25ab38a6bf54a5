"""Taking each quiet study to its report, one step at a time, any of which may be repeated."""

import base64
import io
import logging
import math
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import dcmread
from pydicom.errors import InvalidDicomError

from coinfer.errors import CoinferError, Unavailable
from coinfer_pacs.asking import Answer, Ask, answer
from coinfer_pacs.instances import Instance, read_header
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.peers import Archive
from coinfer_pacs.privacy import describe, warn
from coinfer_pacs.reading import OUTAGES
from coinfer_pacs.records import ANYONE, Record
from coinfer_pacs.report import write_report
from coinfer_pacs.routing import Router
from coinfer_pacs.settings import PacsSettings
from coinfer_pacs.spool import Spool, Study

log = logging.getLogger(__name__)

ASKING_SECONDS = 7 * 86400
"""A study that gets no answer for this long is left with the report that says so."""
_TICK_SECONDS, _SWEEP_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 3600, 60
_MOST_CUT_SHORT, _ASIDE_SECONDS = 3, 3600
"""A study that may be what kills the adapter is set aside, so that the others get their reports."""

_Tasks = dict[str, dict[Instance, Path]]
"""Each task's images, of one patient."""


@dataclass
class _Progress:
    """Of the work on a study since its last arrival."""

    arrivals: int
    started: float = field(default_factory=time.monotonic)
    answers: dict[str, dict[str, Answer]] = field(default_factory=dict)
    """By patient and task."""
    trouble: str = ""
    has_failed: bool = False


@dataclass
class Reporter:
    settings: PacsSettings
    spool: Spool
    router: Router
    ask: Ask
    archive: Archive
    metrics: PacsMetrics
    _progress: dict[Study, _Progress] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Other studies get a new quiet time, in which a sender that was cut off can go on.
        for study in self.spool.studies():
            if time.time() > study.arrived + self.settings.quiet + self.settings.patience:
                self.spool.schedule(study, study.arrivals, 0)

    @property
    def is_held_up(self) -> bool:
        return any(progress.trouble for progress in list(self._progress.values()))

    def run(self, stop: threading.Event) -> None:
        next_sweep = 0.0
        while not stop.is_set():
            now = time.monotonic()
            self.spool.write_marks()
            try:
                if now >= next_sweep:
                    next_sweep = now + _SWEEP_SECONDS
                    self.spool.erase_old_records()
                self.spool.erase_old_images()
            except OSError as error:
                # A restart would lose the marks that this disk has refused.
                warn(f"the spool cannot be emptied: {describe(error)}")
            due = {each: when for each in self.spool.studies() if (when := each.due) is not None}
            if due and due[first := min(due, key=due.__getitem__)] <= now:
                self.attend(first)
            else:
                stop.wait(_TICK_SECONDS)

    def attend(self, study: Study) -> None:
        sizes, arrivals = self.spool.contents(study)
        progress = self._progress.get(study)
        if not progress or progress.arrivals != arrivals:
            progress = self._progress[study] = _Progress(arrivals)
        try:
            pause = self._advance(study, sizes, progress)
        except Exception as error:
            pause = self._held_up(progress, error)
        if pause is None:
            del self._progress[study]
        self.spool.schedule(study, arrivals, pause)

    def _held_up(self, progress: _Progress, error: Exception) -> float:
        if (trouble := describe(error)) != progress.trouble:
            log.warning("a study waits: %s", trouble)
        progress.trouble = trouble
        pause = max((time.monotonic() - progress.started) / 4, 1)
        asked_for: float = getattr(error, "retry_after", None) or 0
        return max(min(pause, _LONGEST_PAUSE_SECONDS), asked_for)

    def _advance(self, study: Study, sizes: dict[str, int], progress: _Progress) -> float | None:
        """The seconds after which to go on, or None if nothing is left to do."""
        record = self._deliver(study, self.spool.record(study))
        tasks_of, passed_over = self._sort(study, sizes)
        patients = dict.fromkeys(sizes.keys() - passed_over, ANYONE) | record.patients
        for patient, tasks in tasks_of.items():
            patients |= {image.key: patient for images in tasks.values() for image in images}
        if patients != record.patients:
            record.patients = patients
            self.spool.save(study, record)
        count = len(patients.keys() - passed_over)
        pauses = [
            self._report(study, record, progress, patient, tasks, count)
            for patient, tasks in tasks_of.items()
        ]
        pause = min((each for each in pauses if each is not None), default=None)
        if pause is None and record.waits_since:
            record.waits_since = None
            self.spool.save(study, record)
        return pause

    def _report(
        self,
        study: Study,
        record: Record,
        progress: _Progress,
        patient: str,
        tasks: _Tasks,
        count: int,
    ) -> float | None:
        """As `_advance`, for one patient. `count` is that of all the study's images."""
        files = {image: file for images in tasks.values() for image, file in images.items()}
        has_changed = record.has_changed(patient)
        is_assessed = record.has_assessed(patient, {image.key for image in files})
        if is_assessed and not has_changed:
            return None
        study.waits_since = record.waits_since = record.waits_since or min(
            study.arrived + self.settings.quiet, time.time()
        )
        answers = self._answers(study, record, progress, patient, tasks)
        errors = [each.error for each in answers if each.error]
        if errors:
            # A refusal, such as of a key, seldom passes by itself, so it is reported sooner.
            is_outage = all(isinstance(error, OUTAGES) for error in errors)
            patience = min(self.settings.patience, math.inf if is_outage else self.settings.quiet)
            progress.has_failed = True
            # A notice for images that have their report would never be asked about again.
            must_wait = is_assessed and is_outage
            if must_wait or (time.time() < study.waits_since + patience and not _is_aside(record)):
                return self._held_up(progress, errors[0])
        elif progress.has_failed and any(map(_is_short_of_sites, answers)):
            # A network comes back site by site, and the first should not answer the whole backlog.
            progress.has_failed, progress.answers = False, {}
            return self.settings.quiet
        header = read_header(next(iter(files.values())))
        # Only now, as a file may have been replaced by one with another patient id.
        if self.spool.contents(study)[1] != progress.arrivals:
            return 0
        assessed = {image.key for each in answers for image in each.assessed}
        if has_changed or not record.has_assessed(patient, assessed):
            report = write_report(header, list(files), answers, count - len(files), record)
            record.add_report(patient, assessed)
            record.unsent = base64.b64encode(report).decode()
            self.spool.save(study, record)
            self._deliver(study, record)
        latest = max(study.arrived, *(each.written for each in record.standing.values()))
        if errors and time.time() < latest + ASKING_SECONDS:
            return self._held_up(progress, errors[0])
        return None

    def _sort(self, study: Study, sizes: dict[str, int]) -> tuple[dict[str, _Tasks], set[str]]:
        """Each patient's images, and the keys of those that changed rules no longer want."""
        tasks_of: dict[str, _Tasks] = defaultdict(lambda: defaultdict(dict))
        passed_over = set()
        for key in sorted(sizes):
            file = self.spool.path(study.key, key)
            # The mark of a refused image is no DICOM file, and counts as lacking, as do lost ones.
            with suppress(FileNotFoundError, EOFError, InvalidDicomError):
                image = Instance.of(read_header(file))
                if (task := self.router.task_of(image)) is None:
                    passed_over.add(key)
                else:
                    tasks_of[image.patient_key][task][image] = file
        return tasks_of, passed_over

    def _answers(
        self, study: Study, record: Record, progress: _Progress, patient: str, tasks: _Tasks
    ) -> list[Answer]:
        """One for each task. Those that have answered before are not asked again."""
        if _is_aside(record) and not progress.has_failed:
            cause = f"the adapter has stopped {record.cut_short} times while it asked; see its log"
            error = CoinferError(cause, retry_after=_ASIDE_SECONDS)
            return [Answer(task, error=error) for task in sorted(tasks)]
        answers = progress.answers.setdefault(patient, {})
        record.cut_short += 1
        self.spool.save(study, record)
        for task in sorted(tasks):
            if task not in answers or answers[task].error:
                answers[task] = self._answer(task, tasks[task])
        record.cut_short = 0
        self.spool.save(study, record)
        return list(answers.values())

    def _answer(self, task: str, images: dict[Instance, Path]) -> Answer:
        started = time.monotonic()
        result = answer(self.ask, task, images)
        self._count("ask", started, result.error)
        if prediction := result.prediction:
            self.metrics.batch_images.observe(count := len(result.assessed))
            source = f"task {result.task!r}, snapshot {prediction.snapshot!r}"
            log.info("request %s: %d images, %s", prediction.request_id, count, source)
        if result.unreadable:
            log.warning("%d images of a study cannot be read", len(result.unreadable))
        return result

    def _deliver(self, study: Study, record: Record) -> Record:
        if record.unsent:
            report = dcmread(io.BytesIO(base64.b64decode(record.unsent)))
            started = time.monotonic()
            try:
                self.archive.store(report)
            except Unavailable as error:
                self._count("send", started, error)
                raise
            self._count("send", started, None)
            record.unsent = None
            self.spool.save(study, record)
            self.metrics.reports.labels(completion := report.CompletionFlag.lower()).inc()
            log.info("stored a %s report", completion)
        return record

    def _count(self, route: str, started: float, error: Exception | None) -> None:
        status = getattr(error, "status", 500) if error else 200
        self.metrics.record(route, status, time.monotonic() - started)


def _is_aside(record: Record) -> bool:
    return record.cut_short >= _MOST_CUT_SHORT


def _is_short_of_sites(answer: Answer) -> bool:
    prediction = answer.prediction
    return bool(prediction and (prediction.missing_clients or prediction.calibration == "stale"))
