"""The other ends: who may send studies, and the archive that gets the reports."""

import re
import socket
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from pydicom import Dataset, uid
from pynetdicom import AE
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from coinfer.errors import InvalidInput, Unavailable
from coinfer.transport.addresses import split_address

_SECONDS = 30
_DUPLICATE = 0x0111
"""Some archives answer so when they already have the instance."""


def checked_title(title: str, flag: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise InvalidInput(
            f"{flag} needs an AE title of 1 to 16 ASCII characters, with no backslash, "
            f"not {title[:40]!r}"
        )
    return title.strip()


def _networks(entry: str) -> list[IPv4Network | IPv6Network]:
    """A name is looked up each time, as its host may move."""
    with suppress(ValueError):
        return [ip_network(entry)]
    if re.fullmatch(r"([\w-]+\.)*[A-Za-z][\w-]*", entry):
        with suppress(OSError, UnicodeError):
            return [ip_network(found[4][0]) for found in socket.getaddrinfo(entry, None)]
    return []


class Trust:
    def __init__(self, text: str) -> None:
        self._entries = [entry.strip() for entry in text.split(",")]
        self._is_local = self._is_ipv6 = True
        for entry in self._entries:
            if not (networks := _networks(entry)):
                raise InvalidInput(
                    f"--trust: {entry[:70]!r} is no address, network or known host; "
                    "write it like 10.0.0.7,10.0.1.0/24"
                )
            self._is_local &= all(network.is_loopback for network in networks)
            self._is_ipv6 &= all(network.version == 6 for network in networks)

    @property
    def host(self) -> str:
        """The address to listen on, so that these senders can connect."""
        if self._is_ipv6:
            return "::1" if self._is_local else "::"
        return "127.0.0.1" if self._is_local else "0.0.0.0"

    def __contains__(self, host: str) -> bool:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for entry in self._entries for network in _networks(entry))


class Archive:
    def __init__(self, target: str, own_title: str) -> None:
        title, at, address = target.rpartition("@")
        if not at:
            raise InvalidInput(
                f"--send-to {target[:70]!r} names no title; write it like ORTHANC@10.0.0.7:4242"
            )
        self._title, self._address = checked_title(title, "--send-to"), split_address(address)
        self._name, self._entity = target, AE(own_title)
        self._entity.connection_timeout = self._entity.acse_timeout = _SECONDS
        self._entity.dimse_timeout = _SECONDS
        self._entity.add_requested_context(
            uid.ComprehensiveSRStorage, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
        )

    def store(self, report: Dataset) -> None:
        """Return only if the archive says that it has the report."""
        away = "does not answer; check that it runs, and --send-to"
        try:
            association = self._entity.associate(*self._address, ae_title=self._title)
        except (OSError, UnicodeError):
            raise self._failure(away) from None
        if association.is_rejected:
            raise self._failure(f"rejects {self._entity.ae_title}; allow that title there")
        if association.rejected_contexts:
            raise self._failure("takes no Comprehensive SR; allow that storage class there")
        try:
            status = association.send_c_store(report).get("Status")
        except RuntimeError:  # There is no association, or it has just been aborted.
            status = None
        finally:
            association.release()
        if status is None:
            raise self._failure(away)
        stored = code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING)
        if not stored and status != _DUPLICATE:
            raise self._failure(f"refuses a report with the status 0x{status:04X}; see its log")

    def _failure(self, what: str) -> Unavailable:
        return Unavailable(f"the archive {self._name} {what}")
