"""Schemathesis on the gateway's own description of its routes."""

import pytest
import schemathesis
from hypothesis import HealthCheck, settings
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance


@pytest.fixture(scope="module")
def description(colours):
    return schemathesis.openapi.from_url(f"{colours.url}/openapi.json")


schema = schemathesis.pytest.from_fixture("description")


@schema.parametrize()
@settings(max_examples=settings().max_examples // 10, suppress_health_check=list(HealthCheck))
def test_no_request_gives_a_500_or_an_undeclared_reply(case):
    reply = case.call()
    # 503 is the declared reply of a gateway that has no auditor or no fitted rule.
    assert reply.status_code < 500 or reply.status_code == 503, reply.text
    case.validate_response(reply, checks=[status_code_conformance, response_schema_conformance])
