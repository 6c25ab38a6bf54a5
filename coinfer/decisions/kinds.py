"""How each kind of task is calibrated and screened, and what its images' truths are.

A truth is text: a class's name, or an image's findings as `coinfer.core.findings` writes them.
"""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from coinfer.core.arrays import Mask
from coinfer.core.findings import findings_in, marks_of, truths_of
from coinfer.core.kinds import ANOMALY, MULTI_LABEL, SINGLE_LABEL
from coinfer.core.labels import label_key, listed
from coinfer.decisions import conformal, observations, screening
from coinfer.decisions.anomaly import fitting as anomaly_fitting
from coinfer.decisions.anomaly import screening as anomaly_screening
from coinfer.decisions.anomaly.decider import AnomalyDecider
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.decider import Decider
from coinfer.decisions.deciding import Deciding, Fit
from coinfer.decisions.findings import fitting
from coinfer.decisions.findings import screening as finding_screening
from coinfer.decisions.findings.decider import FindingsDecider
from coinfer.decisions.observations import Observations, held_positions, images_needed
from coinfer.strategies.cohort import Cohort


class Kind(ABC):
    calibrate: Callable[..., Fit]
    """Takes observations and aims, and optionally the absent classes and limits for `unknown`."""
    decider: Callable[[Calibration, Cohort, str], Deciding]
    mislabelling: Callable[..., str]
    harm: Callable[..., str]

    @abstractmethod
    def check_enough(self, cohort: Cohort, truths: Sequence[str], aims: Aims) -> None:
        """Refuse images that are too few for these aims."""

    @abstractmethod
    def about_unheld(self, cohort: Cohort, truths: Sequence[str]) -> str:
        """A warning about the classes in these truths that no client holds, or ""."""

    @abstractmethod
    def group_shortage(self, seen: Observations, aims: Aims) -> str:
        """A warning if the images are enough and their groups are not, or ""."""

    @abstractmethod
    def is_usual(self, cohort: Cohort, truths: Sequence[str]) -> Mask:
        """[images]; whether each is of a sort that should not be `unknown`."""

    @abstractmethod
    def renamed(self, truth: str, name_of: Callable[[str], str | None]) -> str:
        """A name for which there is no other stays."""

    @abstractmethod
    def case_truth(self, truths: Sequence[str], driver: str, normal: str) -> str:
        """From the truths of a case's images. `driver` is that of the one that gave its answer."""


class SingleLabel(Kind):
    calibrate = staticmethod(conformal.calibrate)
    decider: Callable[[Calibration, Cohort, str], Deciding] = Decider
    mislabelling, harm = staticmethod(screening.mislabelling), staticmethod(screening.harm)

    def check_enough(self, cohort: Cohort, truths: Sequence[str], aims: Aims) -> None:
        observations.check_enough(
            cohort, held_positions(cohort, truths), aims.error, aims.per_class
        )

    def about_unheld(self, cohort: Cohort, truths: Sequence[str]) -> str:
        strangers = np.array(truths)[~self.is_usual(cohort, truths)].tolist()
        return (
            f"{len(strangers)} images are of classes that no client holds "
            f"({listed(sorted(set(strangers)))}); they can only be labelled wrong, and count "
            "against `sure`"
        ) * bool(strangers)

    def group_shortage(self, seen: Observations, aims: Aims) -> str:
        return observations.group_shortage(seen, aims)

    def is_usual(self, cohort: Cohort, truths: Sequence[str]) -> Mask:
        return held_positions(cohort, truths) >= 0

    def renamed(self, truth: str, name_of: Callable[[str], str | None]) -> str:
        return name_of(truth) or truth

    def case_truth(self, truths: Sequence[str], driver: str, normal: str) -> str:
        """A case is normal only if all its images are."""
        others = Counter(truth for truth in truths if label_key(truth) != label_key(normal))
        return driver if driver in others or not others else others.most_common(1)[0][0]


class MultiLabel(Kind):
    calibrate = staticmethod(fitting.calibrate)
    decider = FindingsDecider
    mislabelling = staticmethod(finding_screening.mislabelling)
    harm = staticmethod(finding_screening.harm)

    def check_enough(self, cohort: Cohort, truths: Sequence[str], aims: Aims) -> None:
        fitting.check_enough(cohort, truths, aims)

    def about_unheld(self, cohort: Cohort, truths: Sequence[str]) -> str:
        names = findings_in(truths).labels
        unheld = [n for n, c in zip(names, held_positions(cohort, names), strict=True) if c < 0]
        return f"no site has images of {listed(unheld)}, so the flag does not look for that" * bool(
            unheld
        )

    def group_shortage(self, seen: Observations, aims: Aims) -> str:
        marks, needed = marks_of(seen.truths, seen.cohort.label_space), images_needed(aims.miss)
        promises = (
            (f"the images of {name!r}", own > 0, needed, f"--miss {aims.miss:g}")
            for name, own in zip(seen.cohort.labels, marks.T, strict=True)
        )
        return observations.first_shortage(seen.groups, promises)

    def is_usual(self, cohort: Cohort, truths: Sequence[str]) -> Mask:
        return np.ones(len(truths), bool)

    def renamed(self, truth: str, name_of: Callable[[str], str | None]) -> str:
        marks = sorted(json.loads(truth).items(), key=lambda pair: pair[1])
        return json.dumps({name_of(name) or name: mark for name, mark in marks})

    def case_truth(self, truths: Sequence[str], driver: str, normal: str) -> str:
        """A finding is present if it is in any image, and absent if it is in all."""
        marks = marks_of(truths, space := findings_in(truths))
        merged = np.where((marks > 0).any(0), 1, marks.min(0))
        return truths_of(merged[None].astype(np.int8), space.labels)[0]


class Anomaly(SingleLabel):
    """Its truths are classes too, of which the network knows only the normal one."""

    calibrate = staticmethod(anomaly_fitting.calibrate)
    decider = AnomalyDecider
    mislabelling = staticmethod(anomaly_screening.mislabelling)
    harm = staticmethod(anomaly_screening.harm)

    def check_enough(self, cohort: Cohort, truths: Sequence[str], aims: Aims) -> None:
        anomaly_fitting.check_enough(truths, aims)

    def about_unheld(self, cohort: Cohort, truths: Sequence[str]) -> str:
        return ""

    def group_shortage(self, seen: Observations, aims: Aims) -> str:
        real = np.flatnonzero(np.any(anomaly_fitting.sides(seen.truths, aims.normal), 0))
        return super().group_shortage(seen.of_rows(real), aims)


KINDS: dict[str, Kind] = {
    SINGLE_LABEL: SingleLabel(),
    MULTI_LABEL: MultiLabel(),
    ANOMALY: Anomaly(),
}
