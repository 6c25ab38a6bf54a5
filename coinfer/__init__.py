"""Collaborative inference: the library that the services share, and the Python SDK."""

from importlib import import_module
from typing import TYPE_CHECKING

from coinfer.telemetry import opt_out

if TYPE_CHECKING:
    from coinfer.errors import CoinferError
    from coinfer.sdk.connection import Connection, connect
    from coinfer.sdk.home import ExportedSnapshot, load
    from coinfer.sdk.results import Account, Client, Finding, Prediction, Rule, Task, Vote

opt_out()

__version__ = "0.1.0"
__all__ = [
    "Account",
    "Client",
    "CoinferError",
    "Connection",
    "ExportedSnapshot",
    "Finding",
    "Prediction",
    "Rule",
    "Task",
    "Vote",
    "connect",
    "load",
]

_HOMES = {
    "CoinferError": "errors",
    "Connection": "sdk.connection",
    "connect": "sdk.connection",
    "ExportedSnapshot": "sdk.home",
    "load": "sdk.home",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Every service imports this package, and none should pay for an HTTP client."""
        if name not in __all__:
            raise AttributeError(f"module 'coinfer' has no attribute {name!r}")
        return getattr(import_module(f"coinfer.{_HOMES.get(name, 'sdk.results')}"), name)

    def __dir__():
        return [*__all__, "__version__"]
