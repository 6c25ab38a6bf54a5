"""One row for each recipe and set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coinfer.core import results
from coinfer.core.arrays import Mask
from coinfer.datasets.source import Dataset
from coinfer.decisions.appearance import appearance
from coinfer.decisions.calibration import Aims
from coinfer.decisions.conformal import calibrate
from coinfer.decisions.observations import Observations, held_positions
from coinfer.evaluation.metrics import Reliability
from coinfer.learning.encoder_store import made_encoder
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.strategies import AUTO
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.voting.means import MeansHead
from coinfer_lab.calibration.networks import Ask, Network, of_heads, of_models, simulations_of
from coinfer_lab.cells import Result, make_folders, read_json, write_json
from coinfer_lab.pool import Progress, Task, run_tasks
from coinfer_lab.real.methods import Encoded
from coinfer_lab.tables import markdown_table, percent

_Judge = Callable[[Dataset], results.Result]


def run(
    sets: Sequence[str],
    recipes: Sequence[str],
    error: float,
    normals: Sequence[str],
    encoder: Path | None,
    shards: int,
    clients: int,
    state: Path,
    out: Path,
    workers: int | None = None,
) -> Result:
    simulations = simulations_of(sets, shards, clients, state)
    make_folders(state, out)
    tasks: list[Task] = []
    builders: dict[str, dict[str, Callable[[], Network]]] = {}
    if set(recipes) - {"turns"}:
        folder = read_encoder(encoder) if encoder else made_encoder(DEFAULT_ENCODER, None, state)
        encoded = {name: Encoded(each, folder) for name, each in simulations.items()}
        tasks += [Task(f"encoding {name}", each.load) for name, each in encoded.items()]
        for recipe, kind in [("ridge", RidgeHead), ("backbone", MeansHead)]:
            builders[recipe] = {name: partial(of_heads, kind, e) for name, e in encoded.items()}
    if "turns" in recipes:
        tasks += [task for name, each in simulations.items() for task in each.tasks(name)]
        builders["turns"] = {name: partial(of_models, each) for name, each in simulations.items()}
    run_tasks(tasks, workers)
    path, chosen = out / "calibration.json", {recipe: builders[recipe] for recipe in recipes}
    # Not kept cells: scoring must follow any change to a rule or to the calibration.
    run_tasks([Task("calibrating", partial(_score, chosen, error, normals, path))], workers=1)
    return read_json(path)


def _score(
    builders: Mapping[str, Mapping[str, Callable[[], Network]]],
    error: float,
    normals: Sequence[str],
    path: Path,
    progress: Progress,
) -> None:
    rows = []
    for recipe, own in builders.items():
        networks = {name: build() for name, build in own.items()}
        for name, network in networks.items():
            strangers = {other: each.test for other, each in networks.items() if other != name}
            normal = next((label for label in normals if label in network.test.labels), "")
            row = measure(network, strangers, error) | _rare_classes(network, error, normal)
            rows.append({"recipe": recipe, "data": name} | row)
            progress(len(rows) / len(builders) / len(own))
    write_json(path, {"error": error, "rows": rows})


def _calibrated(
    network: Network, ask: Ask, aims: Aims, without: int = -1, follows: bool = False
) -> _Judge:
    """On the held-out images, but those of the class `without`.

    If it `follows`, the classes that nobody holds are those of sites that have gone.
    """
    rows = np.flatnonzero(network.held_out.targets != without)
    images = network.held_out.take(rows)

    def raw(asked: Dataset) -> results.Result:
        looks = appearance(asked.pixels) if images.features is None else None
        return replace(AUTO(ask(asked)), appearance=looks)

    cohort = ask(images).cohort
    seen = Observations(cohort, raw(images), _truths(images).tolist(), network.groups[rows])
    absent = sorted({images.labels[t] for t in images.targets[seen.targets < 0]}) * follows
    decider = calibrate(seen, aims, absent).decider
    return lambda asked: decider(raw(asked))


def _truths(images: Dataset) -> NDArray[np.str_]:
    return np.array(images.labels)[images.targets]


def _by_class(is_hit: Mask, images: Dataset) -> list[float]:
    return [float(is_hit[images.targets == label].mean()) for label in np.unique(images.targets)]


def _shares(result: results.Result, images: Mask | slice = slice(None)) -> Result:
    names = np.array(result.decision_names())[images]
    return {name: float(np.mean(names == name)) for name in ("unknown", "sure")}


def measure(network: Network, strangers: Mapping[str, Dataset], error: float) -> Result:
    judge, test = _calibrated(network, network.ask, Aims(error=error)), network.test
    result, truths = judge(test), _truths(test)
    right, sure = (
        np.equal(result.label_names(), truths),
        np.array(result.decision_names()) == "sure",
    )
    covered = np.array(
        [t in names for t, names in zip(truths, result.candidate_names(), strict=True)]
    )
    reliability = Reliability.of(result.probabilities.max(1), right)
    before = Reliability.of(AUTO(network.ask(test)).probabilities.max(1), right)
    return {
        "calibration_images": len(network.held_out),
        "test_images": len(test),
        "accuracy": float(right.mean()),
        "error_before": before.error,
        "error": reliability.error,
        "error_by_chance": reliability.chance_error,
        "coverage": (float(covered.mean()), min(_by_class(covered, test))),
        **_shares(result),
        "sure_accuracy": float(right[sure].mean()) if sure.any() else None,
        "strangers": {name: _shares(judge(images)) for name, images in strangers.items()},
        "frames": _shares(judge(network.frames)),
        "unheld_class": _each_class(network, error, _unheld),
        "holders_away": _each_class(network, error, _away),
    }


def _rare_classes(network: Network, error: float, normal: str) -> Result:
    """Balanced accuracy as it comes and with --balanced, and what the flag does."""
    test, truths = network.test, _truths(network.test)

    def judged(**aims: Any) -> results.Result:
        return _calibrated(network, network.ask, Aims(error=error, **aims))(test)

    def scores(result: results.Result) -> Result:
        right = np.equal(result.label_names(), truths)
        found = {
            "accuracy": float(right.mean()),
            "balanced": float(np.mean(_by_class(right, test))),
        }
        if normal:
            is_normal, is_cleared = (
                np.array(result.label_names()) == normal,
                np.logical_not(result.flagged() or True),
            )
            found["sure_normal"] = float(
                np.mean(
                    (is_normal & (np.array(result.decision_names()) == "sure"))[truths != normal]
                )
            )
            if result.flags is not None:
                found["found"] = float(np.mean(~is_cleared[truths != normal]))
                found["cleared"] = float(np.mean(is_cleared[truths == normal]))
        return found

    rows = {"plain": scores(judged()), "balanced": scores(judged(balanced=True))}
    if normal:
        rows["flag"] = scores(judged(normal=normal))
        rows["balanced flag"] = scores(judged(normal=normal, balanced=True))
    return {"normal": normal, "aims": rows}


def _unheld(network: Network, aims: Aims, label: int) -> Result | None:
    """A class that nobody has ever held, and of which the calibration has no image."""
    if not (ask := network.without(label)):
        return None
    test, own = network.test, network.test.targets == label
    result = _calibrated(network, ask, aims, without=label)(test)
    held = held_positions(ask(test).cohort, _truths(test).tolist()) >= 0
    return _shares(result, own) | {
        "others_sure": _shares(result, held)["sure"],
        "sure_if_foreseen": _shares(_calibrated(network, ask, aims)(test), own)["sure"],
    }


def _away(network: Network, aims: Aims, label: int) -> Result | None:
    if not (ask := network.away(label)):
        return None
    test = network.test
    held = held_positions(ask(test).cohort, _truths(test).tolist()) >= 0
    result = _calibrated(network, ask, aims, follows=True)(test)
    return {
        "sure": _shares(result, test.targets == label)["sure"],
        "others_sure": _shares(result, held)["sure"],
    }


def _each_class(
    network: Network, error: float, measured: Callable[[Network, Aims, int], Result | None]
) -> Result:
    """Means over the classes, each of which is taken from the network in turn."""
    labels = np.unique(network.test.targets).tolist()
    found = {
        network.test.labels[n]: row
        for n in labels
        if (row := measured(network, Aims(error=error), n))
    }
    rows = list(found.values())
    means = {key: float(np.mean([row[key] for row in rows])) for key in next(iter(rows), ())}
    return means | {"classes": found}


def tables(summary: Result) -> str:
    def shares(*values: float | None) -> list[str]:
        return ["–" if value is None else percent([value]) for value in values]

    trust, lacking, rare = [], [], []
    for row in summary["rows"]:
        names = [f"`{row['recipe']}`", f"`{row['data']}`"]
        figures = shares(*row["coverage"], row["sure"], row["sure_accuracy"], row["unknown"])
        trust.append([*names, f"{row['error']:.3f}", *figures])
        keys = ("sure", "others_sure")
        lacking.append(
            [
                *names,
                *shares(
                    *(
                        row[case].get(key)
                        for case in ("unheld_class", "holders_away")
                        for key in keys
                    )
                ),
            ]
        )
        for aims, own in row["aims"].items() if row["normal"] else ():
            keys_of_rare = ("accuracy", "balanced", "found", "cleared", "sure_normal")
            rare.append([*names, aims, *shares(*map(own.get, keys_of_rare))])
    headers = [
        "Calibration error|Coverage|Worst class|`sure`|Right when `sure`|`unknown`",
        "A new class `sure`|The others|A class whose holders are away `sure`|The others",
        "Aims|Accuracy|Balanced|Abnormal found|Normal cleared|Abnormal `sure` normal",
    ]
    return "\n\n".join(
        markdown_table(["Recipe", "Data", *own.split("|")], rows)
        for own, rows in zip(headers, [trust, lacking, rare], strict=True)
        if rows
    )
