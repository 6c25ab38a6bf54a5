"""Reading a stored JSON document that carries its format version."""

import json
from typing import TypeVar

from pydantic import BaseModel

from coinfer.core.storage import check_version
from coinfer.errors import BadFormat

_Document = TypeVar("_Document", bound=BaseModel)


def parse_document(
    kind: type[_Document], content: bytes, what: str, newest: int, fix: str
) -> _Document:
    """`what` names the document in an error, and `fix` says what to do if it is damaged."""
    try:
        fields = json.loads(content)
        check_version(what, fields["format_version"], newest)
        return kind.model_validate(fields)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise BadFormat(f"{what} is damaged; {fix}") from error
