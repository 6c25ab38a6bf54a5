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

_Changes = tuple[Callable[[Tuning], Tuning], ...]
_Find = Callable[[Cell], Result | None]

_SHARE = 1 / 10
_CHANGES: _Changes = (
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
_UNEVEN_CHANGES: _Changes = (
    lambda best: best,
    lambda best: replace(best, equal_weights=True),
    lambda best: replace(best, frozen_norm=0.5),
    lambda best: replace(best, server_momentum=0.6),
    lambda best: replace(best, rate=best.rate / 2),
)


def search(plan: Plan, find: _Find) -> tuple[Tuning, list[Result]]:
    """The best settings on the first partition, and every trial that `find` has a result for."""
    return _climb(plan, next(iter(plan.partitions(0))), Tuning(), _CHANGES, find)


def search_uneven(plan: Plan, find: _Find, start: Tuning) -> tuple[Tuning, list[Result]]:
    """Go on from `start` on the Dirichlet partition, whose clients differ widely in size."""
    column = next(name for name, partition in plan.partitions(0).items() if partition.alpha)
    return _climb(plan, column, start, _UNEVEN_CHANGES, find)


def _climb(
    plan: Plan, column: str, best: Tuning, changes: _Changes, find: _Find
) -> tuple[Tuning, list[Result]]:
    split = plan.network(plan.partitions(0)[column])
    best_score, trials = -1.0, []
    for change in changes:
        tuning = change(best)
        key = split.key | {"tuning": asdict(tuning), "share": _SHARE}
        if result := find(Cell("tuning FedAvg", key, partial(_trial, split, tuning))):
            score = result["accuracy"][""]
            trials.append({"partition": column} | asdict(tuning) | {"held_out_accuracy": score})
            if score > best_score:
                best, best_score = tuning, score
    return best, trials


def _trial(split: Simulation, tuning: Tuning, progress: Progress) -> Result:
    if not len(held_out := split.held_out()):
        raise InvalidInput("no client holds out an image to tune FedAvg on; lower --clients")
    return tuned_fedavg.run(split, tuning, held_out, _SHARE, progress)
