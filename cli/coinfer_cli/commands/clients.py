from typing import Annotated, Any

import typer

from coinfer.core.text import printable
from coinfer_cli.remote import JsonFlag, Remote
from coinfer_cli.terminal import missing_lines, print_json, print_table

_CLASSES_SHOWN = 6


def command(remote: Remote, as_json: JsonFlag = False) -> None:
    """List the members of a task, with their state and their classes."""
    reply = remote.transport().json("GET", "/v1/clients")
    if as_json:
        return print_json(reply)
    if not reply["clients"]:
        print("No client has joined. Start one with `coinfer client`.")
    else:
        headers = ["client", "state", "recipe", "ε", "images", "held-out accuracy", "classes"]
        print_table(headers, map(_row, reply["clients"]))
        for client in reply["clients"]:
            for warning in filter(None, [client.get("reason"), *client["warnings"]]):
                print(printable(f"{client['name']}: {warning}"))
    for line in missing_lines(reply):
        print(line)


def tasks(remote: Remote, as_json: JsonFlag = False) -> None:
    """List the questions that the network answers."""
    reply = remote.transport().json("GET", "/v1/tasks")
    if as_json:
        return print_json(reply)
    rows = (
        [t["name"], t["kind"], t["normal"] or "", t["clients"], t["snapshot"]]
        for t in reply["tasks"]
    )
    print_table(["task", "kind", "normal class", "ready clients", "answered by"], rows)


def admit(
    remote: Remote,
    name: Annotated[str, typer.Argument(help="The client, as `coinfer clients` names it.")],
    undo: Annotated[bool, typer.Option("--undo", help="Leave it to its screening again.")] = False,
) -> None:
    """Have a client's present model heard, although its screening holds it back."""
    remote.transport().json("DELETE" if undo else "PUT", "/v1/admissions", params={"client": name})
    print(printable(f"{name} is {'left to its screening' if undo else 'admitted'}."))


def _row(client: dict[str, Any]) -> list[object]:
    held = [label for label, n in zip(client["labels"], client["counts"], strict=True) if n]
    more = f" and {len(held) - _CLASSES_SHOWN} more" if len(held) > _CLASSES_SHOWN else ""
    progress, accuracy = client["progress"], client["held_out_accuracy"]
    return [
        client["name"],
        client["state"] + (f" ({progress:.0%})" if progress < 1 else ""),
        f"{client['recipe']} {client['defence']}".strip(),
        _epsilon(client),
        sum(client["counts"]) or "",
        "" if accuracy is None else f"{accuracy:.1%}",
        ", ".join(held[:_CLASSES_SHOWN]) + more,
    ]


def _epsilon(client: dict[str, Any]) -> str:
    epsilon, spent = client.get("epsilon"), client.get("epsilon_spent")
    if spent is None:
        return epsilon or ""
    unit = " a group" if client["epsilon_unit"] == "group" else ""
    return f"{epsilon:g}{unit}" + (f" ({float(spent):g} in all)" if spent != epsilon else "")
