"""One request's passage through the gateway: who sent it, and what it holds."""

import asyncio
import time

from starlette.requests import Request
from starlette.types import Scope

from coinfer.accounts.users import LEAST_ROLE, User
from coinfer.core.origins import new_request_id
from coinfer.core.results import Result
from coinfer.errors import CoinferError, Forbidden
from coinfer.federation.fairness import FairPool, Lease
from coinfer_gateway.cases import Driven
from coinfer_gateway.settings import Permissions

CONTEXT = "coinfer"
"""Its key in the ASGI scope."""


class CallerLeft(CoinferError):
    """Nobody waits for the reply."""

    status = 499


class RequestContext:
    def __init__(self, scope: Scope, permissions: Permissions) -> None:
        scope[CONTEXT] = self
        self.request_id = new_request_id()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.address: str = (scope["client"] or ("",))[0]
        self.caller = self.address
        """Whose share of the gateway it uses."""
        self.user: User | None = None
        """None on a route that needs no key."""
        self.task = ""
        """Its name, once it is known."""
        self.snapshot, self.snapshot_digest = "", ""
        """What answers it: `live`, or a snapshot."""
        self.hashes: list[dict[str, str]] = []
        """Of its images, if there is an access log."""
        self.result: Result | None = None
        self.uploads: Driven | None = None
        """Set unless each upload was one row of the query, and there were no cases."""
        self.cases: Driven | None = None
        self.compared: dict[str, Result] = {}
        """By rule, if it asked for several."""
        self._started = time.perf_counter()
        self.interruption: CoinferError | None = None
        self._permissions = permissions
        self._task = asyncio.current_task()
        self._leases: dict[FairPool, Lease] = {}

    def require(self, permission: str) -> None:
        """`permission` is `votes`, `audits` or `rules`."""
        if refusal := self.refusal(permission):
            raise Forbidden(refusal)

    def refusal(self, permission: str) -> str:
        """Why the caller lacks a permission, or "" if it has it."""
        assert self.user
        if not getattr(self._permissions, f"allow_{permission}"):
            return (
                f"the operator has not allowed {permission}; the gateway needs --allow-{permission}"
            )
        if not self.user.may(permission):
            return (
                f"{permission} need the role {LEAST_ROLE[permission]}, and {self.user.name!r} has "
                f"the role {self.user.role}; ask the operator"
            )
        return ""

    def caller_left(self) -> bool:
        return isinstance(self.interruption, CallerLeft)

    def seconds(self) -> float:
        return time.perf_counter() - self._started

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
