"""The sites that the operator has admitted whatever their screening says, and their file."""

import json

from pydantic import BaseModel

from coinfer.core.storage import check_version
from coinfer.errors import BadFormat

FORMAT_VERSION = 1


class Admissions(BaseModel):
    format_version: int = FORMAT_VERSION
    models: dict[str, str] = {}
    """Each site's name, and the `model_key` of the one model that is admitted."""

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(), sort_keys=True).encode()

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the list of admitted sites") -> "Admissions":
        try:
            fields = json.loads(content)
            check_version(what, fields["format_version"], FORMAT_VERSION)
            return cls.model_validate(fields)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise BadFormat(f"{what} is damaged; remove it, and admit them again") from error
