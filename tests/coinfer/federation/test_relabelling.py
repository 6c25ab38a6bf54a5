import numpy as np
import pytest

from coinfer.core.answers import Answer, fault
from coinfer.core.class_list import ClassList
from coinfer.core.spec import ModelSpec
from coinfer.federation.relabelling import Relabelling


def test_aliases_add_up_and_a_class_outside_the_list_takes_its_share_of_the_confidence():
    model = ModelSpec(("cats", "fox", "Dog", "kitten", "owl"), (1, 2, 4, 8, 0))
    relabelling = Relabelling(model, ClassList([["dog"], ["cat", "cats", "kitten"]]))
    assert (relabelling.model.labels, relabelling.model.counts) == (("cat", "dog"), (9, 4))
    assert "lacks 'fox', so" in relabelling.warnings[0]
    given = np.array([[0.1, 0.5, 0.1, 0.3, 0], [0, 1, 0, 0, 0]], "f4")
    evidence = np.log(given.clip(1e-9))
    answer = relabelling(Answer(given, np.ones(2, "f4"), evidence, scores=given - 1))
    assert fault(answer, 2, 2) is None
    assert answer.probabilities[0] == pytest.approx([0.8, 0.2])
    assert answer.confidence == pytest.approx([0.5, 0])
    assert np.exp(answer.evidence[0]) == pytest.approx([0.4, 0.1])
    assert answer.scores[0] == pytest.approx([-1.6, -0.9])
