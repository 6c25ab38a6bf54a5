"""The file of users' keys, which holds only their hashes."""

import contextlib
import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coinfer.accounts.users import Role, User
from coinfer.core.storage import check_version, locked, remove_partials, write_file
from coinfer.errors import BadFormat, InvalidInput, NotFound

FORMAT_VERSION = 2
_NAME = r"^\w[\w.@+-]{0,99}$"


class Key(BaseModel):
    # A misspelt "revoked" or "quota" must not pass for an absent one.
    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=_NAME)
    role: Role
    quota: int | None = Field(None, ge=1)
    tasks: tuple[str, ...] | None = None
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    created: datetime
    revoked: datetime | None = None


def digest(secret: bytes) -> str:
    """A key has 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


def read_keys(file: Path) -> list[Key]:
    """All that were ever added, the revoked ones too."""
    try:
        content = json.loads(file.read_bytes())
        check_version(file, content.get("format_version"), FORMAT_VERSION)
        return [Key.model_validate(entry) for entry in content["keys"]]
    except FileNotFoundError:
        raise NotFound(f"there is no {file}; make it with `coinfer keys add NAME`") from None
    except OSError as error:
        raise InvalidInput(f"cannot read {file} ({error.strerror}); check --keys") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part!r}: " for part in first["loc"])
        raise BadFormat(f"a key in {file} is damaged ({place}{first['msg']}); mend it") from error
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError) as error:
        raise BadFormat(f"{file} is damaged, or no file of `coinfer keys`; restore it") from error


def read_users(file: Path) -> dict[str, User]:
    """By the digest of their keys."""
    return {
        k.sha256: User(k.name, k.role, k.quota, k.tasks) for k in read_keys(file) if not k.revoked
    }


def add_key(file: Path, user: User) -> str:
    """Returns the key, which is stored nowhere."""
    if not re.fullmatch(_NAME, user.name):
        raise InvalidInput(
            f"{user.name[:100]!r} cannot name a key; use up to 100 letters, digits and . @ + - _"
        )
    secret = f"coinfer_{secrets.token_hex(32)}"
    with _editing(file, create=True) as keys:
        if any(key.name == user.name and not key.revoked for key in keys):
            raise InvalidInput(f"{user.name!r} has a key; revoke it first, or choose another name")
        keys.append(Key(**asdict(user), sha256=digest(secret.encode()), created=_now()))
    return secret


def revoke_key(file: Path, name: str) -> None:
    change_key(file, name, revoked=_now())


def change_key(file: Path, name: str, **changes: object) -> None:
    with _editing(file) as keys:
        valid = [key.name for key in keys if not key.revoked]
        if name not in valid:
            raise NotFound(f"{name[:100]!r} has no key in {file}; `coinfer keys list` names them")
        keys[:] = [
            key.model_copy(update=changes) if key.name == name and not key.revoked else key
            for key in keys
        ]


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


@contextlib.contextmanager
def _editing(file: Path, create: bool = False) -> Iterator[list[Key]]:
    file = file.resolve()
    if not create:
        read_keys(file)
    with locked(file.with_name(f".{file.name}.lock")):
        remove_partials(file)
        # An empty file is what `touch` or `mktemp` leaves.
        keys = read_keys(file) if file.exists() and file.stat().st_size else []
        yield keys
        entries = [key.model_dump(mode="json") for key in keys]
        content = json.dumps({"format_version": FORMAT_VERSION, "keys": entries}, indent=2)
        write_file(file, f"{content}\n".encode(), mode=0o640)
