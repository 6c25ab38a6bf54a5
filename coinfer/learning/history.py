"""What a client has fitted and released before: its models' images, its spends, its encoders."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from coinfer.core.storage import check_version, locked, user_state, write_file
from coinfer.datasets.holdout import OwnData, Selection
from coinfer.datasets.options import split_spec
from coinfer.datasets.sides import Sides, all_sides, find_sides, save_sides
from coinfer.errors import BadFormat, InvalidInput
from coinfer.models.manifest import MANIFEST, Manifest, read_manifest
from coinfer.privacy.ledger import Ledger, Spend, read_spends

ENCODERS_FORMAT_VERSION = 1
_SIMULATED = re.compile(r"client-\d+(?=-[0-9a-f]{12}$)")


@dataclass(frozen=True)
class History:
    state: Path
    selection: Selection
    place: str
    """The folder or sheet of the data, without its options."""
    budget: float | None = None

    @classmethod
    def of_model(cls, manifest: Manifest, state: Path) -> tuple["History", Set[str]] | None:
        """That of the real site which fitted a model, with its images' keys, if it is known."""
        if not (sides := find_sides(manifest.model_id, state)) or sides.slot:
            return None
        return cls(state, OwnData(), split_spec(sides.data)[0]), sides.images

    def _may_be_own(self, data: str) -> bool:
        """Whether data in that place is this client's, or may have moved to it."""
        place = split_spec(data)[0]
        return place == self.place or (Path(place).is_absolute() and not Path(place).exists())

    def _models(self) -> Iterator[tuple[Path, Manifest]]:
        """The models in the state folder: those of real sites, or of this simulated client."""
        for folder in sorted(self.state.glob("models/[!.]*")):
            slot = _SIMULATED.match(folder.name)
            if (slot[0] if slot else "") == self.selection.name:
                with suppress(InvalidInput):
                    yield folder, read_manifest(folder)

    def _models_on(self, images: Set[str]) -> Iterator[tuple[Path, Manifest]]:
        for folder, manifest in self._models():
            sides = find_sides(manifest.model_id, self.state)
            if not images.isdisjoint(sides.images) if sides else self._may_be_own(manifest.data):
                yield folder, manifest

    def note_sides(self, manifest: Manifest, data: str, keys: Mapping[int, str]) -> None:
        """Record a model's images by content, from the key of each position in its manifest."""
        held_out = {keys[index] for index in manifest.held_out}
        held_out -= {keys[index] for index in manifest.trained_on}
        sides = Sides(
            model_id=manifest.model_id,
            slot=self.selection.name,
            encoder=manifest.encoder,
            data=data,
            is_exact=manifest.privacy is None,
            seed=self.selection.settings.seed,
            hold_out=self.selection.settings.hold_out,
            trained_on=frozenset(keys.values()) - held_out,
            held_out=frozenset(held_out),
        )
        save_sides(sides, self.state)

    def ledger(self, images: Set[str]) -> Ledger:
        """The ledger of these images. Simulated clients hold different ones, so each has a file."""
        name = self.selection.name
        path = self.state / "ledgers" / f"{name or 'site'}.json"
        models = {folder.name: manifest for folder, manifest in self._models_on(images)}
        listed = read_spends(path)
        earlier = [
            spend
            for spend in listed
            if not spend.images
            and spend.purpose == "fit"
            and (spend.model in models or not (self.state / "models" / spend.model).exists())
        ]
        shared = None if name else user_state() / "ledger.json"
        named = {spend.model for spend in [*listed, *(read_spends(shared) if shared else ())]}
        for folder, manifest in models.items():
            if manifest.privacy and folder not in named:
                made = (self.state / "models" / folder / MANIFEST).stat().st_mtime
                earlier.append(self.spend(folder, manifest, datetime.fromtimestamp(made, UTC)))
        return Ledger(path, images, self.place, self.budget, shared, earlier)

    def spend(self, name: str, manifest: Manifest, time: datetime | None = None) -> Spend:
        assert manifest.privacy
        return Spend(
            epsilon=manifest.privacy.epsilon,
            delta=manifest.privacy.delta,
            unit=manifest.privacy.unit,
            model=name,
            time=time or datetime.now(UTC),
            model_id=manifest.model_id,
            state=str(self.state.resolve()),
        )

    def spent(self, manifest: Manifest, images: Set[str]) -> float:
        """The ε of all fits on a private model's images, for its own unit.

        It has no bound after an exact fit, nor for a group after a fit that protected images alone.
        """
        assert manifest.privacy
        ledger = self.ledger(images)
        ledger.record()
        records = all_sides(self.state, self.selection.name)
        if any(sides.is_exact and not images.isdisjoint(sides.trained_on) for sides in records):
            return math.inf
        if any(not other.privacy for _, other in self._models_on(images)):
            return math.inf
        if manifest.privacy.unit == "group" and any(s.unit == "image" for s in ledger.spends()):
            return math.inf
        return max(ledger.total(), manifest.privacy.epsilon)

    @property
    def _encoders_file(self) -> Path:
        return self.state / "encoders" / "approved.json"

    def _approvals(self) -> list[list[str]]:
        """The approvals, each a place and an encoder's digest."""
        try:
            content = json.loads(self._encoders_file.read_bytes())
            check_version(self._encoders_file, content["format_version"], ENCODERS_FORMAT_VERSION)
            return [[str(place), str(digest)] for place, digest in content["approved"]]
        except FileNotFoundError:
            return []
        except (KeyError, TypeError, ValueError) as error:
            raise BadFormat(f"{self._encoders_file} is damaged; restore or remove it") from error

    def encoders(self) -> list[str]:
        """The digests of the encoders that have run on this site's images, the newest last."""
        used = [[manifest.data, manifest.encoder] for _, manifest in self._models()]
        records = reversed([*all_sides(self.state)])
        elsewhere = [[s.data, s.encoder] for s in records if split_spec(s.data)[0] == self.place]
        pairs = [*elsewhere, *used, *self._approvals()]
        return [digest for place, digest in pairs if digest and self._may_be_own(place)]

    def approve_encoder(self, digest: str) -> None:
        """Record an encoder before it runs, since even one that fails has seen the images."""
        with locked(self._encoders_file.with_suffix(".lock")):
            if (entry := [self.place, digest]) not in (approved := self._approvals()):
                approved.append(entry)
                content = {"format_version": ENCODERS_FORMAT_VERSION, "approved": approved}
                write_file(self._encoders_file, json.dumps(content).encode())
