"""Schemathesis on the gateway's own description of its routes."""

import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance


def test_no_request_gives_a_500_or_an_undeclared_reply(colours):
    schema = schemathesis.openapi.from_url(f"{colours.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 15
    for operation in operations:
        fuzz(operation)


def fuzz(operation):
    modes = schemathesis.GenerationMode

    @settings(max_examples=settings().max_examples // 10, suppress_health_check=list(HealthCheck))
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
    def run(case):
        reply = case.call()
        # 503 is the declared reply of a gateway that has no auditor or no fitted rule.
        assert reply.status_code < 500 or reply.status_code == 503, reply.text
        case.validate_response(reply, checks=[status_code_conformance, response_schema_conformance])

    run()
