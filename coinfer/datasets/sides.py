"""Which images a model trained on and which it held out, by content, so that data may change.

A manifest names images by their positions, which one new file shifts.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from coinfer.core.arrays import Integers, Mask
from coinfer.core.storage import user_state, write_file
from coinfer.datasets.holdout import HoldOut
from coinfer.datasets.source import Source, Split

FORMAT_VERSION = 1
RULE, AUTOMATIC = "rule", "automatic calibration"
_MOST_INHERITED = 20
"""Each record passes on what it inherited, so the newest few say all."""


def image_keys(source: Source, split: Split, indices: Integers) -> list[str]:
    """A short digest of each image's file. `indices` must be ascending.

    A first frame has the key of its file, so a record that names the file names that frame, and
    through its group the rest. The others add their index.
    """
    origins = source.origins(split, indices)
    return [digest[:16] + f".{frame}" * (frame > 0) for digest, frame in origins]


def file_key(key: str) -> str:
    """The key of an image's file. Records from before all frames counted hold only these."""
    return key.partition(".")[0]


def keys_by_file(keys: Iterable[str]) -> dict[int, str]:
    """The key at each position of a whole split, as it was when a file took one position."""
    return dict(enumerate(key for key in keys if key == file_key(key)))


class Sides(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    model_id: str
    slot: str = ""
    """Blank for a real site, the name of a simulated one, `RULE` for a fitted rule or a
    calibration, or `AUTOMATIC` for the calibration that a simulated network makes."""
    encoder: str = ""
    data: str
    is_exact: bool = True
    """Whether the model has no noise."""
    seed: int = 0
    hold_out: float = 0.0
    trained_on: frozenset[str]
    """Keys of images, with the copies of those that were trained on."""
    held_out: frozenset[str] = frozenset()

    @property
    def images(self) -> frozenset[str]:
        return self.trained_on | self.held_out


def _folders(state: Path) -> list[Path]:
    """A real site's records also lie with its user, so that another working folder finds them."""
    return [state / "sides", user_state() / "sides"]


def _read(path: Path) -> Sides | None:
    with suppress(OSError, ValidationError):
        sides = Sides.model_validate_json(path.read_bytes())
        return sides if sides.format_version <= FORMAT_VERSION else None
    return None


def find_sides(model_id: str, state: Path) -> Sides | None:
    if not model_id.isalnum():
        return None
    return next(filter(None, (_read(f / f"{model_id}.json") for f in _folders(state))), None)


def save_sides(sides: Sides, state: Path) -> None:
    own, users = (folder / f"{sides.model_id}.json" for folder in _folders(state))
    write_file(own, content := sides.model_dump_json().encode(), 0o600)
    if sides.slot in ("", RULE):
        # In a container the home folder is often closed, and the state folder then has to do.
        with suppress(OSError):
            write_file(users, content, 0o600)


def all_sides(state: Path, slot: str = "") -> Iterator[Sides]:
    """The records of real sites, or of one simulated client, with the newest first."""
    times = {}
    for path in (path for folder in _folders(state) for path in folder.glob("*.json")):
        with suppress(OSError):
            times[path.name] = path.stat().st_mtime_ns, path
    records = (_read(path) for _, path in sorted(times.values(), reverse=True))
    return (sides for sides in records if sides and sides.slot == slot)


def earlier_sides(keys: Sequence[str], settings: HoldOut, state: Path) -> dict[str, bool]:
    """Whether each image that a real site divided before, under these settings, was held out."""
    wanted, known = set(keys), dict[str, bool]()
    records = (
        sides
        for sides in all_sides(state)
        if (sides.seed, sides.hold_out) == (settings.seed, settings.hold_out)
        and not wanted.isdisjoint(sides.images)
    )
    for sides in islice(records, _MOST_INHERITED):
        own = dict.fromkeys(sides.held_out, True) | dict.fromkeys(sides.trained_on, False)
        known = own | known
    return known


def hold_out_for_good(
    keys: Sequence[str],
    names: Sequence[str],
    units: Integers,
    earlier: dict[str, bool],
    share: float,
    seed: int,
) -> Mask:
    """[images]; whether each is held out. `units` are equal for images that go to one side.

    A unit keeps its earlier side, and trains if it was on both. A new one is placed by a digest
    of its group in `names`, or else of its file. So no unit moves another, which differential
    privacy needs too.
    """
    tokens: dict[int, str] = {}
    sides: dict[int, bool] = {}
    for key, name, unit in zip(keys, names, units.tolist(), strict=True):
        token = ascii(name) if name else key
        tokens[unit] = min(token, tokens.get(unit, token))
        if key in earlier:
            sides[unit] = earlier[key] and sides.get(unit, True)
    for unit in tokens.keys() - sides.keys():
        digest = hashlib.sha256(f"{seed} {tokens[unit]}".encode()).digest()
        sides[unit] = int.from_bytes(digest[:6]) / 2**48 < share
    return np.array([sides[unit] for unit in units.tolist()], bool)


def keep_every_class(is_held_out: Mask, targets: Integers, units: Integers, is_new: Mask) -> Mask:
    """`is_held_out`, less one unit of each class that would have no training image."""
    is_held_out = is_held_out.copy()
    for target in np.unique(targets):
        rows = np.flatnonzero(targets == target)
        if is_held_out[rows].all():
            is_held_out[units == units[rows[is_new[rows].argmax()]]] = False
    return is_held_out
