"""anomalib's PatchCore with its own defaults, on all good images in one place."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from anomalib.models import Patchcore
from anomalib.models.components.dimensionality_reduction import SparseRandomProjection
from torchvision.transforms.v2.functional import to_dtype, to_image
from tqdm import tqdm

from coinfer.core.arrays import Floats
from coinfer.core.storage import digest_bytes, write_file
from coinfer.images.decoding import open_image, upright_rgb
from coinfer_lab.anomaly.greedy import farthest_first


class PatchCore:
    def __init__(self, good: Sequence[bytes], ratio: float, folder: Path) -> None:
        """`ratio` of the patches make its bank. `folder` keeps what takes long."""
        module = Patchcore()
        self._model, self._transform = module.model, module.pre_processor.transform
        if not (bank := folder / f"bank-{ratio:g}.npy").exists():
            patches, projected = self._patches(good, folder)
            with tqdm(desc="PatchCore's coreset", total=100, mininterval=30) as bar:
                picks = farthest_first(
                    projected, int(ratio * len(patches)), lambda x: bar.update(int(100 * x) - bar.n)
                )
            np.save(bank, patches[np.sort(picks)])
        self._model.memory_bank = torch.from_numpy(np.load(bank))
        self._model.eval()
        self._answers = folder / f"answers-{ratio:g}"

    def _input(self, file: bytes) -> torch.Tensor:
        image = to_dtype(to_image(upright_rgb(open_image(file))), torch.float32, scale=True)
        tensor: torch.Tensor = self._transform(image[None])
        return tensor

    def _patches(self, good: Sequence[bytes], folder: Path) -> tuple[Floats, Floats]:
        """All patches, which stay on disk, and their projection as anomalib makes it."""
        raw, done = folder / "patches.f32", folder / "projected.npy"
        if not done.exists():
            self._model.train()
            self._model.feature_extractor.eval()
            with raw.open("wb") as file:
                for each in tqdm(good, "PatchCore's patches", mininterval=30):
                    self._model(self._input(each))
                    file.write((last := self._model.embedding_store.pop()).numpy().tobytes())
            patches = torch.from_numpy(np.memmap(raw, np.float32, "c").reshape(-1, last.shape[1]))
            projection = SparseRandomProjection(eps=0.9, random_state=0).fit(patches)
            np.save(done, torch.vstack(list(map(projection.transform, patches.split(2**14)))))
        projected = np.load(done)
        return np.memmap(raw, np.float32, "r").reshape(len(projected), -1), projected

    def remembered(self, file: bytes) -> tuple[float, Floats]:
        """The same as a call, from disk if an earlier run has got that far."""
        if not (path := self._answers / digest_bytes(file)).exists():
            score, heat = self(file)
            write_file(path, safetensors.numpy.save({"score": np.array([score]), "heat": heat}))
        answer = safetensors.numpy.load_file(path)
        return float(answer["score"][0]), answer["heat"]

    def __call__(self, file: bytes) -> tuple[float, Floats]:
        """An image's score and its map."""
        with torch.no_grad():
            answer = self._model(self._input(file))
        return float(answer.pred_score), answer.anomaly_map.squeeze().numpy()
