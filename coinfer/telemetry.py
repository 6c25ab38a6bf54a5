"""Keeping dependencies from reporting to their makers."""

import os

OPT_OUTS = {
    # Read once, at import. `onnxruntime.disable_telemetry_events()` comes too late.
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def opt_out() -> None:
    """For this process and its children. Importing `coinfer` does it, before any of them loads."""
    os.environ.update(OPT_OUTS)
