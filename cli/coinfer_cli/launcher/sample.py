"""Checks the data and writes sample images, in a process that takes its heavy imports with it."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from coinfer.core.findings import NO_FINDING
from coinfer.core.kinds import ANOMALY
from coinfer.core.lifecycle import configure_logging
from coinfer.core.storage import locked, publish_folder
from coinfer.datasets.catalog import open_source
from coinfer.datasets.source import Source, Split
from coinfer.errors import BadImage, CoinferError, InvalidInput, TooLarge
from coinfer.images.decoding import decoding, encode_png, open_image, to_pixels, upright_rgb

_SAMPLES = 10
_TRIES_A_CLASS = 20
_LARGEST_SIDE = 224


def write_samples(source: Source, folder: Path) -> None:
    """One `NN-label.png` for each of the first classes, from the test split if there is one."""
    split: Split = "test" if len(source.targets("test")) else "train"
    targets, labels = source.targets(split), (*source.labels, NO_FINDING)
    if (marks := source.marks(split)) is not None:
        targets[(marks == 0).all(1)] = len(source.labels)
        targets[(marks <= 0).all(1) & (marks < 0).any(1)] = -1
    wanted = np.unique(targets[targets >= 0])[:_SAMPLES]
    firsts = [np.flatnonzero(targets == target)[:_TRIES_A_CLASS] for target in wanted]
    indices = np.sort(np.concatenate([np.empty(0, np.int64), *firsts]))
    samples: dict[int, bytes] = {}
    for target, (_, data) in zip(targets[indices], source.encoded(split, indices), strict=True):
        if target not in samples:
            with suppress(BadImage, TooLarge), decoding():
                image = open_image(data)
                if source.options.kind == ANOMALY:
                    # A good part that is squeezed or shrunk is no longer like the others.
                    pixels = np.asarray(upright_rgb(image))
                else:
                    pixels = to_pixels(image, min(*image.size, _LARGEST_SIDE))
                # A file's name cannot tell the classes A+ and A- apart.
                samples[target] = encode_png(pixels, title=labels[target])
    if not samples:
        raise InvalidInput(f"{source.spec} has no readable {split} image; check its files")
    with publish_folder(folder) as staged:
        # Training images serve the printed command alone: the dashboard skips a hidden folder.
        place = staged if split == "test" else staged / ".private"
        place.mkdir(exist_ok=True)
        for number, (target, content) in enumerate(sorted(samples.items())):
            label = re.sub(r"\W+", "_", labels[target])[:40]
            (place / f"{number:02d}-{label}.png").write_bytes(content)


def ensure_samples(data: str, state: Path, folder: Path, progress: Callable[[float], None]) -> None:
    with locked(state / "locks" / "samples"):
        if not folder.is_dir() or not any(folder.iterdir()):
            write_samples(open_source(data, state), folder)


if __name__ == "__main__":
    # Compose runs this once, before any client starts.
    configure_logging()
    try:
        ensure_samples(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), lambda done: None)
    except CoinferError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
