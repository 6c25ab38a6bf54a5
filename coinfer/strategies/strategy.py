"""The interface of every way to answer together.

A site fits a model, and may hand the aggregators a contribution. For each set of members, an
aggregator pools those and makes a plan. The plan transforms a query, says what each member is sent,
and reads each reply as an answer, which the rules then combine.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from coinfer.core.answers import Answer
from coinfer.core.arrays import Tensors
from coinfer.core.kinds import SINGLE_LABEL, KindName
from coinfer.core.spec import EncoderSpec, ModelSpec
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.head import Head
from coinfer.strategies.rule import Rule

Blinded = tuple[Tensors, Callable[[Tensors], Tensors]]
"""Other inputs to send, and what makes the reply to the real ones out of the reply to those."""


class Plan(ABC):
    """What a strategy has prepared for one cohort. It never changes, so threads may share it."""

    @abstractmethod
    def transform(self, query: Tensors) -> Tensors:
        """New tensors that its members need, from a query's `pixels` and `features`."""

    @abstractmethod
    def inputs(self, row: int, query: Tensors) -> Tensors:
        """What the member in this row of the cohort is sent, out of the transformed query."""

    @abstractmethod
    def answer(self, row: int, reply: Tensors, query: Tensors) -> Answer:
        """That member's valid reply, as an answer that any rule can use."""

    def blinded(self, inputs: Tensors) -> Blinded:
        """For `inputs` from a query that a member is also sent under other plans."""
        return inputs, lambda reply: reply


class Strategy(ABC):
    name: ClassVar[str]
    kind: ClassVar[KindName] = SINGLE_LABEL
    """Of the tasks that it answers."""
    head: ClassVar[type[Head]]
    """What a site fits on an encoder's features."""
    rules: ClassVar[Sequence[Rule]]
    """The ways in which it combines answers."""
    needs_encoder: ClassVar[bool] = False
    """Whether its models can take part only in a task that offers their encoder."""

    @abstractmethod
    def check(self, model: ModelSpec, encoder: EncoderSpec | None) -> None:
        """Refuse a model that cannot take part in a task with this encoder."""

    def contribution_bytes(self, model: ModelSpec) -> int:
        """The size of what the site of a checked model must hand over."""
        return 0

    def read_contribution(self, content: bytes | bytearray, model: ModelSpec) -> object:
        """What an aggregator keeps of a contribution of that size, or else a refusal."""
        return None

    def pool(self, cohort: Cohort, contributions: Sequence[Any]) -> object:
        """The slow work on `contributions`, which has None for clients of other strategies.

        The result also serves cohorts that have other such clients.
        """
        return None

    @abstractmethod
    def plan(self, cohort: Cohort, pooled: Any, encoder: EncoderSpec | None) -> Plan:
        """This must be quick. For a moment after a leave, `pooled` may be of more clients."""

    @abstractmethod
    def blank(self, model: ModelSpec, encoder: EncoderSpec | None) -> Tensors:
        """A model's inputs for one image that is nobody's, to see whether it answers."""

    @abstractmethod
    def reply_bytes(self, model: ModelSpec) -> int:
        """The memory that an aggregator needs for a model's answer about one image."""

    @abstractmethod
    def fault(self, reply: Tensors, inputs: Tensors, model: ModelSpec) -> str | None:
        """One word for what is wrong with a reply to `inputs`, or None."""
