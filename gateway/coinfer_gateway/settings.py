"""The options of a gateway."""

from pathlib import Path

from pydantic import Field

from coinfer.core.settings import Settings
from coinfer.transport.access import ApiKey, Listener, ServiceToken
from coinfer.transport.discovery import Target


class Limits(Settings):
    max_megabytes: float = Field(50, gt=0)
    """The largest request body. All bodies together may take four times this."""
    max_images: int = Field(256, ge=1)
    """The most images in one request."""
    max_megapixels: float = Field(120, gt=0)
    """The largest image. The images of one request may have four times this."""
    max_queue: int = Field(1024, ge=1)
    """The most images that wait for an answer at one time. Further requests get a 429."""
    allowed_hosts: str = ""
    """Host names, with commas between, by which a gateway with no --api-key may be reached."""


class Permissions(Settings):
    allow_votes: bool = False
    """Let users see each client's own answer, through `explain` and `answers`."""
    allow_audits: bool = False
    """Let users start audits and read their reports."""
    allow_rules: bool = False
    """Let users install a fitted rule, and read the answers that it was fitted on."""


class GatewaySettings(Listener, ApiKey, ServiceToken, Limits, Permissions):
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    aggregator: Target = "127.0.0.1:50051"
    """HOST:PORT, or several with commas. Queries are spread over all that they resolve to."""
    auditor: Target | None = None
    """HOST:PORT of the auditor, if there is one."""
    samples: Path | None = None
    """A folder of images that the dashboard offers as samples."""
    encoder_cache: Path | None = None
    """The folder that keeps the network's encoder. By default ~/.cache/coinfer/encoders."""
    encoder_threads: int | None = Field(None, ge=1)
    """Images that are encoded at one time. By default one for each core."""
    https_cert: Path | None = None
    """Serve HTTPS with this PEM certificate chain, in place of the one in --tls."""
    https_key: Path | None = None
    """The key of --https-cert, unless that file holds it."""
