"""The FastAPI application."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import coinfer
from coinfer.errors import CoinferError, InvalidInput
from coinfer.strategies import RULES
from coinfer_gateway import schemas
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.middleware import AdmissionMiddleware
from coinfer_gateway.responses import error_response
from coinfer_gateway.routes import (
    audits,
    dashboard,
    encoder,
    health,
    installed,
    network,
    oip,
    predict,
    snapshots,
)

_DESCRIPTION = "\n\n".join(
    [
        "`rule` chooses how answers are combined. `GET /v1/rules` says which can be used now.",
        *(f"- `{name}`: {rule.summary}" for name, rule in RULES.items()),
    ]
)


def create_app(gateway: Gateway) -> FastAPI:
    app = FastAPI(
        title="coinfer",
        version=coinfer.__version__,
        summary="Ask many private models at once, and get one answer.",
        description=_DESCRIPTION,
        responses=schemas.ERRORS,
        # Relative to the document, so that /docs keeps to a proxy's prefix.
        servers=[{"url": "."}],
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.gateway = gateway
    for routes in (predict, network, encoder, installed, snapshots, health, audits, oip, dashboard):
        app.include_router(routes.router)
    app.add_middleware(predict.Shortcut)
    app.add_middleware(AdmissionMiddleware, gateway=gateway)
    if gateway.settings.wants_key:
        _declare_key(app)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return error_response(InvalidInput(f"{first['loc'][-1]}: {first['msg']}; see /docs"), 422)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        # FastAPI wraps whatever goes wrong while it reads a body, our size limit too.
        if isinstance(error.__cause__, CoinferError):
            return error_response(error.__cause__)
        response = error_response(InvalidInput(f"{error.detail}; see /docs"), error.status_code)
        response.headers.update(error.headers or {})
        return response

    return app


def _declare_key(app: FastAPI) -> None:
    """For the Authorize button of /docs. As a dependency it would cost every request."""
    describe = app.openapi

    def with_key() -> dict[str, Any]:
        document = describe()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}]}

    app.openapi = with_key  # type: ignore[method-assign]
