"""Between settings objects and the command line, in both directions."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_type_hints

import typer
from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo

from coinfer.core.settings import Settings
from coinfer.errors import InvalidInput


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(flag: str) -> str:
    return "COINFER_" + flag.lstrip("-").replace("-", "_").upper()


def expand(function: Callable[..., Any]) -> Callable[..., Any]:
    """For Typer: each parameter of a `Settings` type becomes one option for each of its fields."""
    hints = get_type_hints(function, include_extras=True)
    groups: dict[str, type[Settings]] = {}
    parameters: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        hint = hints[name]
        if isinstance(hint, type) and issubclass(hint, Settings):
            groups[name] = hint
            kinds = get_type_hints(hint)
            for key, field in hint.model_fields.items():
                parameters.setdefault(key, _option(key, kinds[key], field))
        else:
            parameters[name] = parameter.replace(annotation=hint, kind=parameter.KEYWORD_ONLY)
    own = inspect.signature(function).parameters.keys() - groups.keys()

    @wraps(function)
    def command(**values: Any) -> Any:
        settings = {name: _build(group, values) for name, group in groups.items()}
        return function(**settings, **{name: values[name] for name in own})

    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return command


def _option(name: str, kind: Any, field: FieldInfo) -> inspect.Parameter:
    kind = str | None if kind == SecretStr | None else kind
    option = typer.Option(help=field.description, show_default=field.default is not None)
    default = inspect.Parameter.empty if field.is_required() else field.default
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


def _build(group: type[Settings], values: dict[str, Any]) -> Settings:
    try:
        return group(**{name: values[name] for name in group.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{flag_of(str(first['loc'][0]))}: " if first["loc"] else ""
        raise InvalidInput(f"{place}{first['msg']}; see --help") from None


def to_command_line(*groups: Settings) -> tuple[list[str], dict[str, str]]:
    """The flags that rebuild these settings, and the secrets, which `ps` must not show."""
    flags, secrets = [], {}
    for group in groups:
        for name, field in type(group).model_fields.items():
            value = getattr(group, name)
            if value == field.default:
                continue
            if isinstance(value, SecretStr):
                secrets[variable_of(name)] = value.get_secret_value()
            elif isinstance(value, bool):
                flags.append(flag_of(name if value else f"no_{name}"))
            else:
                flags += [flag_of(name), str(value)]
    return flags, secrets
