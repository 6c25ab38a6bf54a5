"""Who may call a gRPC service: a token in the headers, and under TLS a certificate's role."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import grpc
from pydantic import SecretStr

from coinfer.errors import CoinferError, Forbidden, Unauthorized
from coinfer.transport.access import presents
from coinfer.transport.callers import log_refusal, may_call
from coinfer.transport.failures import Context, abort
from coinfer.transport.metrics import Metrics
from coinfer.transport.protocol import header
from coinfer.transport.tls.identity import Identity, Role, identity_of
from coinfer.transport.tls.revocations import Revocations

RequiredTokens = Mapping[str, tuple[str, SecretStr | None, *tuple[SecretStr | None, ...]]]
"""For a method's name, or "*" for all others: the name of the token that it wants, its value, and
any earlier values that are still accepted."""


class AuthInterceptor(grpc.aio.ServerInterceptor):
    """Tokens are checked on a call's headers, so that no message is read from a stranger.

    Under TLS a method that `tokens` names is for any holder of a certificate, and its handler asks
    `caller` who that is. All others are for the roles that may call them, checked at each message.
    """

    def __init__(
        self,
        service: str,
        tokens: RequiredTokens,
        tls: Path | None,
        metrics: Metrics,
        shared: Collection[str] = (),
    ) -> None:
        """The `shared` methods take the token of "*" as well as their own."""
        self._shared = shared
        self.is_open = not tls and not any(token[1] for token in tokens.values())
        self._service = service
        self._prefix = f"/{service}/"
        self._tokens = tokens
        self._revoked = Revocations(tls) if tls else None
        self._metrics = metrics

    def caller(self, context: Context) -> Identity | None:
        """None without mutual TLS. Raises once the certificate is void, even in mid-stream."""
        if self._revoked is None or "x509_pem_cert" not in context.auth_context():
            return None
        (certificate,) = context.auth_context()["x509_pem_cert"]
        caller = identity_of(certificate)
        if caller.serial in self._revoked or caller.expires < datetime.now(UTC):
            raise Unauthorized(
                f"the certificate of {caller.name!r} is revoked or has expired; "
                "ask the operator for a new one"
            )
        return caller

    def role(self, context: Context) -> Role:
        """The most that both a caller's token and its certificate allow."""
        caller, token = self.caller(context), self._tokens["*"][1]
        if token and not presents(header(context, "authorization"), token):
            return "client"
        if self._revoked is None:
            return "service"
        return caller.role if caller else "client"

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        path = handler_call_details.method
        if not path.startswith(self._prefix):
            return await continuation(handler_call_details)
        method = path.removeprefix(self._prefix)
        name, *valid = self._tokens.get(method, self._tokens["*"])
        if valid[0] and method in self._shared:
            valid = [*self._tokens["*"][1:], *valid]
        given = dict(handler_call_details.invocation_metadata or ()).get("authorization")
        if not valid[0] or any(token and presents(given, token) for token in valid):
            handler = await continuation(handler_call_details)
            if self._revoked is None or handler is None or method in self._tokens:
                return handler
            return self._for_roles(handler, method)

        async def refuse(requests: object, context: Context) -> None:
            error = Unauthorized(f"the {name} is missing or wrong; ask the operator")
            await self._refuse(context, method, error)

        return grpc.stream_stream_rpc_method_handler(refuse)

    def _for_roles(self, handler: Any, method: str) -> Any:
        async def one_reply(request: object, context: Context) -> object:
            await self._require_role(context, method)
            return await handler.unary_unary(request, context)

        async def replies(request: object, context: Context) -> AsyncIterator[object]:
            async for reply in handler.unary_stream(request, context):
                await self._require_role(context, method)
                yield reply

        if handler.response_streaming:
            return handler._replace(unary_stream=replies)
        return handler._replace(unary_unary=one_reply)

    async def _require_role(self, context: Context, method: str) -> None:
        try:
            caller = self.caller(context)
            if not caller:
                raise Forbidden("this call needs a certificate; ask through the gateway")
            if not may_call(caller, self._service, method):
                raise Forbidden(
                    f"the certificate of {caller.name!r} has the role {caller.role}, which may not "
                    f"call {method}; ask through the gateway"
                )
        except CoinferError as error:
            await self._refuse(context, method, error)

    async def _refuse(self, context: Context, method: str, error: CoinferError) -> None:
        self._metrics.record("refused", error.status, 0)
        log_refusal(context, f"a call of {method[:60]!r}", error)
        await abort(context, error)
