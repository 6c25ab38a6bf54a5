import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core import decisions, spec, tasks
from coinfer.errors import InvalidInput
from coinfer.transport.messages import pack, unpack
from coinfer.v1 import status_pb2


@pytest.mark.parametrize("name", status_pb2.DESCRIPTOR.message_types_by_name)
def test_a_message_has_the_fields_of_its_dataclass(name):
    kind = (vars(decisions) | vars(spec) | vars(tasks))[name]
    fields = getattr(status_pb2, name).DESCRIPTOR.fields_by_name
    assert {field.name for field in dataclasses.fields(kind)} == set(fields)


MODELS = st.builds(
    spec.ModelSpec,
    st.lists(st.text()).map(tuple),
    st.lists(st.integers(0, 2**32 - 1)).map(tuple),
    held_out_accuracy=st.sampled_from([None, 0, 0.5]),
    privacy=st.sampled_from([None, spec.Guarantee(1, 1e-5, "group", float("inf"))]),
)


@given(st.lists(st.builds(spec.ClientStatus, st.text(), model=st.none() | MODELS), max_size=3))
def test_a_task_arrives_as_it_was(clients):
    calibration = decisions.CalibrationStatus("current", never_sure={"a": "why"})
    task = tasks.TaskStatus(
        clients=tuple(clients),
        rules=(tasks.RuleStatus("auto", calibration=calibration),),
        installed=(tasks.Artifact("rule", "learned", "digest", 2**62),),
    )
    sent = status_pb2.TaskStatus(**pack(task)).SerializeToString()
    assert unpack(tasks.TaskStatus, status_pb2.TaskStatus.FromString(sent)) == task


def test_a_value_that_the_dataclass_does_not_know_is_named():
    with pytest.raises(InvalidInput, match="bad state"):
        unpack(spec.ClientStatus, status_pb2.ClientStatus(state="asleep"))
