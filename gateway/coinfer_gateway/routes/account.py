"""The caller's own name, role and quota."""

from fastapi import APIRouter, Request

from coinfer.accounts.users import LEAST_ROLE
from coinfer_gateway import schemas
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import gateway_of

router = APIRouter(tags=["account"])


@router.get("/v1/account")
async def account(request: Request) -> schemas.Account:
    """Who the gateway takes the caller for, and what it allows them."""
    context = context_of(request)
    user = context.user
    assert user
    return schemas.Account(
        name=user.name,
        role=user.role,
        allowed=[permission for permission in LEAST_ROLE if not context.obstacle(permission)],
        quota=user.quota,
        quota_left=gateway_of(request).quotas.left(user),
    )
