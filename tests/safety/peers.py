"""Hand-made gRPC peers on loopback: a caller, and a client that answers as a test tells it to."""

import contextlib
import queue
import threading

import grpc
import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.spec import ModelSpec
from coinfer.transport.messages import pack
from coinfer.transport.protocol import PROTOCOL_HEADER, TASK_HEADER
from coinfer.transport.tensors import pack_tensor, pack_tensors
from coinfer.transport.tls.identity import SERVICE_HOST, read_bundle
from coinfer.v1.aggregator_pb2 import JoinRequest, QueryRequest, Request, WorkRequest, WorkResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.status_pb2 import ClientStatus
from tests.network import PATIENCE

PIXELS = pack_tensor(np.zeros((1, 32, 32, 3), np.uint8), "pixels")


def query(images=1, size=32, **request):
    pixels = pack_tensor(np.zeros((images, size, size, 3), np.uint8), "pixels")
    return QueryRequest(inputs=[pixels], requests=[Request(images=images, rules=[""], **request)])


def channel(address, tls=None, expected=SERVICE_HOST, certified=True):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if not tls:
        return grpc.insecure_channel(address, options)
    own = read_bundle(tls)
    keys = (own.key, own.certificate) if certified else ()
    options += [("grpc.ssl_target_name_override", expected)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(own.authority, *keys), options)


def presenting(token):
    return [PROTOCOL_HEADER, *([("authorization", f"Bearer {token}")] if token else [])]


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
    """The bytes of a `WorkRequest` with no id, whose answer is valid unless told otherwise."""
    arrays = (np.array([row] * images, np.float32) for row in (probabilities, confidence, evidence))
    return WorkRequest(outputs=pack_tensors(Answer(*arrays).tensors)).SerializeToString()


def declared(name, **model):
    usual = pack(ModelSpec(("red", "green"), (9, 9), "1", score="evidence"))
    return ClientStatus(name=name, state="ready", progress=1, recipe="made up", model=usual | model)


class FakeClient(contextlib.AbstractContextManager):
    """`reply(images)` gives the bytes of each reply, or None for no reply."""

    def __init__(self):
        self.reply = answer
        self.calls = self.cancelled = 0
        self._left = threading.Event()
        self._stack = contextlib.ExitStack()

    def join(self, address, info, token=None, tls=None, task="", **hello):
        """None once it is a member, which it stays; or the error that refused it."""
        link = self._stack.enter_context(channel(address, tls))
        metadata, outcomes = [*presenting(token), (TASK_HEADER, task.encode())], queue.Queue()
        try:
            ticket = self._work(link, metadata)
        except grpc.RpcError as error:
            return error

        def requests():
            yield JoinRequest(
                **{"client": info, "secret": f"secret-{id(self)}", "ticket": ticket} | hello
            )
            while not self._left.wait(0.3):
                yield JoinRequest()

        def follow():
            try:
                for number, _ in enumerate(
                    AggregatorStub(link).Join(requests(), metadata=metadata)
                ):
                    if number == 1:
                        outcomes.put(None)
            except grpc.RpcError as error:
                outcomes.put(error)

        threading.Thread(target=follow, daemon=True).start()
        return outcomes.get(timeout=PATIENCE)

    def _work(self, link, metadata):
        replies = queue.Queue()
        replies.put(WorkRequest(window_bytes=2**24).SerializeToString())
        self._stack.callback(replies.put, None)
        work = link.stream_stream("/coinfer.v1.Aggregator/Work", None, WorkResponse.FromString)
        jobs = work(iter(replies.get, None), metadata=metadata)

        def respond(job):
            if (reply := self.reply(job.predict.inputs[0].shape[0])) is not None:
                replies.put(WorkRequest(id=job.id).SerializeToString() + reply)

        def serve():
            with contextlib.suppress(grpc.RpcError):
                for job in jobs:
                    self.cancelled += job.cancel
                    if job.HasField("predict"):
                        self.calls += 1
                        threading.Thread(target=respond, args=[job], daemon=True).start()

        ticket = next(jobs).ticket
        threading.Thread(target=serve, daemon=True).start()
        return ticket

    def __exit__(self, *error):
        self._left.set()
        self._stack.close()
