"""Each method's AUC, peaks and time on a test split, and their table."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from coinfer.core.arrays import Floats
from coinfer.core.kinds import ANOMALY
from coinfer.datasets.catalog import open_source
from coinfer.datasets.mask_files import marked
from coinfer.datasets.options import DataOptions, join_spec
from coinfer.datasets.source import Source
from coinfer.evaluation import metrics
from coinfer.evaluation.anomaly.maps import cover_of, peaks_on_defect
from coinfer.images.decoding import open_image
from coinfer.images.tiles import stitched, to_tiles, upright_size
from coinfer.learning.banks import fit_bank
from coinfer.models.encoder import Encoder
from coinfer.simulation.partitions import Partition
from coinfer.strategies.patches.bank import smoothed, tile_scores
from coinfer.strategies.patches.head import PatchesHead
from coinfer_lab.cells import Result, make_folders, write_json
from coinfer_lab.tables import markdown_table

Answer = tuple[float, Floats]
"""An image's score, and its map."""
_TIMED = 20


def run(
    data: str, folder: Path, clients: int, coresets: Sequence[float], state: Path, out: Path
) -> Result:
    make_folders(state, out)
    source, encoder = (
        open_source(join_spec(data, DataOptions(kind=ANOMALY)), state),
        Encoder(folder),
    )
    good = np.flatnonzero(source.is_good("train"))
    files = [file for _, file in source.encoded("test", np.arange(len(source.targets("test"))))]
    shards = Partition(clients=clients, partition="iid", hold_out=0).shards_of(source)
    own = (np.intersect1d(shard.train, good) for shard in tqdm(shards, "banks"))
    heads = [fit_bank(source, indices, encoder.folder).head for indices in own]
    name, methods = f"patches, {clients} sites", dict[str, Callable[[bytes], Answer]]()
    methods[name] = lambda file: _answers(encoder, heads, file)[-1]
    *alone, together = zip(
        *map(partial(_answers, encoder, heads), tqdm(files, "patches")), strict=True
    )
    figures = partial(_figures, source, [heat for _, heat in together])
    rows = {"the best site alone": max(map(figures, alone), key=lambda row: row["auc"])}
    rows[name] = figures(together)
    for ratio in coresets:
        from coinfer_lab.anomaly.patchcore import PatchCore

        (kept := state / "patchcore" / source.fingerprint()[:12]).mkdir(parents=True, exist_ok=True)
        peer = PatchCore([file for _, file in source.encoded("train", good)], ratio, kept)
        methods[name := f"PatchCore, a coreset of {ratio:.0%}"] = peer
        rows[name] = figures([peer.remembered(file) for file in tqdm(files, name, mininterval=30)])
    for name, seconds in _seconds(methods, files[:: max(len(files) // _TIMED, 1)]).items():
        rows[name]["seconds"] = seconds
    write_json(out / "anomaly.json", summary := {"methods": rows, "tile_bytes": encoder.width})
    return summary


def _answers(encoder: Encoder, heads: Sequence[PatchesHead], file: bytes) -> list[Answer]:
    """Of each site alone, and last of all together."""
    image, spec = open_image(file), encoder.folder.spec
    assert spec.tiling
    size, grid = upright_size(image), spec.tiling.grid
    codes = encoder.encode(to_tiles(image, spec))
    distances = [head.distances(codes) for head in heads]
    return [
        (
            float(tile_scores(own, grid).max()),
            stitched(smoothed(own, grid).reshape(-1, grid, grid), *size, spec),
        )
        for own in [*distances, np.min(distances, 0)]
    ]


def _figures(source: Source, cells: Sequence[Floats], answers: Sequence[Answer]) -> Result:
    """Every method's map is judged in the same `cells`."""
    is_bad, scores = ~source.is_good("test"), np.array([score for score, _ in answers])
    bad, peaks = np.flatnonzero(is_bad), []
    for row, mask in zip(bad.tolist(), source.masks("test", bad), strict=True):
        if mask and (pixels := marked(mask)).any():
            heat = Image.fromarray(answers[row][1]).resize(
                cells[row].shape[::-1], Image.Resampling.BOX
            )
            peaks.append(peaks_on_defect(np.asarray(heat), cover_of(pixels, cells[row])))
    auc, interval = metrics.auc(is_bad, scores, source.groups("test"))
    return {
        "auc": auc,
        "auc_interval": interval,
        "found_at_10_percent": float(np.mean(scores[is_bad] > np.quantile(scores[~is_bad], 0.9))),
        "peak_on_defect": float(np.mean(peaks)) if peaks else None,
    }


def _seconds(methods: dict[str, Callable[[bytes], Answer]], files: Sequence[bytes]) -> Result:
    """Processor time for an image, from its file to its map, with the methods taking turns."""
    totals = dict.fromkeys(methods, 0.0)
    with threadpool_limits(1):
        for file in files:
            for name, method in methods.items():
                started = time.process_time()
                method(file)
                totals[name] += time.process_time() - started
    return {name: round(total / len(files), 3) for name, total in totals.items()}


def table(summary: Result) -> str:
    rows = [
        [
            name,
            "{:.3f} ({:.2f} to {:.2f})".format(row["auc"], *row["auc_interval"]),
            *(f"{row[key] or 0:.0%}" for key in ("found_at_10_percent", "peak_on_defect")),
            row.get("seconds", "–"),
        ]
        for name, row in summary["methods"].items()
    ]
    headers = ["", "AUC", "Found at 10% false alarms", "Peak on the defect", "Seconds an image"]
    return markdown_table(headers, rows)
