"""The options of `coinfer pacs`."""

from pathlib import Path

from pydantic import Field

from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.transport.access import ApiKey


class PacsSettings(ApiKey):
    port: int = Field(11112, ge=0, le=65535)
    """The port that takes studies; 0 takes a free one."""
    ae_title: str = "COINFER"
    """The title that senders must call, and under which reports are sent."""
    send_to: str
    """The archive that gets the reports, as TITLE@HOST:PORT."""
    trust: str = "127.0.0.0/8,::1"
    """Addresses, networks or host names that may send, with commas between."""
    host: str | None = None
    """The address to listen on. By default loopback, or every one if --trust names another."""
    metrics_port: int = Field(0, ge=0, le=65535)
    """The port of the Prometheus metrics and the health checks; 0 takes a free one."""
    url: str | None = None
    """The gateway. By default http://127.0.0.1:8000."""
    ca: Path | None = None
    """The ca.crt of the private authority that signed the gateway's certificate."""
    snapshot: str | None = None
    """An exported snapshot's folder, which answers here. With --url, also `live` or a name."""
    task: str | None = None
    """The task to ask about. It may be left out where there is one."""
    rules: Path | None = None
    """A TOML file that chooses the task by modality, body part and series description."""
    local: bool = False
    """Encode the images here, and send only their features."""
    quiet: float = Field(30, gt=0)
    """Seconds without a new image, after which a study is asked about."""
    patience: float = Field(3600, ge=0)
    """Seconds of an outage, after which a report says that there is no answer yet."""
    keep_images: float = Field(3600, ge=0)
    """Seconds for which a reported study's images stay, in case a late one follows."""
    max_spool_mb: float = Field(10_000, gt=0)
    """The room for images. Past it, senders are told to try again."""
    state: Path = DEFAULT_STATE
    """The state folder. The spool is `pacs` in it."""
