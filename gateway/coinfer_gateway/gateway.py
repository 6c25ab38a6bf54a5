"""What the routes share: the settings, the aggregators, the decoder and the batcher."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Gauge
from starlette.requests import Request

from coinfer.errors import Forbidden, Overloaded, unknown_name
from coinfer.transport.metrics import Metrics
from coinfer_gateway.aggregators import Aggregators
from coinfer_gateway.batching import Batcher
from coinfer_gateway.decoding import Decoder
from coinfer_gateway.settings import GatewaySettings

_USUAL_AREA = 224 * 224


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self.metrics = Metrics("gateway")
        self.aggregators = Aggregators(settings)
        self.decoder = Decoder(int(settings.max_megapixels * 1e6))
        self.batcher = Batcher(self.aggregators.query, self.metrics.batch_images.observe)
        self._queued = 0
        for name, meaning, read in [
            ("aggregators", "Aggregators that it follows.", lambda: len(self.aggregators.replicas)),
            ("queued_images", "Images that wait for an answer.", lambda: self._queued),
        ]:
            gauge = Gauge(f"coinfer_gateway_{name}", meaning, registry=self.metrics.registry)
            gauge.set_function(read)

    @contextmanager
    def admitted(self, images: int) -> Iterator[None]:
        """Hold room in the queue from decoding to the answer. An idle gateway takes any request."""
        # One client can raise the input size, and with it what each waiting image takes.
        area = max((replica.input_size for replica in self.aggregators.replicas), default=0) ** 2
        room = self.settings.max_queue * _USUAL_AREA // max(area, _USUAL_AREA)
        if self._queued and self._queued + images > room:
            raise Overloaded("the gateway's queue is full; try again in a second")
        self._queued += images
        try:
            yield
        finally:
            self._queued -= images

    def input_size(self, *rules: str) -> int:
        """The size to decode to. Fails at once without an aggregator, or on an unknown rule."""
        replica = self.aggregators.best()
        for rule in rules:
            if rule and rule not in replica.rule_names:
                raise unknown_name("rule", rule, replica.rule_names)
        return replica.input_size

    def require(self, permission: str) -> None:
        """`permission` is `votes`, `audits` or `rules`."""
        if not getattr(self.settings, f"allow_{permission}"):
            raise Forbidden(
                f"the operator has not allowed {permission}; the gateway needs --allow-{permission}"
            )


def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway
