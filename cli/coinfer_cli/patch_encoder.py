"""The encoder of patches by which `coinfer check` judges parts."""

from contextlib import suppress
from pathlib import Path

from coinfer.core.spec import USUAL_TILE, EncoderSpec, Tiling
from coinfer.errors import CoinferError
from coinfer.learning.settings import Training
from coinfer.models.encoder_folder import MANIFEST, EncoderFolder, read_encoder
from coinfer_cli.launcher.encoder import offered_encoder

_GRID = 16
"""The default encoder's. Another would change the cuts by less than a patch."""


def patch_encoder(state: Path, resolution: int | None) -> EncoderFolder:
    """The newest in the state folder that has this resolution, or else the one that `up` makes."""
    stored = (state / "encoders").glob(f"[!.]*/{MANIFEST}")
    for manifest in sorted(stored, key=lambda path: -path.stat().st_mtime):
        with suppress(CoinferError):
            encoder = read_encoder(manifest.parent)
            if (tiling := encoder.manifest.tiling) and resolution in (None, tiling.resolution):
                return encoder
    folder, _ = offered_encoder(Training(recipe="patches", input_size=resolution), state)
    assert folder
    return read_encoder(folder)


def usual_tiles(resolution: int | None) -> EncoderSpec:
    """How the default encoder would cut images, for where it cannot be made."""
    resolution = resolution or USUAL_TILE
    return EncoderSpec("", "", min(USUAL_TILE, resolution), 0, Tiling(resolution, _GRID))
