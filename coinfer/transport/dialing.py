"""How a site reaches its aggregators: directly or through a proxy, with either kind of TLS."""

import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from coinfer.core.settings import Settings
from coinfer.errors import InvalidInput
from coinfer.transport.addresses import is_loopback, join_address, split_address
from coinfer.transport.channels import channel_options
from coinfer.transport.discovery import resolve
from coinfer.transport.tls.identity import SERVICE_HOST, read_bundle

_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.INVALID_ARGUMENT,
)


class DialSettings(Settings):
    tls: Path | None = None
    """A certificate folder from `coinfer certs`. It puts every link under mutual TLS."""
    aggregator_tls: bool = False
    """Use ordinary TLS, in which the aggregator or its proxy is known by its host name."""
    aggregator_ca: Path | None = None
    """The authority that signed that certificate, if not a public one. Implies --aggregator-tls."""


@dataclass(frozen=True)
class Endpoint:
    target: str
    """HOST:PORT as it was given. A proxy routes by it, and TLS checks it."""
    address: str
    """Where the connection goes: one of the target's IP addresses, or by proxy the target."""
    proxy: str = ""

    def __str__(self) -> str:
        if self.proxy:
            return f"{self.target} (through the proxy {urlsplit(self.proxy).netloc.split('@')[-1]})"
        return self.address if self.address == self.target else f"{self.target} ({self.address})"


def proxy_for(target: str) -> str:
    """The URL in `https_proxy`, unless the target is this machine or `no_proxy` lists it."""
    proxies = urllib.request.getproxies_environment()
    url = proxies.get("grpc") or proxies.get("https") or ""
    exempt = urllib.request.proxy_bypass_environment(target, proxies)  # type: ignore[attr-defined]
    if not url or exempt or is_loopback(split_address(target)[0]):
        return ""
    return (url if "://" in url else f"http://{url}").rstrip("/")


class Dialer:
    def __init__(self, targets: str, settings: DialSettings) -> None:
        self.targets = [join_address(*split_address(each)) for each in targets.split(",")]
        self._by_host_name = settings.aggregator_tls or bool(settings.aggregator_ca)
        self._settings = settings
        self._bundle = read_bundle(settings.tls) if settings.tls else None
        self._credentials = _credentials(settings) if settings.tls or self._by_host_name else None
        self._proxies = {each: proxy_for(each) for each in self.targets}
        self._proven: dict[str, bool] = {}
        """For a target, whether it has been reached by proxy or directly."""
        self._proxy_failed: set[str] = set()

    async def endpoints(self) -> set[Endpoint]:
        """A proxy is tried first. It may be meant for the internet alone, so until one way has
        worked, a target that resolves here is tried both ways in turn."""
        found: set[Endpoint] = set()
        for target, proxy in self._proxies.items():
            by_proxy = bool(proxy) and self._proven.get(target, target not in self._proxy_failed)
            addresses = set() if by_proxy else await resolve(target)
            found |= {Endpoint(target, address) for address in addresses}
            if proxy and not addresses:
                found.add(Endpoint(target, target, proxy))
        return found

    @contextmanager
    def attempt(self, endpoint: Endpoint) -> Iterator[None]:
        """Around the first exchange on a channel, to learn which way leads to its target."""
        reached = False
        try:
            yield
            reached = True
        except grpc.aio.AioRpcError as error:
            reached = error.code() in _REFUSALS
            raise
        finally:
            if reached:
                self._proven.setdefault(endpoint.target, bool(endpoint.proxy))
            elif endpoint.proxy:
                self._proxy_failed.add(endpoint.target)
            else:
                self._proxy_failed.discard(endpoint.target)

    def open(self, endpoint: Endpoint) -> grpc.aio.Channel:
        """A channel with a connection of its own."""
        if self._settings.tls and (bundle := read_bundle(self._settings.tls)) is not self._bundle:
            self._bundle, self._credentials = bundle, _credentials(self._settings)
        options = channel_options()
        if endpoint.proxy:
            options |= {"grpc.enable_http_proxy": 1, "grpc.http_proxy": endpoint.proxy}
        if self._credentials and not self._by_host_name:
            options["grpc.ssl_target_name_override"] = SERVICE_HOST
        else:
            options["grpc.default_authority"] = endpoint.target
        address = f"dns:///{endpoint.address}"
        if self._credentials:
            return grpc.aio.secure_channel(address, self._credentials, [*options.items()])
        return grpc.aio.insecure_channel(address, [*options.items()])


def _credentials(settings: DialSettings) -> grpc.ChannelCredentials:
    own = read_bundle(settings.tls) if settings.tls else None
    if own and not settings.aggregator_ca:
        roots = own.authority
    else:
        try:
            # gRPC's own list lacks the authorities that an organisation has added to the system's.
            trusted = ssl.create_default_context(cafile=settings.aggregator_ca).get_ca_certs(True)
        except OSError as error:
            raise InvalidInput(
                f"{settings.aggregator_ca} is no PEM certificate; give --aggregator-ca a ca.crt"
            ) from error
        roots = "".join(map(ssl.DER_cert_to_PEM_cert, trusted)).encode()
        if settings.aggregator_ca:
            roots = settings.aggregator_ca.read_bytes()
    keys = (own.key, own.certificate) if own else ()
    return grpc.ssl_channel_credentials(roots or None, *keys)
