"""The public surface, one line for each thing that a user may depend on.

`python -m tests.compatibility.surface` adds what is new to surface.txt. It never removes a line.
"""

import dataclasses
import inspect
from pathlib import Path

import coinfer
from coinfer import errors
from coinfer.aggregation import RULES
from coinfer.learning.recipes import RECIPES
from coinfer.sdk.audits import Audits
from coinfer.v1 import aggregator_pb2, auditor_pb2, client_pb2, common_pb2
from coinfer_cli.main import build
from coinfer_cli.table import COMMANDS
from coinfer_gateway.app import create_app
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.settings import GatewaySettings

SNAPSHOT = Path(__file__).with_name("surface.txt")


def _python(name, thing):
    yield f"python {name}"
    if inspect.isfunction(thing):
        for position, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
            yield f"python {name} takes {parameter.name}{place}"
    elif inspect.isclass(thing):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        members = {field.name: None for field in fields} | dict(vars(thing))
        for member, value in members.items():
            if not member.startswith("_"):
                yield from _python(f"{name}.{member}", value)


def python_names():
    for name in coinfer.__all__:
        yield from _python(f"coinfer.{name}", getattr(coinfer, name))
    yield from _python("coinfer.Connection.audits", Audits)
    for name, kind in inspect.getmembers(errors, inspect.isclass):
        if issubclass(kind, errors.CoinferError):
            yield f"python coinfer.errors.{name} has status {kind.status}"


def flags():
    for path in COMMANDS:
        command = build(path.split())
        for word in path.split():
            command = command.commands[word]
        yield f"command {path}"
        for parameter in command.params:
            yield from (f"command {path} {flag}" for flag in parameter.opts)


def routes():
    document = create_app(Gateway(GatewaySettings())).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} takes {p['name']}" for p in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"json {name}.{field}" for field in schema.get("properties", ()))


def protos():
    for module in (aggregator_pb2, auditor_pb2, client_pb2, common_pb2):
        file = module.DESCRIPTOR
        for message in file.message_types_by_name.values():
            for field in message.fields:
                named = field.message_type or field.enum_type
                kind = ("repeated " * field.is_repeated) + (
                    named.name if named else f"type {field.type}"
                )
                yield f"proto {field.full_name} = {field.number}, {kind}"
        for enum in file.enum_types_by_name.values():
            yield from (f"proto {enum.full_name}.{v.name} = {v.number}" for v in enum.values)
        for service in file.services_by_name.values():
            for method in service.methods:
                takes = "stream " * method.client_streaming + method.input_type.name
                gives = "stream " * method.server_streaming + method.output_type.name
                yield f"proto {method.full_name}({takes}) gives {gives}"


def current():
    names = [f"rule {name}" for name in RULES] + [f"recipe {name}" for name in RECIPES]
    return {*python_names(), *flags(), *routes(), *protos(), *names}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    before, now = promised(), current()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(before | now)))
    print(f"added {len(now - before)} lines to {SNAPSHOT}")
