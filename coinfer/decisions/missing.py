"""Who has gone since the network was last calibrated, and which classes went with them."""

from collections.abc import Iterable

from coinfer.core.class_list import ClassList
from coinfer.core.decisions import NOTHING_MISSING, Missing
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.matching import classes_of, is_about
from coinfer.strategies.cohort import Cohort


class RollCall:
    """Compares a cohort with the newest of some calibrations, whichever rule that is of."""

    def __init__(
        self, calibrations: Iterable[Calibration], local: bool, listed: ClassList | None
    ) -> None:
        """`local` is for queries that have features alone, which have calibrations of their own."""
        self._listed = listed
        self._calibrations = sorted(
            calibrations, key=lambda each: (each.local != local, -each.serial)
        )

    def __call__(self, cohort: Cohort) -> Missing:
        for calibration in self._calibrations:
            if cohort and not is_about(calibration, cohort, self._listed):
                continue
            then = classes_of(calibration, self._listed)
            columns = cohort.label_space.positions(then)
            if not (clients := sorted(calibration.clients.keys() - cohort.identity.keys())):
                break
            pairs = zip(then, columns.tolist(), strict=True)
            classes = [name for name, column in pairs if column < 0 or not cohort.held[column]]
            return Missing(tuple(clients), tuple(classes))
        return NOTHING_MISSING
