"""What to install when an environment that was made for one role is asked to do another's work."""

from coinfer.errors import InvalidInput

_GROUP_OF_COMMAND = {
    **{role: role for role in ("aggregator", "gateway", "auditor", "pacs")},
    **dict.fromkeys(("predict", "clients", "tasks"), "sdk"),
    **dict.fromkeys(("client", "check", "audit", "evaluate", "calibrate", "fit", "wrap"), "site"),
    "certs": "aggregator",
    "keys": "gateway",
}
_TARGET_OF_MODULE = {
    "gdcm": "python-gdcm",
    "highdicom": "--group pacs highdicom",
    **dict.fromkeys(("torch", "torchvision", "torchensemble", "opacus"), "--group training"),
    "transformers": "--group training",
    "timm": "'.[backbone]'",
}


def missing_package(error: ModuleNotFoundError, command: str = "client") -> InvalidInput:
    """The error to show for a failed import in `command`, or in a child process of a site."""
    module = (error.name or "").partition(".")[0]
    group = _GROUP_OF_COMMAND.get(command)
    target = _TARGET_OF_MODULE.get(module, f"--group {group}" if group else ".")
    return InvalidInput(
        f"this needs {module or error}, which is not installed; "
        f"in coinfer's source folder, run: pip install {target}"
    )
