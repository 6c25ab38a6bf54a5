"""How far the explained log-odds fall when a ninth of an image is covered, and their table."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from coinfer.core import results
from coinfer.core.arrays import Floats, Pixels
from coinfer.core.kinds import ANOMALY
from coinfer.datasets.catalog import open_source
from coinfer.datasets.mask_files import marked
from coinfer.datasets.options import split_spec
from coinfer.datasets.source import Source
from coinfer.errors import InvalidInput
from coinfer.evaluation.anomaly.maps import cover_of, peaks_on_defect
from coinfer.images.covers import CORNERS, HIDDEN, explained_odds, heat_of
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.features import load_features
from coinfer.models.encoder import Encoder
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.strategies import AUTO
from coinfer.strategies.ridge.head import RidgeHead
from coinfer_lab.cells import Result, make_folders, write_json
from coinfer_lab.heads import fit_heads, head_votes
from coinfer_lab.heatmaps.fills import FILLS
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_NINTHS = ("hottest", "random", "coldest", "middle")
_Ask = Callable[[Pixels], results.Result]


def run(sets: Sequence[str], images: int, encoder: Path | None, state: Path, out: Path) -> Result:
    sources = [_opened(data, state) for data in sets]
    make_folders(state, out)
    folder = read_encoder(encoder) if encoder else made_encoder(DEFAULT_ENCODER, None, state)
    model, rows = Encoder(folder.path), {}
    for source in sources:
        name = Path(split_spec(source.spec)[0]).name
        log.info("covering images of %s", name)
        rows[name] = _measured(source, _network(source, model, state), model.size, images)
    write_json(out / "heatmaps.json", summary := {"encoder": folder.manifest.name, "sets": rows})
    return summary


def _opened(data: str, state: Path) -> Source:
    source = open_source(data, state)
    if len(source.targets("test")) < 2:
        raise InvalidInput(f"{data} has no test split; put class folders under train/ and test/")
    return source


def _network(source: Source, encoder: Encoder, state: Path) -> _Ask:
    """`ridge` on all training images, with no calibration."""
    train = load_features(source, "train", encoder.folder, None, state)
    heads = fit_heads(RidgeHead, [train])
    normal = source.good_labels[0] if source.options.kind == ANOMALY else ""

    def ask(pixels: Pixels) -> results.Result:
        votes = head_votes(heads, replace(train, features=encoder.encode(pixels)))
        verdict, labels = AUTO(votes), votes.cohort.label_space.labels
        return results.Result(
            "sum", labels, verdict.probabilities, verdict.familiarity, normal=normal
        )

    return ask


def _measured(source: Source, ask: _Ask, side: int, count: int) -> Result:
    chosen = np.arange(len(source.targets("test")))
    if source.options.kind == ANOMALY:
        chosen = chosen[~source.is_good("test")]
    test = source.load("test", side, np.random.default_rng(0).permutation(chosen)[:count])
    drops, pointed = [], []
    for pixels, mask in zip(test.pixels, source.masks("test", test.indices), strict=True):
        answers = ask(np.concatenate([pixels[None], *(fill(pixels) for fill in FILLS.values())]))
        heat, odds = heat_of(answers.of_images(slice(1 + len(CORNERS)))), explained_odds(answers)
        drops.append((odds[0] - odds[1:]).reshape(len(FILLS), -1) @ _choices(heat).T)
        if mask and (cover := cover_of(marked(mask), heat)).any():
            pointed.append((peaks_on_defect(heat, cover), (cover > 0).mean()))
    fills = dict(zip(FILLS, map(_summary, np.swapaxes(drops, 0, 1)), strict=True))
    row: Result = {"images": len(test), "drops": fills}
    if pointed:
        peak, chance = np.mean(pointed, 0).round(3).tolist()
        row |= {"masks": len(pointed), "peak_on_defect": peak, "cells_on_defect": chance}
    return row


def _choices(heat: Floats) -> Floats:
    """[ninths, covers]; the chance that each of `_NINTHS` is each cover. Ties share it."""
    sums = (HIDDEN * heat).sum((1, 2))
    places = np.arange(len(sums))
    picks = np.array([sums == sums.max(), places >= 0, sums == sums.min(), places == places.mean()])
    chances: Floats = picks / picks.sum(1, keepdims=True)
    return chances


def _summary(drops: Floats) -> Result:
    """The means of `drops: [images, ninths]`, and how surely the hottest beats a random one."""
    leads = drops[:, 0] - drops[:, 1]
    return dict(zip(_NINTHS, drops.mean(0).round(3).tolist(), strict=True)) | {
        "lead_standard_error": round(float(leads.std(ddof=1) / len(leads) ** 0.5), 3),
        "hottest_beats_random": round(float((leads > 1e-9).mean()), 3),
    }


def table(summary: Result) -> str:
    rows = [
        [
            name,
            fill,
            *(f"{drops[ninth]:.2f}" for ninth in _NINTHS),
            f"{drops['hottest_beats_random']:.0%}",
        ]
        for name, measured in summary["sets"].items()
        for fill, drops in measured["drops"].items()
    ]
    ninths = [ninth.capitalize() for ninth in _NINTHS]
    return markdown_table(["Fall in log-odds", "Fill", *ninths, "Hottest beats random"], rows)
