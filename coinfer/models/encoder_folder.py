"""An encoder folder: what it holds, its digest, and copying it from whoever offers it.

The digest is the SHA-256 of `encoder.json`, which has the SHA-256 of every other file. This module
runs nothing, so an aggregator needs no ONNX Runtime to offer an encoder.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from coinfer.core.arrays import Floats
from coinfer.core.spec import MAX_INPUT_SIZE, MAX_RESOLUTION, EncoderSpec, Tiling
from coinfer.core.storage import check_version, digest_bytes, digest_file, locked
from coinfer.errors import BadFormat, InvalidInput, NotFound

DEFAULT_ENCODER = "facebook/dinov2-small"
FORMAT_VERSION = 2
"""Of a patch encoder. Any other is written as version 1."""
MANIFEST = "encoder.json"
FLOAT_GRAPH = "encoder.onnx"
INT8_GRAPH = "encoder-int8.onnx"
REFERENCE = "reference.npy"
MAX_WIDTH = 4096
"""A site's Gram matrix has the square of this many values."""
MAX_TILE_BYTES = 110_000
_MAX_MANIFEST_BYTES = 2**16
_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{64})")

Download = Callable[[str, str], Iterable[bytes]]
"""From a digest and a file's name to that file's content, in pieces."""


class EncoderFile(BaseModel):
    model_config = ConfigDict(frozen=True)

    sha256: str
    size: int = Field(ge=0, lt=2**31)


class EncoderManifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = 1
    name: str = Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,200}$")
    """What it was made from, for people to read."""
    input_size: int = Field(ge=1, le=MAX_INPUT_SIZE)
    width: int = Field(ge=2, le=MAX_TILE_BYTES)
    """Features of one image, or with `tiling` the bytes of one tile."""
    tiling: Tiling | None = None
    batches: bool = True
    """False for a graph that takes one image at a time."""
    files: dict[Literal["encoder.onnx", "encoder-int8.onnx", "reference.npy"], EncoderFile] = {}

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.tiling is None:
            if self.width > MAX_WIDTH:
                raise ValueError(f"an image may have at most {MAX_WIDTH} features")
        elif (grid := self.tiling.grid) < 1 or self.input_size % grid or self.width % grid**2:
            raise ValueError("its grid must divide a tile's side and its bytes")
        elif not self.input_size <= self.tiling.resolution <= MAX_RESOLUTION:
            raise ValueError(f"its resolution must be from a tile's side to {MAX_RESOLUTION}")
        return self

    def spec(self, digest: str) -> EncoderSpec:
        return EncoderSpec(digest, self.name, self.input_size, self.width, self.tiling)

    def graph(self, gpu: bool = False) -> str:
        """Eight bits are for processors: ONNX Runtime has no such kernels for a GPU."""
        return INT8_GRAPH if INT8_GRAPH in self.files and not gpu else FLOAT_GRAPH


@dataclass(frozen=True)
class EncoderFolder:
    path: Path
    digest: str
    manifest: EncoderManifest

    @property
    def spec(self) -> EncoderSpec:
        return self.manifest.spec(self.digest)

    def file(self, name: str) -> Path:
        if name != MANIFEST and name not in self.manifest.files:
            raise NotFound(f"the encoder has no file {name[:60]!r}; its {MANIFEST} lists them")
        return self.path / name

    def verify(self, names: Iterable[str]) -> None:
        listed = dict[str, EncoderFile](self.manifest.files.items())
        for name in names:
            if not (self.path / name).is_file():
                raise _damaged(self.path, f"{name} is missing")
            if _describe(self.path / name) != listed.get(name):
                raise _damaged(self.path, f"{name} does not match its checksum")

    def copy_to(self, folder: Path) -> None:
        """What a CPU needs of it, by hard links where the disk has them."""
        for name in {MANIFEST, self.manifest.graph(), REFERENCE} & {MANIFEST, *self.manifest.files}:
            try:
                (folder / name).hardlink_to(self.path / name)
            except OSError:
                shutil.copyfile(self.path / name, folder / name)

    def reference(self) -> Floats | None:
        """[images, width]; the features of the `--reference` images, before centring."""
        if REFERENCE not in self.manifest.files:
            return None
        self.verify([REFERENCE])
        features: Floats = np.load(self.path / REFERENCE, allow_pickle=False)
        return features


