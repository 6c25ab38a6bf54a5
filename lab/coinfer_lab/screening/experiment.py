"""One row for each join, and their table."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.decisions.screening import harm, mislabelling
from coinfer.learning.encoder_store import made_encoder
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.strategies import AUTO, Votes
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.voting.means import MeansHead
from coinfer_lab.calibration.networks import simulations_of
from coinfer_lab.cells import Result, make_folders, read_json, write_json
from coinfer_lab.pool import Progress, Task, run_tasks
from coinfer_lab.real.methods import Encoded
from coinfer_lab.screening.joins import Join, of_heads, of_models
from coinfer_lab.simulation import Simulation
from coinfer_lab.tables import markdown_table


def run(
    sets: Sequence[str],
    recipes: Sequence[str],
    encoder: Path | None,
    shards: int,
    clients: int,
    seed: int,
    state: Path,
    out: Path,
    workers: int | None = None,
) -> Result:
    simulations = {
        name: replace(each, partition=each.partition.model_copy(update={"seed": seed}))
        for name, each in simulations_of(sets, shards, clients, state).items()
    }
    make_folders(state, out)
    tasks: list[Task] = []
    joins: dict[tuple[str, str], Callable[[], Iterator[Join]]] = {}
    if kinds := {r: k for r, k in [("ridge", RidgeHead), ("backbone", MeansHead)] if r in recipes}:
        folder = read_encoder(encoder) if encoder else made_encoder(DEFAULT_ENCODER, None, state)
        encoded = [Encoded(each, folder) for each in simulations.values()]
        for row, name in enumerate(simulations):
            tasks.append(Task(f"encoding {name}", encoded[row].load))
            foreign = encoded[row - 1] if len(encoded) > 1 else None
            for recipe, kind in kinds.items():
                joins[recipe, name] = partial(of_heads, kind, encoded[row], foreign)
    for name, simulation in simulations.items() if "turns" in recipes else ():
        tasks += simulation.tasks(name)
        joins["turns", name] = partial(of_models, simulation)
    run_tasks(tasks, workers)
    path = out / "screening.json"
    run_tasks([Task("screening", partial(_screen, joins, simulations, path))], workers=1)
    return read_json(path)


def _screen(
    joins: Mapping[tuple[str, str], Callable[[], Iterator[Join]]],
    simulations: Mapping[str, Simulation],
    path: Path,
    progress: Progress,
) -> None:
    rows: list[Result] = []
    for done, ((recipe, name), each) in enumerate(joins.items(), 1):
        groups = simulations[name].source.groups("train")
        found: dict[str, list[tuple[bool, float]]] = defaultdict(list)
        for join in each():
            loss = _accuracy(join, join.before) - _accuracy(join, join.after)
            found[join.kind].append((_is_held_back(join, groups), round(loss, 4)))
        for kind, outcomes in found.items():
            held_back, losses = zip(*outcomes, strict=True)
            place = {"recipe": recipe, "data": name, "site": kind}
            rows.append(place | {"held_back": held_back, "losses": losses})
        progress(done / len(joins))
    write_json(path, {"rows": rows})


def _is_held_back(join: Join, groups: Integers) -> bool:
    images = join.images.take(join.held_out)
    seen = [images.labels[target] for target in images.targets], groups[images.indices]
    before, after, alone = (
        each.of_images(join.held_out) for each in (join.before, join.after, join.alone)
    )
    return bool(mislabelling(AUTO, alone, before, *seen) or harm(AUTO, before, after, *seen))


def _accuracy(join: Join, votes: Votes) -> float:
    truths = np.array(join.images.labels)[join.images.targets[join.test]]
    return float(np.equal(AUTO(votes.of_images(join.test)).label_names(), truths).mean())


def table(summary: Result) -> str:
    """Losses are in points of test accuracy, against the network without the site."""
    kinds: dict[str, list[tuple[bool, float]]] = defaultdict(list)
    for row in summary["rows"]:
        kinds[row["site"]] += zip(row["held_back"], row["losses"], strict=True)

    def worst(losses: list[float]) -> str:
        return f"{100 * max(losses):.1f}" if losses else "–"

    rows = [
        [
            kind,
            len(outcomes),
            sum(held for held, _ in outcomes),
            worst([loss for _, loss in outcomes]),
            worst([loss for held, loss in outcomes if not held]),
        ]
        for kind, outcomes in kinds.items()
    ]
    return markdown_table(["Site", "Joins", "Held back", "Worst loss unscreened", "Screened"], rows)
