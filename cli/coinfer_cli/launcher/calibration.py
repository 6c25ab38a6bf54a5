"""A simulated network's calibration of itself, in a process that takes its heavy imports along."""

import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.kinds import ANOMALY
from coinfer.core.lifecycle import configure_logging
from coinfer.core.task_names import LIVE
from coinfer.datasets.source import Source
from coinfer.decisions.calibration import Aims, Calibration, Calibrations
from coinfer.decisions.observations import least_images
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.evaluation.calibration_summary import sure_lines
from coinfer.evaluation.overlap import note_calibration
from coinfer.evaluation.survey import status_of
from coinfer.evaluation.unseen import Seen, calibration_half
from coinfer.sdk.surveys import Surveyor, open_for, own_task, ready_cohort
from coinfer.sdk.transport import Transport
from coinfer.strategies import AUTO, REVISION, Cohort
from coinfer.tasks.combiner import Combiner
from coinfer.tasks.definitions import Definition
from coinfer.tasks.rule_store import RuleStore
from coinfer_cli.launcher.keepable import keepable_images, keepable_parts
from coinfer_cli.remote import Remote

_ERROR = 0.05
_LEAST_GOOD = least_images(_ERROR)
_LOADING_SECONDS, _RELEASE_SECONDS, _SCREENING_SECONDS = 30, 3, 600


def _state_of(gateway: Transport) -> str:
    return str(gateway.json("GET", "/v1/calibration", params={"rule": AUTO.name})["state"])


def _states(gateway: Transport) -> list[str]:
    return [member["state"] for member in gateway.json("GET", "/v1/clients")["clients"]]


def _wait_for(reached: Callable[[], bool], seconds: float = _LOADING_SECONDS) -> None:
    end = time.monotonic() + seconds
    while not reached() and time.monotonic() < end:
        time.sleep(0.1)


def _drop_outdated(gateway: Transport, store: RuleStore, normal: str) -> None:
    """An automatic calibration of an earlier run would screen this run's clients as newcomers."""
    members = gateway.json("GET", "/v1/clients")["clients"]
    everyone = Cohort([status_of(member) for member in members if member["model_id"]]).identity

    def is_outdated(each: Calibration) -> bool:
        is_same = (each.clients, each.normal, each.revision) == (everyone, normal, REVISION)
        return each.automatic and not (is_same and store.refits_of(each))

    version = store.version
    store.remove_calibration(AUTO.name, is_outdated)
    if store.version != version:
        _wait_for(lambda: set(_states(gateway)) == {"ready"}, _RELEASE_SECONDS)
    _wait_for(lambda: "screening" not in _states(gateway), _SCREENING_SECONDS)


def _all_held_out(source: Source, cohort: Cohort, state: Path) -> Integers:
    """The other half is kept for audits, but those of banks read distances, which no threshold
    changes."""
    known, is_good = Seen(source, cohort, state), source.is_good("train")
    indices = known.unseen("train")[1] if known.has_held_out else np.empty(0, np.int64)
    if (good := is_good[indices].sum()) < _LEAST_GOOD:
        whole = math.ceil(_LEAST_GOOD * is_good.sum() / max(good, 1) / 10) * 10
        raise InvalidInput(
            f"a threshold needs {_LEAST_GOOD} good images that are in no bank, and the clients "
            f"hold out {good} of {is_good.sum()}" + (f", so about {whole} would do" if good else "")
        )
    return indices


def calibrate_itself(
    remote: Remote,
    data: str,
    state: Path,
    rules: Path,
    progress: Callable[[float], None],
) -> str:
    """What it did, in words. `rules` is the aggregator's state folder.

    Writing there needs no permission of the gateway's, which an operator may well withhold.
    """
    gateway, store = remote.transport(by_proxy=False).about(snapshot=LIVE), RuleStore(rules)
    task = own_task(gateway)
    definition = Definition(task["kind"], normal=task["normal"] or "")
    _drop_outdated(gateway, store, definition.normal)
    cohort, combiner = ready_cohort(gateway), Combiner(store, definition)
    if combiner.calibration(AUTO.name, cohort).state == "current":
        _wait_for(lambda: _state_of(gateway) == "current")
        return "The calibration from an earlier run is current."
    source = open_for(gateway, data, state)
    indices = calibration_half(source, cohort, state)
    advice = "Give labelled images to `coinfer calibrate`."
    try:
        if definition.kind == ANOMALY:
            advice = f"Run `coinfer calibrate --data DIR` on {_LEAST_GOOD} or more new good parts."
            if source.is_good("train")[indices].sum() < _LEAST_GOOD:
                indices = _all_held_out(source, cohort, state)
            indices = keepable_parts(gateway, source, indices, len(cohort), _LEAST_GOOD)
        else:
            indices = keepable_images(gateway, indices)
        if not len(indices):
            raise InvalidInput("the clients hold out no image")
        if store.rules[AUTO.name].choose(cohort).fitted:
            raise InvalidInput("the rule `learned` may be fitted on the held-out images")
        from coinfer.sdk.calibration import EVERYTHING, kept_for, kept_line, observe

        surveyor = Surveyor(gateway, source, "train", indices, lambda done, note: progress(done))
        calibration, summary = observe(surveyor, cohort, AUTO.name, Aims(error=_ERROR), EVERYTHING)
    except InvalidInput as error:
        if combiner.calibration(AUTO.name, cohort).state == "none":
            _wait_for(lambda: _state_of(gateway) == "none")
        cause = str(error).partition(";")[0]
        return f"Not calibrated: {cause}. {advice}"
    automatic = calibration.model_copy(update={"automatic": True})
    note_calibration(automatic, source, "train", indices, state)
    store.install_calibration(Calibrations(AUTO.name, (automatic,)).to_bytes())
    _wait_for(lambda: _state_of(gateway) == "current")
    done = f"Calibrated on {calibration.images} held-out images, at an error of {_ERROR:.0%}."
    return "\n".join(
        [done, *sure_lines(summary), kept_line(kept_for(gateway, AUTO.name, automatic))]
    )


def _once_all_are_ready(url: str, clients: int, data: str, state: Path, rules: Path) -> str:
    remote = Remote.model_validate(
        {"url": url, "api_key": os.environ.get("COINFER_API_KEY") or None}
    )
    gateway = remote.transport(by_proxy=False).about(snapshot=LIVE)
    while True:
        try:
            if len(states := _states(gateway)) >= clients and "training" not in states:
                return calibrate_itself(remote, data, state, rules, lambda done: None)
        except Unavailable:
            pass
        time.sleep(1)


if __name__ == "__main__":
    # Compose runs this beside the network.
    configure_logging()
    url, clients, data, state, rules = sys.argv[1:]
    try:
        print(_once_all_are_ready(url, int(clients), data, Path(state), Path(rules)))
    except CoinferError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
