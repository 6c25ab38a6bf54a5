"""The search for FedAvg's settings: one change at a time, kept if held-out accuracy rises."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from coinfer.errors import InvalidInput
from coinfer_lab.accuracy import tuned_fedavg
from coinfer_lab.accuracy.plan import Plan
from coinfer_lab.accuracy.tuned_fedavg import Tuning
from coinfer_lab.cells import Cell, Result
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import Simulation

_SHARE = 1 / 10
_CHANGES: tuple[Callable[[Tuning], Tuning], ...] = (
    lambda best: best,
    lambda best: replace(best, rounds=2 * best.rounds),
    lambda best: replace(best, own_classes=True),
    lambda best: replace(best, optimiser="sgd", rate=0.03),
    lambda best: replace(best, server_momentum=0.6),
    lambda best: replace(best, frozen_norm=0.5),
    lambda best: replace(best, rate=best.rate / 2),
    lambda best: replace(best, rate=best.rate * 2),
    lambda best: replace(best, rounds=2 * best.rounds),
    lambda best: replace(best, server_momentum=0.8),
    lambda best: replace(best, rate=best.rate * 2),
)


def search(plan: Plan, find: Callable[[Cell], Result | None]) -> tuple[Tuning, list[Result]]:
    """The best settings on the first partition, and every trial that `find` has a result for."""
    split = plan.network(next(iter(plan.partitions(0).values())))
    best, best_score, trials = Tuning(), -1.0, []
    for change in _CHANGES:
        tuning = change(best)
        key = split.key | {"tuning": asdict(tuning), "share": _SHARE}
        if result := find(Cell("tuning FedAvg", key, partial(_trial, split, tuning))):
            score = result["accuracy"][""]
            trials.append(asdict(tuning) | {"held_out_accuracy": score})
            if score > best_score:
                best, best_score = tuning, score
    return best, trials


def _trial(split: Simulation, tuning: Tuning, progress: Progress) -> Result:
    if not len(held_out := split.held_out()):
        raise InvalidInput("no client holds out an image to tune FedAvg on; lower --clients")
    return tuned_fedavg.run(split, tuning, held_out, _SHARE, progress)
