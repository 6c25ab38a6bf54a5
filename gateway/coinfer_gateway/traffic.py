"""The gateway's totals for queries, from which the dashboard works out rates."""

from collections import Counter
from typing import Any

from prometheus_client import CollectorRegistry

_QUERY_ENDINGS = ("/predict", "/compare", "/infer")
_IMAGES = "coinfer_gateway_batch_images_sum"
_BUCKET = "coinfer_gateway_request_seconds_bucket"
_TOTALS = {
    "coinfer_gateway_request_seconds_count": "requests",
    "coinfer_gateway_request_seconds_sum": "seconds",
    "coinfer_gateway_errors_total": "errors",
}


def traffic(registry: CollectorRegistry) -> dict[str, Any]:
    """`within` counts the requests that took at most so many seconds, as [seconds, requests]."""
    totals = dict.fromkeys(["images", *_TOTALS.values()], 0.0)
    within: Counter[str] = Counter()
    for family in registry.restricted_registry([_IMAGES, _BUCKET, *_TOTALS]).collect():
        for sample in family.samples:
            if sample.name == _IMAGES:
                totals["images"] = sample.value
            elif not sample.labels["route"].endswith(_QUERY_ENDINGS):
                continue
            elif sample.name != _BUCKET:
                totals[_TOTALS[sample.name]] += sample.value
            elif sample.labels["le"] != "+Inf":
                within[sample.labels["le"]] += int(sample.value)
    return totals | {"within": [(float(bound), count) for bound, count in within.items()]}
