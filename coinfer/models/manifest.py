"""`manifest.json`: what a model folder holds and where it came from."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

from coinfer.core.labels import label_key
from coinfer.core.spec import MAX_INPUT_SIZE, Guarantee, Scale
from coinfer.core.storage import check_version, digest_file
from coinfer.errors import BadFormat, InvalidInput

FORMAT_VERSION = 3
"""Of a head on an encoder. Any other model is written as version 1."""
REVISED_FORMAT = 3
"""From this version on, a ridge head is of revision 1."""
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = 1
    labels: tuple[str, ...] = Field(min_length=1)
    counts: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...]
    """Training images of each label."""
    input_size: int = Field(ge=1, le=MAX_INPUT_SIZE)
    recipe: str
    network: str = ""
    scale: Scale | None = None
    """None in a folder from before models declared one."""
    privacy: Guarantee | None = None
    """It covers the graphs or the head, the counts and the warnings, and not this file's rest."""
    graphs: tuple[FileName, ...] = Field(("model.onnx",), min_length=1)
    """ONNX files. Several form a cascade, each fed by the `features` of the one before."""
    head: Literal["ridge", "means", "findings", "patches"] | None = None
    """Set if `graphs` names the arrays of such a head, and the folder holds an encoder too."""
    encoder: str = ""
    """That encoder's digest."""
    exit_threshold: float = Field(1.0, ge=0, le=1)
    """An image leaves the cascade once its top probability reaches this."""
    checksums: dict[FileName, str] = {}
    """SHA-256 of each other file in the folder."""
    data: str = ""
    """The `--data` that it was trained on."""
    fingerprint: str = ""
    """That data's digest; `trained_on` and `held_out` mean nothing once it differs."""
    trained_on: tuple[NonNegativeInt, ...] = ()
    held_out: tuple[NonNegativeInt, ...] = ()
    held_out_accuracy: float | None = None
    settings: dict[str, JsonValue] = {}
    """The training options, enough to train a model like it."""
    training_seconds: float = 0.0
    """Processor time spent in the recipe."""
    warnings: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _labels_are_usable(self) -> Self:
        if len(self.counts) != len(self.labels):
            raise ValueError("there must be one count for each label")
        if len({label_key(label) for label in self.labels} - {""}) != len(self.labels):
            raise ValueError("labels must be distinct and not blank")
        if not any(self.counts) and self.head != "findings":
            raise ValueError("at least one label needs training images")
        return self

    @property
    def calibration_half(self) -> tuple[int, ...]:
        """The held-out images on which a simulated network calibrates itself."""
        return tuple(sorted(self.held_out)[::2])

    @property
    def model_id(self) -> str:
        """Equal for two folders only if they answer alike."""
        graphs = [self.checksums.get(graph) for graph in self.graphs]
        identity = json.dumps([graphs, self.labels, self.counts, self.exit_threshold])
        return hashlib.sha256(identity.encode()).hexdigest()[:16]


def seal(folder: Path, manifest: Manifest) -> Manifest:
    """Write the manifest into a folder that holds everything else, with their checksums."""
    checksums = {p.name: digest_file(p) for p in sorted(folder.iterdir()) if p.name != MANIFEST}
    manifest = manifest.model_copy(update={"checksums": checksums})
    (folder / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    return manifest


def damaged(folder: Path, cause: str) -> BadFormat:
    return BadFormat(
        f"the model folder {folder} is damaged: {cause}; restore it, or remove it to train again"
    )


def read_manifest(folder: Path) -> Manifest:
    if not folder.is_dir():
        raise InvalidInput(f"there is no model folder {folder}; check the path")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(folder, f"{MANIFEST} is missing or is not JSON") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    check_version(f"the model folder {folder}", version, FORMAT_VERSION)
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or MANIFEST
        raise damaged(folder, f"{place!r}: {first['msg']}") from error


def verify_files(folder: Path, manifest: Manifest) -> None:
    """Refuse a folder in which a file is missing or has changed since it was sealed."""
    for name in sorted({*manifest.graphs, *manifest.checksums}):
        if not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if digest_file(folder / name) != manifest.checksums.get(name):
            raise damaged(folder, f"{name} does not match its checksum")


def read_manifests(state: Path) -> list[Manifest]:
    """Those of the readable model folders in a state folder."""
    manifests = []
    for folder in sorted(state.glob("models/[!.]*")):
        with contextlib.suppress(InvalidInput):
            manifests.append(read_manifest(folder))
    return manifests
