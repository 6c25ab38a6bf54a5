"""The options of a client."""

from pathlib import Path

from pydantic import Field

from coinfer.accounts.query_log import SiteRecordSettings
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.learning.devices import Device
from coinfer.privacy.sharing import Sharing
from coinfer.transport.access import GrpcListener, JoinToken
from coinfer.transport.dialing import DialSettings
from coinfer.transport.discovery import Target


class Resources(Sharing):
    state: Path = DEFAULT_STATE
    """The folder for models and downloads. Clients that share it share slots and take turns."""
    trainers: int | None = Field(None, ge=1)
    """How many clients of one state folder train at once. By default one a core and 2 GB."""
    device: Device = "auto"
    """Where to train. `auto` takes a GPU if the installed torch can use it."""
    epsilon_budget: float | None = Field(None, gt=0)
    """The most ε that all fits may spend together, and apart from that all validations. By
    default, that of one."""


class ClientSettings(GrpcListener, DialSettings, JoinToken, SiteRecordSettings, Resources):
    aggregator: Target = "127.0.0.1:50051"
    """HOST:PORT, or several with commas. The client joins every address that they resolve to."""
    task: str | None = None
    """The task that it serves. It may be left out where the aggregator has one."""
    data: str | None = None
    """`digits`, `cifar10`, a folder of class folders or Parquet files, or a sheet of labels."""
    model: Path | None = None
    """Serve this finished model folder, and train nothing."""
    name: str | None = None
    """The name in the network. By default the certificate's, the slot's or the host's."""
    watch: float | None = Field(None, gt=0)
    """Look for changed images this often, in seconds, and train again. SIGHUP looks at once."""
    threads: int = Field(1, ge=1)
    """Threads that answer a query."""
    allow_audits: bool = False
    """Audit the model on this site's images when the auditor asks. Only the report leaves."""
    max_queries: int | None = Field(None, ge=1)
    """Answer at most this many images in each --query-period."""
    query_period: float = Field(3600, gt=0)
    """The seconds over which --max-queries counts."""
