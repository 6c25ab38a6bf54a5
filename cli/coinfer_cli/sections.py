"""A long list of options in `--help`: the few that matter first, and the rest in named groups."""

from fnmatch import fnmatch
from typing import Any

from typer.core import TyperCommand

_FIRST = {
    "up": "data recipe clients epsilon port state",
    "client": "data aggregator task recipe epsilon name join_token_file",
    "aggregator": "tasks encoder classes normal kind host port state",
    "gateway": "aggregator auditor host port keys access_log",
    "pacs": "port ae_title send_to trust url snapshot task state",
}
_SECTIONS = {
    "The task": "kind classes normal encoder* samples",
    "Reading the data": "*_column image_folder class_from_name several_labels hold_out seed",
    "Dividing it among simulated clients": "clients shards alpha partition slot",
    "The model and its training": (
        "model watch state network epochs quality input_size turns flips int8 backbone members "
        "engine unseen exit_* device trainers threads"
    ),
    "Privacy": (
        "epsilon* delta group_cap answer_decimals answer_top_k label_only max_queries query_period "
        "share_with"
    ),
    "Answering": "rule quorum deadline enough rules local patience",
    "The spool": "quiet keep_images max_spool_mb",
    "Ports and TLS": (
        "host *port insecure tls https_* join_cert join_key aggregator_* keep_alive "
        "trusted_proxies allowed_hosts ca"
    ),
    "Keys and permissions": "keys api_key* *_token* allow_*",
    "OpenID Connect": "oidc_*",
    "Records": "access_log record log_queries image_hash answer_unrecorded",
    "Limits": "max_*",
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        if self.name not in _FIRST:
            return super().format_options(ctx, formatter)
        left = {option.name or "": option for option in self.get_params(ctx)}
        for title, patterns in {
            "Main options": _FIRST[self.name],
            **_SECTIONS,
            "Other": "*",
        }.items():
            names = dict.fromkeys(n for each in patterns.split() for n in left if fnmatch(n, each))
            if records := [left.pop(name).get_help_record(ctx) for name in names]:
                with formatter.section(title):
                    formatter.write_dl(list(filter(None, records)))
