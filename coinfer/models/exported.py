"""An exported snapshot: a folder that answers with no network."""

from pathlib import Path

from pydantic import BaseModel

from coinfer.core.documents import parse_document
from coinfer.core.storage import digest_bytes
from coinfer.decisions.orders import Standalone
from coinfer.errors import BadFormat, InvalidInput
from coinfer.models.encoder_folder import EncoderFolder, read_encoder

FORMAT_VERSION = 2
"""A head of format 1 has no kind, and is single-label."""
MANIFEST, HEAD, REPORT, ENCODER = "snapshot.json", "head.json", "report.json", "encoder"
_FIX = "run `coinfer snapshot export` again"


class ExportManifest(BaseModel):
    format_version: int = FORMAT_VERSION
    task: str
    name: str
    digest: str
    """Of the snapshot at the aggregators."""
    sites: dict[str, str]
    """The id of each one's model."""
    encoder: str
    """Its digest."""
    head: str
    """The SHA-256 of the head's file."""
    is_validated: bool


def read_export(folder: Path) -> tuple[ExportManifest, Standalone, EncoderFolder]:
    what = f"the exported snapshot {folder}"
    if not (folder / MANIFEST).is_file():
        raise InvalidInput(
            f"{folder} is no exported snapshot; make one with `coinfer snapshot export`"
        )
    manifest = parse_document(
        ExportManifest, (folder / MANIFEST).read_bytes(), what, FORMAT_VERSION, _FIX
    )
    try:
        content, encoder = (folder / HEAD).read_bytes(), read_encoder(folder / ENCODER)
        if (digest_bytes(content), encoder.digest) != (manifest.head, manifest.encoder):
            raise ValueError("checksums")
        return manifest, Standalone.model_validate_json(content), encoder
    except (FileNotFoundError, InvalidInput, ValueError) as error:
        raise BadFormat(f"{what} is damaged or incomplete; {_FIX}") from error
