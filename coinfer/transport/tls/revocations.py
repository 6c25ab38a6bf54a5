"""The certificates that an authority has withdrawn, from the list in a certificate folder."""

from pathlib import Path

from coinfer.core.reloading import Reloading
from coinfer.errors import BadFormat
from coinfer.transport.tls.identity import REVOKED, read_bundle


class Revocations:
    """Follows the file. While a service runs the set only grows, so an old copy undoes nothing."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / REVOKED
        self._authority = read_bundle(folder).authority
        self._serials: set[int] = set()
        self._followed = Reloading([self._file], self._load)

    def __contains__(self, serial: int) -> bool:
        return serial in self._followed.get()

    def _load(self) -> set[int]:
        from cryptography import x509

        if not self._file.exists():
            return self._serials
        try:
            listed = x509.load_pem_x509_crl(self._file.read_bytes())
            signers = x509.load_pem_x509_certificates(self._authority)
            if not any(listed.is_signature_valid(s.public_key()) for s in signers):  # type: ignore[arg-type]
                raise ValueError("signature")
        except ValueError as error:
            raise BadFormat(
                f"{self._file} is damaged or from another authority; copy it again"
            ) from error
        self._serials |= {entry.serial_number for entry in listed}
        return self._serials
