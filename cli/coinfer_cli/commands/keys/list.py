from coinfer.accounts.keys import read_keys
from coinfer_cli.commands.keys import DEFAULT_FILE, File
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table


def command(keys: File = DEFAULT_FILE, as_json: JsonFlag = False) -> None:
    """List the users whose keys hold, with their roles and quotas."""
    valid = [key for key in read_keys(keys) if not key.revoked]
    if as_json:
        hidden = {"sha256", "revoked"}
        print_json({"keys": [key.model_dump(mode="json", exclude=hidden) for key in valid]})
    else:
        rows = ([key.name, key.role, key.quota or "any", key.created.date()] for key in valid)
        print_table(["name", "role", "images an hour", "created"], rows)
