"""The plans of all the strategies in one cohort, as one."""

from collections.abc import Mapping, Sequence

from coinfer.core.answers import Answer
from coinfer.core.arrays import Tensors
from coinfer.core.spec import EncoderSpec
from coinfer.strategies import STRATEGIES, Cohort
from coinfer.strategies.relabelling import Relabelling
from coinfer.strategies.strategy import Blinded


def pooled(cohort: Cohort, contributions: Sequence[object]) -> dict[str, object]:
    """By strategy. `contributions` has one, or None, for each client."""
    pairs = [(m.strategy, given) for m, given in zip(cohort.models, contributions, strict=True)]
    return {
        name: STRATEGIES[name].pool(cohort, [c if own == name else None for own, c in pairs])
        for name in {own for own, given in pairs if given}
    }


class CohortPlan:
    def __init__(
        self,
        cohort: Cohort,
        pooled: Mapping[str, object],
        encoder: EncoderSpec | None = None,
        relabellings: Mapping[int, Relabelling] | None = None,
    ) -> None:
        """`relabellings` go by a client's row."""
        names = [model.strategy for model in cohort.models]
        self._plans = {
            name: STRATEGIES[name].plan(cohort, pooled.get(name), encoder) for name in set(names)
        }
        self._by_row = [self._plans[name] for name in names]
        self._relabellings = relabellings or {}

    def transform(self, query: Tensors, rows: Sequence[int] | None = None) -> Tensors:
        """For all clients, or for those in `rows`."""
        plans = self._plans.values() if rows is None else {self._by_row[row] for row in rows}
        for plan in plans:
            query = query | plan.transform(query)
        return query

    def inputs(self, query: Tensors) -> list[Tensors]:
        """What each client is sent of a transformed query."""
        return [plan.inputs(row, query) for row, plan in enumerate(self._by_row)]

    def blinded(self, query: Tensors, rows: Sequence[int]) -> dict[int, Blinded]:
        """For each of `rows`: what to send it of a transformed query that it may get again."""
        made: dict[object, Blinded] = {}

        def blinded(row: int) -> Blinded:
            plan = self._by_row[row]
            inputs = plan.inputs(row, query)
            if (key := (plan, *map(id, inputs.values()))) not in made:
                made[key] = plan.blinded(inputs)
            return made[key]

        return {row: blinded(row) for row in rows}

    def answers(self, replies: Sequence[Tensors | None], query: Tensors) -> list[Answer | None]:
        """Each client's reply to a transformed query, as an answer in the task's classes."""

        def answer(row: int, reply: Tensors) -> Answer:
            if row in self._relabellings:
                reply = self._relabellings[row](reply)
            return self._by_row[row].answer(row, reply, query)

        return [answer(row, reply) if reply else None for row, reply in enumerate(replies)]
