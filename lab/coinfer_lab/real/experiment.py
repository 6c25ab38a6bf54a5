"""One cell for each set and method, and their table."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coinfer.core.storage import write_file
from coinfer.errors import unknown_name
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.settings import Training
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.simulation.partitions import Partition
from coinfer_lab.cells import Cell, Result, make_folders, run_cells, write_json
from coinfer_lab.data import open_data
from coinfer_lab.pool import Progress, Task
from coinfer_lab.real import methods
from coinfer_lab.simulation import Simulation
from coinfer_lab.tables import markdown_table, percent

_TITLES = {
    "alone": "The best site alone",
    "turns": "`turns`",
    "no-turns": "`turns --no-turns`",
    "backbone": "`backbone`",
    "ridge": "`ridge`",
    "fedavg": "FedAvg of a linear head",
    "fine-tuned": "FedAvg of the encoder's last blocks",
    "pooled": "Pooled logistic regression",
    "pooled-balanced": "The same, balanced",
}


def _fine_tuned(encoded: methods.Encoded, progress: Progress) -> Result:
    """Only this method needs the package `transformers`."""
    from coinfer_lab.real.fine_tuning import fine_tuning

    return fine_tuning(encoded, progress)


_ON_FEATURES = methods.ON_FEATURES | {"fine-tuned": _fine_tuned}


def run(
    sets: Sequence[str],
    chosen: Sequence[str],
    encoder: Path | None,
    shards: int,
    clients: int,
    state: Path,
    out: Path,
    workers: int | None = None,
    fine_tune: Sequence[str] = (),
) -> Result:
    """Compute the missing cells, and write `real.md` and `real.json` into `out`.

    `fine_tune` names the sets on which the encoder is also fine-tuned.
    """
    networks = {}
    for data in sets:
        source = open_data(data, state)
        partition = Partition(clients=clients, shards=shards)
        if source.sites("train"):
            partition = Partition(partition="site").fitted_to(source)
        network = networks[Path(source.spec).name] = Simulation(data, Training(), partition, state)
        network.scoring_key()
        network.shards()
    for name in set(fine_tune) - networks.keys():
        raise unknown_name("set", name, networks)
    make_folders(state / "lab" / "cells", out)
    folder = read_encoder(encoder) if encoder else made_encoder(DEFAULT_ENCODER, None, state)
    places, cells = [], []
    for name, network in networks.items():
        encoded = methods.Encoded(network, folder)
        for method in [*chosen, *["fine-tuned"] * (name in fine_tune)]:
            title = f"real {name} {method}"
            if method in _ON_FEATURES:
                key = network.voting_key() | {"encoder": folder.digest}
                work = partial(_ON_FEATURES[method], encoded)
                prepare = [Task(f"encoding {name}", encoded.load)]
            else:
                training = Training(turns=method == "turns")
                trained = Simulation(network.data, training, network.partition, state)
                key, work = trained.voting_key(), partial(methods.turns, trained)
                prepare = trained.tasks(title)
            places.append({"data": name, "method": method})
            cells.append(Cell(title, key, work, prepare=prepare))
    results = run_cells(cells, state / "lab" / "cells", workers)
    summary = {
        "encoder": folder.manifest.name,
        "cells": [place | result for place, result in zip(places, results, strict=True)],
    }
    write_json(out / "real.json", summary)
    write_file(out / "real.md", f"{table(summary)}\n".encode())
    return summary


def table(summary: Result) -> str:
    """Accuracy with balanced accuracy in brackets, and the bytes for the first set."""
    cells = {(cell["method"], cell["data"]): cell for cell in summary["cells"]}
    sets = list(dict.fromkeys(data for _, data in cells))

    def scores(cell: Result | None) -> str:
        return f"{percent([cell['accuracy']])} ({percent([cell['balanced']])})" if cell else "–"

    rows = [
        [
            title,
            *(scores(cells.get((method, data))) for data in sets),
            f"{first.get('training_bytes', 0) / 1e6:,.1f}",
            f"{first.get('query_bytes', 0) / 1e3:,.1f}",
        ]
        for method, title in _TITLES.items()
        if (first := cells.get((method, sets[0])))
    ]
    return markdown_table(["Method", *(f"`{s}`" for s in sets), "MB to train", "kB a query"], rows)
