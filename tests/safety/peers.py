"""Hand-made gRPC peers on loopback: a caller, and a client that answers as a test tells it to."""

import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from coinfer.core.answers import Answer
from coinfer.transport.tensors import pack, pack_answer
from coinfer.transport.tls.identity import SERVICE_HOST, read_bundle
from coinfer.v1.aggregator_pb2 import JoinRequest
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.common_pb2 import STATE_READY, ClientInfo, ModelInfo
from tests.network import PATIENCE

PIXELS = pack(np.zeros((1, 32, 32, 3), np.uint8))


def channel(address, tls=None, expected=SERVICE_HOST, certified=True):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if not tls:
        return grpc.insecure_channel(address, options)
    own = read_bundle(tls)
    keys = (own.key, own.certificate) if certified else ()
    options += [("grpc.ssl_target_name_override", expected)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(own.authority, *keys), options)


def presenting(token):
    return [("authorization", f"Bearer {token}")] if token else []


def outcome(method, request, token=None):
    """The name of the status that a call, or the first reply of a stream, comes to."""
    try:
        reply = method(request, metadata=presenting(token), timeout=PATIENCE)
        if isinstance(reply, grpc.Call):
            next(reply)
            reply.cancel()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def answer(images=1, probabilities=(0.5, 0.5), confidence=0.5, evidence=(-1, -1)):
    """The bytes of a `PredictResponse`, valid unless told otherwise."""
    arrays = (np.array([row] * images, np.float32) for row in (probabilities, confidence, evidence))
    return pack_answer(Answer(*arrays)).SerializeToString()


def declared(name, **model):
    usual = {"model_id": "1", "labels": ["red", "green"], "counts": [9, 9], "input_size": 32}
    model = ModelInfo(**usual | {"gives_evidence": True} | model)
    return ClientInfo(name=name, state=STATE_READY, progress=1, recipe="made up", model=model)


class FakeClient(contextlib.AbstractContextManager):
    """Listens on `host`. `reply(images, context)` gives the bytes of each answer."""

    def __init__(self, host="127.0.0.1", tls=None):
        self.reply = lambda images, context: answer(images)
        self.calls = 0
        self._left = threading.Event()
        self._stack = contextlib.ExitStack()
        self._server = grpc.server(ThreadPoolExecutor(8))
        handler = grpc.unary_unary_rpc_method_handler(self._predict, PredictRequest.FromString)
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("coinfer.v1.Client", {"Predict": handler})]
        )
        if tls:
            own = read_bundle(tls)
            keys = grpc.ssl_server_credentials([(own.key, own.certificate)])
            self.port = self._server.add_secure_port(f"{host}:0", keys)
        else:
            self.port = self._server.add_insecure_port(f"{host}:0")
        self._server.start()

    def _predict(self, request, context):
        self.calls += 1
        return self.reply(request.pixels.shape[0], context)

    def join(self, address, info, token=None, tls=None, **hello):
        """None once it is a member, which it stays; or the error that refused it."""
        usual = {"client": info, "port": self.port, "predict_token": f"secret-{id(self)}"}
        outcomes = queue.Queue()
        stub = AggregatorStub(self._stack.enter_context(channel(address, tls)))

        def requests():
            yield JoinRequest(**usual | hello)
            while not self._left.wait(0.3):
                yield JoinRequest()

        def follow():
            try:
                for number, _ in enumerate(stub.Join(requests(), metadata=presenting(token))):
                    if number == 1:
                        outcomes.put(None)
            except grpc.RpcError as error:
                outcomes.put(error)

        threading.Thread(target=follow, daemon=True).start()
        return outcomes.get(timeout=PATIENCE)

    def __exit__(self, *error):
        self._left.set()
        self._stack.close()
        self._server.stop(0)
