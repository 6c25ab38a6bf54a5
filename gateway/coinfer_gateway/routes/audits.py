"""Starting audits and reading their reports."""

from fastapi import APIRouter

router = APIRouter(tags=["audits"])
