"""The certificates that an authority has withdrawn, from the list in a certificate folder."""

import logging
import time
from pathlib import Path

from coinfer.errors import BadFormat
from coinfer.transport.tls.identity import REVOKED, read_bundle

log = logging.getLogger(__name__)
_LOOK_SECONDS = 1.0


class Revocations:
    """Follows the file. While a service runs the set only grows, so an old copy undoes nothing."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / REVOKED
        self._authority = read_bundle(folder).authority
        self._serials: set[int] = set()
        self._content: bytes | None = None
        self._load()

    def __contains__(self, serial: int) -> bool:
        if time.monotonic() >= self._next_look:
            try:
                self._load()
            except (BadFormat, OSError) as error:
                log.error("keeping the earlier revocations: %s", error)
        return serial in self._serials

    def _load(self) -> None:
        from cryptography import x509

        self._next_look = time.monotonic() + _LOOK_SECONDS
        if not self._file.exists() or (content := self._file.read_bytes()) == self._content:
            return
        self._content = content
        try:
            listed = x509.load_pem_x509_crl(content)
            signers = x509.load_pem_x509_certificates(self._authority)
            if not any(listed.is_signature_valid(s.public_key()) for s in signers):  # type: ignore[arg-type]
                raise ValueError("signature")
        except ValueError as error:
            raise BadFormat(
                f"{self._file} is damaged or from another authority; copy it again"
            ) from error
        self._serials |= {entry.serial_number for entry in listed}
