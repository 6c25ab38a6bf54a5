"""A simulated network's calibration of itself, in a process that takes its heavy imports along."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from coinfer.core.lifecycle import configure_logging
from coinfer.datasets.catalog import open_source
from coinfer.decisions.calibration import Calibrations
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.evaluation.unseen import calibration_half
from coinfer.sdk.surveys import Surveyor, evenly_spread, ready_cohort
from coinfer.sdk.transport import Transport
from coinfer.strategies import AUTO
from coinfer.tasks.rule_store import RuleStore
from coinfer_cli.remote import Remote

_ERROR = 0.05
_MOST_IMAGES = 2000
"""More would only delay the start."""
_LOADING_SECONDS = 30


def _state_of(gateway: Transport) -> str:
    return str(gateway.json("GET", "/v1/calibration", params={"rule": AUTO.name})["state"])


def _wait_for(gateway: Transport, reached: Callable[[str], bool]) -> None:
    end = time.monotonic() + _LOADING_SECONDS
    while not reached(_state_of(gateway)) and time.monotonic() < end:
        time.sleep(0.1)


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
    gateway, store = remote.transport(by_proxy=False), RuleStore(rules)
    cohort = ready_cohort(gateway)
    if store.calibration(AUTO.name, cohort).state != "current":
        # An automatic one for other clients also keeps the operator's from being current.
        store.remove_calibration(AUTO.name, lambda each: each.automatic)
    if store.calibration(AUTO.name, cohort).state == "current":
        _wait_for(gateway, "current".__eq__)
        return "The calibration from an earlier run is current."
    source = open_source(data, state)
    indices = evenly_spread(calibration_half(source, cohort, state), _MOST_IMAGES)
    try:
        if not len(indices):
            raise InvalidInput("the clients hold out no image")
        if store.rules[AUTO.name].choose(cohort).fitted:
            raise InvalidInput("the rule `learned` may be fitted on the held-out images")
        from coinfer.sdk.calibration import observe, summarise, sure_lines

        surveyor = Surveyor(gateway, source, "train", indices, lambda done, note: progress(done))
        calibration, seen = observe(surveyor, cohort, AUTO.name, _ERROR)
    except InvalidInput as error:
        left = store.calibration(AUTO.name, cohort).state
        _wait_for(gateway, left.__eq__)
        cause = str(error).partition(";")[0]
        return f"Not calibrated: {cause}. Give labelled images to `coinfer calibrate`."
    automatic = calibration.model_copy(update={"automatic": True})
    store.install_calibration(Calibrations(AUTO.name, (automatic,)).to_bytes())
    _wait_for(gateway, "current".__eq__)
    done = f"Calibrated on {calibration.images} held-out images, at an error of {_ERROR:.0%}."
    return "\n".join([done, *sure_lines(summarise(calibration, seen))])


def _once_all_are_ready(url: str, clients: int, data: str, state: Path, rules: Path) -> str:
    remote = Remote.model_validate(
        {"url": url, "api_key": os.environ.get("COINFER_API_KEY") or None}
    )
    gateway = remote.transport(by_proxy=False)
    while True:
        try:
            members = gateway.json("GET", "/v1/clients")["clients"]
            states = [member["state"] for member in members]
            if states.count("ready") >= clients and "training" not in states:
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
