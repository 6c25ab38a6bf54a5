"""The sites that the operator has admitted whatever their screening says, and their file."""

import json

from pydantic import BaseModel

from coinfer.core.documents import parse_document

FORMAT_VERSION = 1


class Admissions(BaseModel):
    format_version: int = FORMAT_VERSION
    models: dict[str, str] = {}
    """Each site's name, and the `model_key` of the one model that is admitted."""

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(), sort_keys=True).encode()

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the list of admitted sites") -> "Admissions":
        fix = "remove it, and admit them again"
        return parse_document(cls, content, what, FORMAT_VERSION, fix)
