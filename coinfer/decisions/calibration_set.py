"""What an aggregator keeps of a calibration's images, so that it can fit again, and its file."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Tensors, images_in
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.core.storage import check_version, digest_bytes
from coinfer.errors import BadFormat
from coinfer.strategies.cohort import Cohort

FORMAT_VERSION = 1
INPUTS = ("features", "pixels")


def model_key(client: ClientStatus) -> str:
    """Equal while a site serves one model under one name and defence, whatever the class list."""
    assert client.model
    return digest_bytes(json.dumps([client.name, client.model.model_id, client.defence]).encode())[
        :16
    ]


def answer_keys(cohort: Cohort) -> list[str]:
    """For each client, a key that is equal in cohorts where it answers alike. Use `cohort.derived`.

    A client that contributes to a plan answers otherwise beside other contributors.
    """
    clients = [
        (f"{name}\t{digest}", model.contribution)
        for (name, digest), model in zip(cohort.identity.items(), cohort.models, strict=True)
    ]
    plan = digest_bytes(json.dumps(sorted(each for each in clients if each[1])).encode())
    return [digest_bytes(f"{own}{plan * bool(given)}".encode())[:16] for own, given in clients]


class _Description(BaseModel):
    format_version: int = FORMAT_VERSION
    members: list[str]
    encoder: str


@dataclass(frozen=True, eq=False)
class CalibrationSet:
    members: frozenset[str]
    """The `model_key` of each client that was there. They need no screening."""
    encoder: str
    """The digest of the one that made the features."""
    tensors: Tensors
    """Any of `features`, `pixels` and `appearance`, and each answer's as `KEY/NAME`."""

    @classmethod
    def of(
        cls, cohort: Cohort, answers: list[Answer], tensors: Tensors, encoder: str
    ) -> "CalibrationSet":
        pairs = zip(cohort.derived(answer_keys), answers, strict=True)
        own = {f"{key}/{name}": x for key, answer in pairs for name, x in answer.tensors.items()}
        return cls(frozenset(map(model_key, cohort.clients)), encoder, tensors | own)

    @property
    def images(self) -> int:
        return images_in(self.tensors)

    @property
    def inputs(self) -> Tensors:
        return {name: self.tensors[name] for name in INPUTS if name in self.tensors}

    @property
    def appearance(self) -> Floats | None:
        return self.tensors.get("appearance")

    def answer(self, key: str) -> Answer | None:
        names = (name for name in Answer.__slots__ if f"{key}/{name}" in self.tensors)
        tensors = {name: self.tensors[f"{key}/{name}"] for name in names}
        return Answer(**tensors) if tensors else None

    def can_ask(self, model: ModelSpec, encoder: EncoderSpec | None) -> bool:
        """Whether it has the images in the form that this model is sent."""
        if model.takes_features(encoder):
            return "features" in self.tensors and model.encoder == self.encoder
        return "pixels" in self.tensors and model.input_size <= self.tensors["pixels"].shape[1]

    def to_bytes(self) -> bytes:
        """One safetensors file. Its `description` tensor is JSON, with the format version."""
        described = _Description(members=sorted(self.members), encoder=self.encoder)
        description = np.frombuffer(described.model_dump_json().encode(), np.uint8)
        tensors = {name: np.ascontiguousarray(array) for name, array in self.tensors.items()}
        return safetensors.numpy.save(tensors | {"description": description})

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the calibration set") -> "CalibrationSet":
        try:
            tensors = safetensors.numpy.load(content)
            fields = json.loads(tensors.pop("description").tobytes())
            check_version(what, fields["format_version"], FORMAT_VERSION)
            described = _Description.model_validate(fields)
            if len(set(map(len, tensors.values()))) != 1:
                raise ValueError("lengths")
        except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise BadFormat(f"{what} is damaged; run `coinfer calibrate` again") from error
        return cls(frozenset(described.members), described.encoder, tensors)
