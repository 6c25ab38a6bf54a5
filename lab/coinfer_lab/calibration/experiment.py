"""One row for each recipe and set."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from coinfer.core import results
from coinfer.core.arrays import Integers, Mask
from coinfer.core.decisions import SURE, UNKNOWN
from coinfer.datasets.source import Dataset
from coinfer.decisions.appearance import appearance
from coinfer.decisions.calibration import Calibrations, Decisions
from coinfer.decisions.conformal import Observations, calibrate, held_positions
from coinfer.errors import InvalidInput
from coinfer.evaluation.metrics import Reliability
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.settings import Training
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.simulation.partitions import DEFAULT_SHARDS, Partition
from coinfer.strategies import AUTO
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.voting.means import MeansHead
from coinfer_lab.calibration.networks import Ask, Network, of_heads, of_models
from coinfer_lab.cells import Result, make_folders, read_json, write_json
from coinfer_lab.data import open_data
from coinfer_lab.pool import Progress, Task, run_tasks
from coinfer_lab.real.methods import Encoded
from coinfer_lab.simulation import Simulation, targets_in
from coinfer_lab.tables import markdown_table, percent

_Judge = Callable[[Dataset], tuple[results.Result, Decisions, Integers]]
"""For some images: the calibrated result, its decisions, and the true classes as its columns."""


def run(
    sets: Sequence[str],
    recipes: Sequence[str],
    error: float,
    encoder: Path | None,
    shards: int,
    clients: int,
    state: Path,
    out: Path,
    workers: int | None = None,
) -> Result:
    simulations = {}
    for data in sets:
        source = open_data(data, state)
        partition = Partition(
            clients=clients, shards=DEFAULT_SHARDS if data == "digits" else shards
        )
        if source.sites("train"):
            partition = Partition(partition="site").fitted_to(source)
        simulations[Path(source.spec).name] = Simulation(data, Training(), partition, state)
        simulations[Path(source.spec).name].scoring_key()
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
    run_tasks([Task("calibrating", partial(_score, chosen, error, path))], workers=1)
    return read_json(path)


def _score(
    builders: Mapping[str, Mapping[str, Callable[[], Network]]],
    error: float,
    path: Path,
    progress: Progress,
) -> None:
    rows = []
    for recipe, own in builders.items():
        networks = {name: build() for name, build in own.items()}
        for name, network in networks.items():
            strangers = {other: each.test for other, each in networks.items() if other != name}
            rows.append({"recipe": recipe, "data": name} | measure(network, strangers, error))
            progress(len(rows) / len(builders) / len(own))
    write_json(path, {"error": error, "rows": rows})


def _calibrated(
    ask: Ask, images: Dataset, error: float, per_class: bool = False, foreseen: bool = True
) -> _Judge:
    """Unless `foreseen`, the calibration has no image of a class that nobody holds."""
    votes = ask(images)
    cohort, raw = votes.cohort, AUTO(votes)
    targets = held_positions(cohort, images.labels)[images.targets]
    looks = appearance(images.pixels) if images.features is None else None
    seen = Observations(cohort, raw.rule, targets, raw.probabilities, raw.familiarity, looks)
    seen = seen if foreseen else seen.of_held_classes()
    match = Calibrations(AUTO.name, (calibrate(seen, error, per_class),)).match(
        cohort, AUTO.choose(cohort)
    )

    def judge(asked: Dataset) -> tuple[results.Result, Decisions, Integers]:
        votes = ask(asked)
        result = match.apply(AUTO(votes), partial(appearance, asked.pixels))
        assert result.decisions is not None
        assert result.candidates is not None
        return result, Decisions(result.decisions, result.candidates), targets_in(votes, asked)

    return judge


def _coverage(decisions: Decisions, targets: Integers) -> tuple[float, float]:
    """Overall, and of the class that is covered least."""
    covered = decisions.candidates[np.arange(len(targets)), targets]
    return float(covered.mean()), min(float(covered[targets == t].mean()) for t in set(targets))


def _shares(decisions: Decisions, images: Mask | slice = slice(None)) -> Result:
    codes = decisions.codes[images]
    return {"unknown": float(np.mean(codes == UNKNOWN)), "sure": float(np.mean(codes == SURE))}


def measure(network: Network, strangers: Mapping[str, Dataset], error: float) -> Result:
    judge = _calibrated(network.ask, network.held_out, error)
    result, decisions, targets = judge(network.test)
    right, sure = result.probabilities.argmax(1) == targets, decisions.codes == SURE
    reliability = Reliability.of(result.probabilities.max(1), right)
    before = Reliability.of(AUTO(network.ask(network.test)).probabilities.max(1), right)
    try:
        _, by_class, _ = _calibrated(network.ask, network.held_out, error, True)(network.test)
        per_class = {"coverage": _coverage(by_class, targets)} | _shares(by_class)
    except InvalidInput:
        per_class = {}
    return {
        "calibration_images": len(network.held_out),
        "test_images": len(targets),
        "accuracy": float(right.mean()),
        "error_before": before.error,
        "error": reliability.error,
        "error_by_chance": reliability.chance_error,
        "coverage": _coverage(decisions, targets),
        **_shares(decisions),
        "sure_accuracy": float(right[sure].mean()) if sure.any() else None,
        "per_class": per_class,
        "strangers": {name: _shares(judge(images)[1]) for name, images in strangers.items()},
        "frames": _shares(judge(network.frames)[1]),
        "unheld_class": _unheld(network, error),
    }


def _unheld(network: Network, error: float) -> Result:
    """Means over the classes, each of which is taken from the network in turn."""
    found = []
    for label in np.unique(network.test.targets).tolist():
        if ask := network.without(label):
            judge = _calibrated(ask, network.held_out, error, foreseen=False)
            result, decisions, targets = judge(network.test)
            _, warned, _ = _calibrated(ask, network.held_out, error)(network.test)
            unheld, held = network.test.targets == label, result.probabilities.max(0)[targets] > 0
            auc = roc_auc_score(held[held | unheld], result.familiarity[held | unheld])
            more = {"familiarity_auc": auc, "sure_if_foreseen": _shares(warned, unheld)["sure"]}
            found.append(_shares(decisions, unheld) | more)
    return {key: float(np.mean([each[key] for each in found])) for key in next(iter(found), ())}


def tables(summary: Result) -> str:
    def shares(*values: float | None) -> list[str]:
        return ["–" if value is None else percent([value]) for value in values]

    trust, flagged = [], []
    for row in summary["rows"]:
        names, unheld = [f"`{row['recipe']}`", f"`{row['data']}`"], row["unheld_class"]
        errors = [f"{row[key]:.3f}" for key in ("error_before", "error", "error_by_chance")]
        worst = row["coverage"][1], row["per_class"].get("coverage", [None, None])[1]
        figures = shares(row["coverage"][0], *worst, row["sure"], row["sure_accuracy"])
        trust.append([*names, *shares(row["accuracy"]), *errors, *figures])
        others = ", ".join(f"{n} {percent([s['unknown']])}" for n, s in row["strangers"].items())
        unknown = shares(row["unknown"], row["frames"]["unknown"], unheld.get("unknown"))
        sure = shares(unheld.get("sure"), unheld.get("sure_if_foreseen"))
        flagged.append([*names, *unknown[:2], others, unknown[2], *sure])
    first = "Accuracy|ECE before|ECE|By chance|Coverage|Worst class|With `--per-class`|`sure`|Right"
    second = "Real images|Frames|Other sets|A class that nobody holds|That class `sure`"
    second += "|If calibrated with it"
    return "\n\n".join(
        markdown_table(["Recipe", "Data", *headers.split("|")], rows)
        for headers, rows in [(first, trust), (second, flagged)]
    )
