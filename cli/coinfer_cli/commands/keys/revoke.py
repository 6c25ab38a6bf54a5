from coinfer.accounts.keys import revoke_key
from coinfer_cli.commands.keys import DEFAULT_FILE, File, Name


def command(name: Name, keys: File = DEFAULT_FILE) -> None:
    """Withdraw a user's key. Gateways that read the file notice within a second."""
    revoke_key(keys, name)
    print(f"revoked the key of {name}")