def is_digest(text: str) -> bool:
    return bool(_DIGEST.fullmatch(text.strip().lower()))


def digest_of(encoder: str) -> str:
    """`encoder` is a digest, or the path of a folder."""
    if is_digest(encoder) or not Path(encoder).is_dir():
        return parse_digest(encoder)
    return read_encoder(Path(encoder)).digest


def find_encoder(encoder: str, store: Path) -> EncoderFolder:
    """The folder at a path, or that of a digest in `store`."""
    return read_encoder(store / parse_digest(encoder) if is_digest(encoder) else Path(encoder))


def parse_digest(text: str) -> str:
    match = _DIGEST.fullmatch(text.strip().lower())
    if not match:
        raise InvalidInput(
            f"{text[:80]!r} is not an encoder's digest; give the 64 digits that "
            "`coinfer encoder` printed, or its folder"
        )
    return match[1]


def _describe(path: Path) -> EncoderFile:
    return EncoderFile(sha256=digest_file(path), size=path.stat().st_size)


def _damaged(folder: Path, cause: str) -> BadFormat:
    return BadFormat(f"the encoder folder {folder} is damaged: {cause}; restore or remove it")


def seal_encoder(folder: Path, manifest: EncoderManifest) -> EncoderFolder:
    """Write the manifest into a folder that holds everything else."""
    files = {p.name: _describe(p) for p in sorted(folder.iterdir()) if p.name != MANIFEST}
    version = FORMAT_VERSION if manifest.tiling else 1
    sealed = manifest.model_copy(update={"files": files, "format_version": version})
    (folder / MANIFEST).write_bytes(sealed.model_dump_json(indent=1, exclude_none=True).encode())
    return read_encoder(folder)


def read_encoder(folder: Path) -> EncoderFolder:
    """Read the manifest alone. Whoever uses another file verifies it."""
    if not (folder / MANIFEST).is_file():
        raise InvalidInput(
            f"{folder} is not an encoder folder; make one with: coinfer encoder --out DIR"
        )
    content = (folder / MANIFEST).read_bytes()
    try:
        fields = json.loads(content)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        check_version(f"the encoder folder {folder}", version, FORMAT_VERSION)
        manifest = EncoderManifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = first["loc"][0] if first["loc"] else MANIFEST
        raise _damaged(folder, f"{place!r}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is not JSON") from error
    return EncoderFolder(folder, digest_bytes(content), manifest)


def user_store() -> Path:
    """Where a process that has no state folder keeps the encoders that it has fetched."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "coinfer", "encoders")


def fetch_encoder(store: Path, digest: str, download: Download, gpu: bool = False) -> EncoderFolder:
    """The encoder of this digest in `store`, downloaded unless a sound copy is there.

    The graph in floats, which is three times as large, is fetched only where it is run.
    """
    folder = store / parse_digest(digest)
    with locked(store / f".{folder.name}.lock"):
        folder.mkdir(exist_ok=True)
        _fetch_file(folder, MANIFEST, folder.name, _MAX_MANIFEST_BYTES, download)
        encoder = read_encoder(folder)
        for name, file in encoder.manifest.files.items():
            if name in (encoder.manifest.graph(), encoder.manifest.graph(gpu), REFERENCE):
                _fetch_file(folder, name, file.sha256, file.size, download)
    return encoder


def _fetch_file(folder: Path, name: str, checksum: str, most: int, download: Download) -> None:
    target, partial = folder / name, folder / f".{name}.partial"
    if target.is_file() and digest_file(target) == checksum:
        return
    try:
        with partial.open("wb") as file:
            for piece in download(folder.name, name):
                file.write(piece)
                if file.tell() > most:
                    break
        if digest_file(partial) != checksum:
            raise BadFormat(
                f"the {name} that the network sent does not match the encoder's digest "
                f"{folder.name[:12]}; tell its operator"
            )
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
