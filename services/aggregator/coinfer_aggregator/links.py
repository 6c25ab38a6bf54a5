"""The one way in which the aggregator reaches a client."""

from pathlib import Path
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError
from pydantic import SecretStr

from coinfer.answers import Answer
from coinfer.errors import InvalidInput, Unavailable
from coinfer.rpc.channels import credentials, open_channel
from coinfer.rpc.status import from_rpc
from coinfer.rpc.tensors import unpack_answer
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.common_pb2 import Tensor

_PREDICT = "/coinfer.v1.Client/Predict"


class Link(Protocol):
    address: str
    token: str

    async def predict(self, pixels: Tensor, model_id: str) -> Answer:
        """The client's unchecked answer, or a `CoinferError`. The caller cancels a late one."""

    async def close(self) -> None: ...


class GrpcLink:
    def __init__(self, address: str, token: str, name: str, tls: Path | None = None) -> None:
        self.address = address
        self.token = token
        self._channel = open_channel(address, tls, name)
        # Connecting now spares the first query the handshake.
        self._channel.get_state(try_to_connect=True)
        # Not the stub, which would log a traceback for each reply that does not parse.
        self._predict: grpc.aio.UnaryUnaryMultiCallable[PredictRequest, bytes] = (
            self._channel.unary_unary(_PREDICT, PredictRequest.SerializeToString)
        )
        self._metadata = credentials(SecretStr(token))

    async def predict(self, pixels: Tensor, model_id: str) -> Answer:
        request = PredictRequest(pixels=pixels, model_id=model_id)
        try:
            reply = await self._predict(request, metadata=self._metadata)
            return unpack_answer(PredictResponse.FromString(reply))
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self.address) from error
        except grpc.aio.UsageError as error:
            raise Unavailable(f"{self.address} has left") from error
        except DecodeError as error:
            raise InvalidInput(f"{self.address} sent no PredictResponse") from error

    async def close(self) -> None:
        await self._channel.close()
