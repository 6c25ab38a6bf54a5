"""One request's passage through the gateway: who sent it, and what it holds."""

import asyncio

from starlette.requests import Request
from starlette.types import Scope

from coinfer.errors import CoinferError, Forbidden
from coinfer.federation.fairness import FairPool, Lease
from coinfer_gateway.settings import Permissions

CONTEXT = "coinfer"
"""Its key in the ASGI scope."""


class CallerLeft(CoinferError):
    """Nobody waits for the reply."""

    status = 499


class RequestContext:
    __slots__ = ("_leases", "_permissions", "_task", "caller", "interruption", "warnings")

    def __init__(self, scope: Scope, permissions: Permissions) -> None:
        scope[CONTEXT] = self
        self.caller: str = (scope["client"] or ("",))[0]
        """Whose share of the gateway it uses."""
        self.interruption: CoinferError | None = None
        self.warnings: list[str] = []
        """For the caller, about how the images were read."""
        self._permissions = permissions
        self._task = asyncio.current_task()
        self._leases: dict[FairPool, Lease] = {}

    def require(self, permission: str) -> None:
        """`permission` is `votes`, `audits` or `rules`."""
        if not getattr(self._permissions, f"allow_{permission}"):
            raise Forbidden(
                f"the operator has not allowed {permission}; the gateway needs --allow-{permission}"
            )

    def lease(self, pool: FairPool) -> Lease:
        """Its room in a pool, which is given back when the reply has been sent."""
        if pool not in self._leases:
            self._leases[pool] = Lease(self.caller, self.interrupt)
        return self._leases[pool]

    def interrupt(self, error: CoinferError) -> None:
        """Cancel whatever it waits for, and answer with this error."""
        if self._task:
            self.interruption = error
            self._task.cancel()
            self._task = None

    def close(self) -> None:
        self._task = None
        while self._leases:
            pool, lease = self._leases.popitem()
            pool.release(lease)


def context_of(request: Request) -> RequestContext:
    context: RequestContext = request.scope[CONTEXT]
    return context
