"""The `coinfer` command."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import entry_points
from io import TextIOWrapper
from typing import Annotated, Any, NoReturn

import typer

import coinfer
from coinfer.core.lifecycle import configure_logging
from coinfer.core.packages import missing_package
from coinfer.core.settings import Settings
from coinfer.errors import CoinferError, InvalidInput
from coinfer_cli.options import expand, variable_of
from coinfer_cli.sections import GroupedCommand
from coinfer_cli.table import COMMANDS, GROUPS

_STYLE: dict[str, Any] = {"rich_markup_mode": None, "add_completion": False}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"coinfer {coinfer.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Collaborative inference: many private models, one answer.

    Every option is also an environment variable: --max-images is COINFER_MAX_IMAGES.
    """


def _listed_only() -> None: ...


def _tables(arguments: Sequence[str]) -> tuple[dict[str, tuple[str, str]], dict[str, str]]:
    """The commands and their groups. Other distributions' are looked for only if need be."""
    commands, groups = dict(COMMANDS), dict(GROUPS)
    if not arguments or arguments[0] not in (*COMMANDS, *GROUPS):
        for table in (entry.load() for entry in entry_points(group="coinfer.commands")):
            commands, groups = commands | table.COMMANDS, groups | table.GROUPS
        if arguments and arguments[0] in {"experiment", "bench"} - groups.keys():
            raise InvalidInput(
                "this needs the lab; in coinfer's source folder, run: pip install ./lab"
            )
    return commands, groups


def build(arguments: Sequence[str]) -> Any:
    """The command tree, in which only the command that `arguments` name is loaded."""
    commands, summaries = _tables(arguments)
    app = typer.Typer(callback=_root, pretty_exceptions_enable=False, **_STYLE)
    groups = {"": app} | {
        name: typer.Typer(help=text, **_STYLE) for name, text in summaries.items()
    }
    chosen: list[str] = []
    for path, (place, summary) in commands.items():
        group, _, name = path.rpartition(" ")
        function = _listed_only
        if list(arguments[: len(path.split())]) == path.split():
            module, _, attribute = place.partition(":")
            function = expand(getattr(import_module(module), attribute or "command"))
            chosen = path.split()
        groups[group].command(name, short_help=summary, cls=GroupedCommand)(function)
    for name in summaries:
        app.add_typer(groups[name], name=name)
    root = command = typer.main.get_command(app)
    for name in chosen:
        command = command.commands[name]  # type: ignore[attr-defined]
    for parameter in command.params if chosen else ():
        if parameter.opts[0].startswith("-") and not parameter.envvar:
            parameter.envvar = variable_of(max(parameter.opts, key=len))
    return root


def _load(arguments: Sequence[str]) -> Any:
    """`build`, without the work that took a third of a process's start."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Help texts are parsed from the source.
    Settings.model_config["use_attribute_docstrings"] = "--help" in arguments
    gc.disable()
    try:
        return build(arguments)
    finally:
        gc.freeze()
        gc.enable()


def _fail(message: str) -> NoReturn:
    print("error:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)


def main() -> None:
    # gRPC's own messages would break the one-line errors.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_logging()
    arguments = sys.argv[1:]
    try:
        if len(arguments) < 2 and " ".join(arguments) in ("", *_tables(arguments)[1]):
            arguments.append("--help")
        sys.exit(_load(arguments)(arguments, prog_name="coinfer", standalone_mode=False))
    except CoinferError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        _fail(str(missing_package(error, arguments[0])))
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')}; see --help")
    except OSError as error:
        _fail(f"{error}; check the path, its permissions and the free space")
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
