"""Runs kept on disk, so that a stopped experiment goes on and attacks need no new training."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from coinfer.core.arrays import Floats, Integers, Mask, Pixels
from coinfer.core.storage import locked, publish_folder, remove_partials
from coinfer.models.manifest import Manifest, read_manifest, seal, verify_files
from coinfer_lab.cells import stored_name
from coinfer_lab.data import LabData, open_data
from coinfer_lab.early_exit.plan import Run, select
from coinfer_lab.pool import Progress

_INPUT_SIZE = 32
_HISTORY = "history.safetensors"
_REVISION = 1


@dataclass(frozen=True)
class History:
    probabilities: Floats
    """[rounds, exits, images, classes]"""
    targets: Integers
    """[images]"""
    is_member: Mask
    """[images]"""


@dataclass(frozen=True)
class Runs:
    data: str
    state: Path

    @property
    def source(self) -> LabData:
        return open_data(self.data, self.state)

    def key(self, run: Run) -> dict[str, Any]:
        return {
            "revision": _REVISION,
            "data": [self.source.fingerprint(), self.source.test_fingerprint],
            "images": run.scale.images,
            "probed": run.scale.probed,
            "rounds": run.rounds,
            "exit_weight": run.exit_weight if run.exits else None,
            "seed": run.seed,
        }

    def model(self, run: Run, progress: Progress = lambda done: None) -> Path:
        """The last round's model folder, with the history in it. Trained unless it is there."""
        folder = self.state / "lab" / "early-exit" / stored_name(run.name, self.key(run))
        with locked(folder.parent / ".locks" / folder.name):
            if not folder.exists():
                remove_partials(folder)
                self._train(run, folder, progress)
        return folder

    def history(self, run: Run) -> History:
        folder = self.model(run)
        verify_files(folder, read_manifest(folder))
        return History(**load_file(folder / _HISTORY))

    def test_images(self, count: int) -> Pixels:
        rows = np.random.default_rng(0).permutation(len(self.source.targets("test")))
        return self.source.load("test", _INPUT_SIZE, rows[:count]).pixels

    def _train(self, run: Run, folder: Path, progress: Progress) -> None:
        from coinfer.learning.export import export
        from coinfer.learning.recipes.early_exit import stages_of
        from coinfer_lab.early_exit.training import train

        source = self.source
        chosen = select(source.targets("train"), source.targets("test"), run.scale, run.seed)
        data = source.load(
            "train", _INPUT_SIZE, chosen.reference if run.reference else chosen.train
        )
        members = source.load("train", _INPUT_SIZE, chosen.members)
        others = source.load("test", _INPUT_SIZE, chosen.non_members)
        judged = np.concatenate([members.pixels, others.pixels])
        started = time.process_time()
        network, probabilities = train(run, data, judged, progress)
        seconds = time.process_time() - started
        history = {
            "probabilities": probabilities,
            "targets": np.concatenate([members.targets, others.targets]),
            "is_member": np.arange(len(judged)) < len(members),
        }
        with publish_folder(folder) as staged:
            (staged / _HISTORY).write_bytes(save(history))
            manifest = Manifest(
                labels=data.labels,
                counts=data.counts.tolist(),
                input_size=_INPUT_SIZE,
                recipe="early-exit",
                network=run.network,
                graphs=export(stages_of(network, data.counts), _INPUT_SIZE, staged),
                training_seconds=round(seconds, 2),
            )
            seal(staged, manifest)
