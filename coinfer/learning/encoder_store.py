"""Encoders that are made on demand, and kept in a state folder."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from coinfer.core.storage import locked, publish_folder, remove_partials
from coinfer.datasets.source import digest_files
from coinfer.models.encoder_folder import DEFAULT_ENCODER, EncoderFolder, read_encoder

log = logging.getLogger(__name__)

_REVISION = 2
"""Raise this when stored encoders may be wrong, so that each is checked or made again."""


def _identity(model: str, *suffixes: str) -> str:
    """A hub's name, or a digest of local files, as one path may hold others tomorrow."""
    path = Path(model).expanduser()
    if not path.exists():
        return model
    files = [path] if path.is_file() else sorted(f for s in suffixes for f in path.glob(f"*{s}"))
    return digest_files(("", file) for file in files)


def _folder(state: Path, *key: str | int | None) -> Path:
    digest = hashlib.sha256(ascii(list(key)).encode()).hexdigest()
    return state / "encoders" / f"made-{digest[:12]}"


def made_folder(model: str, input_size: int | None, state: Path, patches: bool = False) -> Path:
    identity = _identity(model, ".safetensors", ".json")
    if patches:
        return _folder(state, identity, input_size, "patches")
    # A stored default has always been right, and a new digest would make every site fit again.
    revision = [] if identity == DEFAULT_ENCODER else [_REVISION]
    return _folder(state, identity, input_size, *revision)


def made_encoder(
    model: str,
    input_size: int | None,
    state: Path,
    progress: Callable[[float, str], None] = lambda done, note: None,
    patches: bool = False,
) -> EncoderFolder:
    """The encoder of a model. It is made once, however many processes ask for it."""
    folder = made_folder(model, input_size, state, patches)
    with locked(folder.with_name(f".{folder.name}.lock")):
        if folder.exists():
            return read_encoder(folder)
        from coinfer.learning.encoders import gives_last_layer, make_encoder

        remove_partials(folder)
        earlier = _folder(state, _identity(model, ".safetensors"), input_size)
        with publish_folder(folder) as staged:
            if patches:
                make_encoder(model, staged, input_size, progress=progress, patches=True)
            elif earlier.exists() and gives_last_layer(earlier, model):
                shutil.copytree(earlier, staged, dirs_exist_ok=True)
            else:
                if earlier.exists():
                    log.warning("%s gives wrong features, so the encoder is made again", earlier)
                make_encoder(model, staged, input_size, progress=progress)
        return read_encoder(folder)
