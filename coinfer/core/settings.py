"""The base of every group of options."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Typed options. The command line turns each field into a flag and a `COINFER_` variable.

    The docstring under a field is its help text.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )
