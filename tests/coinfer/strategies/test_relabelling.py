import numpy as np
import pytest

from coinfer.core.answers import Answer, fault
from coinfer.core.class_list import ClassList
from coinfer.core.spec import ClientStatus, ModelSpec, Scale
from coinfer.strategies import AUTO, Cohort
from coinfer.strategies.relabelling import Relabelling


def test_aliases_add_up_and_a_class_outside_the_list_takes_its_share_of_the_confidence():
    model = ModelSpec(("cats", "fox", "Dog", "kitten", "owl"), (1, 2, 4, 8, 0))
    relabelling = Relabelling(model, ClassList([["dog"], ["cat", "cats", "kitten"]]))
    assert (relabelling.model.labels, relabelling.model.counts) == (("cat", "dog"), (9, 4))
    assert "lacks 'fox', so" in relabelling.warnings[0]
    given = np.array([[0.1, 0.5, 0.1, 0.3, 0], [0, 1, 0, 0, 0]], "f4")
    evidence = np.log(given.clip(1e-9))
    answer = Answer(**relabelling(Answer(given, np.ones(2, "f4"), evidence).tensors))
    assert fault(answer, 2, 2) is None
    assert answer.probabilities[0] == pytest.approx([0.8, 0.2])
    assert answer.confidence == pytest.approx([0.5, 0])
    assert np.exp(answer.evidence[0]) == pytest.approx([0.4, 0.1])
    assert relabelling({"scores": given - 1})["scores"][0] == pytest.approx([-1.6, -0.9])


def test_two_aliases_on_a_scale_of_distances_do_not_outbid_a_nearer_class():
    scale = Scale.of_distances("cells", 1)
    model = ModelSpec(("scratch", "scratches", "pit"), (9, 9, 9), score="evidence", scale=scale)
    relabelling = Relabelling(model, ClassList([["scratches", "scratch"], ["pit"]]))
    evidence = -np.array([[0.4, 0.3, 0.1], [0.1, 0.5, 0.3]], "f4")
    given = Answer(np.full((2, 3), 1 / 3, "f4"), np.ones(2, "f4"), evidence)
    answer = Answer(**relabelling(given.tensors))
    result = AUTO(Cohort([ClientStatus("mill", model=relabelling.model)]).votes([answer]))
    assert [result.labels[best] for best in result.probabilities.argmax(1)] == ["pit", "scratches"]
