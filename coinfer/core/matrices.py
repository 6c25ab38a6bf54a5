"""A matrix inside a JSON document."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from coinfer.core.arrays import Floats


class Matrix(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    columns: int = Field(ge=1)
    values: bytes
    """Little-endian float32, row by row."""

    @classmethod
    def of(cls, array: Floats) -> Self:
        return cls(columns=array.shape[1], values=array.astype("<f4").tobytes())

    @cached_property
    def array(self) -> Floats:
        return np.frombuffer(self.values, "<f4").reshape(-1, self.columns)

    @model_validator(mode="after")
    def _is_finite(self) -> Self:
        if not np.isfinite(self.array).all():
            raise ValueError("a value is not finite")
        return self
