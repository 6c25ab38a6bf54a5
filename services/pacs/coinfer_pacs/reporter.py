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

from coinfer.errors import Unavailable
from coinfer_pacs.asking import Answer, Ask, answer
from coinfer_pacs.instances import Instance, read_header
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.peers import Archive
from coinfer_pacs.privacy import describe
from coinfer_pacs.reading import OUTAGES
from coinfer_pacs.records import Record
from coinfer_pacs.report import write_report
from coinfer_pacs.routing import Router
from coinfer_pacs.settings import PacsSettings
from coinfer_pacs.spool import Spool, Study

log = logging.getLogger(__name__)

ASKING_SECONDS = 7 * 86400
"""A study that gets no answer for this long is left with the report that says so."""
_TICK_SECONDS, _SWEEP_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 3600, 60


@dataclass
class _Progress:
    """Of the work on a study since its last arrival."""

    arrivals: int
    started: float = field(default_factory=time.monotonic)
    answers: dict[str, Answer] = field(default_factory=dict)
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

    @property
    def is_held_up(self) -> bool:
        return any(progress.trouble for progress in list(self._progress.values()))

    def run(self, stop: threading.Event) -> None:
        next_sweep = 0.0
        while not stop.is_set():
            now = time.monotonic()
            if now >= next_sweep:
                self.spool.erase_old_records()
                next_sweep = now + _SWEEP_SECONDS
            self.spool.erase_old_images()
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
        if record.has_assessed(sizes.keys()):
            return None
        tasks, passed_over = self._sort(study, sizes)
        files = {image: file for images in tasks.values() for image, file in images.items()}
        at_hand = {image.key for image in files}
        counted = (record.images | sizes.keys()) - passed_over
        has_grown = bool(counted - record.images)
        if not files or (record.has_assessed(at_hand) and not has_grown):
            return None
        for task, images in tasks.items():
            if task not in progress.answers or progress.answers[task].error:
                progress.answers[task] = self._answer(task, images)
        answers = list(progress.answers.values())
        errors = [each.error for each in answers if each.error]
        if errors:
            # A refusal, such as of a key, seldom passes by itself, so it is reported sooner.
            is_outage = all(isinstance(error, OUTAGES) for error in errors)
            patience = min(self.settings.patience, math.inf if is_outage else self.settings.quiet)
            progress.has_failed = True
            # A notice for images that have their report would never be asked about again.
            must_wait = record.has_assessed(at_hand) and is_outage
            if must_wait or time.monotonic() - progress.started < patience:
                return self._held_up(progress, errors[0])
        elif progress.has_failed and any(map(_is_short_of_sites, answers)):
            # A network comes back site by site, and the first should not answer the whole backlog.
            progress.has_failed, progress.answers = False, {}
            return self.settings.quiet
        if study.arrivals != progress.arrivals:
            return 0
        assessed = {image.key for each in answers for image in each.assessed}
        if has_grown or not record.has_assessed(assessed):
            header = read_header(next(iter(files.values())))
            report = write_report(header, list(files), answers, len(counted - at_hand), record)
            record = record.with_report(counted, assessed)
            record.unsent = base64.b64encode(report).decode()
            self.spool.save(study, record)
            self._deliver(study, record)
        if errors and time.time() < study.touched + ASKING_SECONDS:
            return self._held_up(progress, errors[0])
        return None

    def _sort(
        self, study: Study, sizes: dict[str, int]
    ) -> tuple[dict[str, dict[Instance, Path]], set[str]]:
        """Each task's images, and the keys of those that changed rules no longer want."""
        tasks: dict[str, dict[Instance, Path]] = defaultdict(dict)
        passed_over = set()
        for key in sorted(sizes):
            file = self.spool.path(study.key, key)
            # The mark of a refused image is no DICOM file, and counts as lacking, as do lost ones.
            with suppress(FileNotFoundError, EOFError, InvalidDicomError):
                image = Instance.of(read_header(file))
                if (task := self.router.task_of(image)) is None:
                    passed_over.add(key)
                else:
                    tasks[task][image] = file
        return dict(sorted(tasks.items())), passed_over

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


def _is_short_of_sites(answer: Answer) -> bool:
    prediction = answer.prediction
    return bool(prediction and (prediction.missing_clients or prediction.calibration == "stale"))
