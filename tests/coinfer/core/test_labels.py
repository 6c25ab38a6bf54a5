import pytest

from coinfer.core.labels import lookalikes


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("scratch", "scratches"),
        ("cat", "Cats"),
        ("anomaly", "anomalies"),
        ("rolled-in_scale", "Rolled in scale"),
        ("back_pack", "backpacks"),
        ("café", "cafe"),
        ("leukocyte", "leucocyte"),
        ("benign", "bening"),
        ("grade 1", "grade_1"),
    ],
)
def test_other_spellings_look_alike(one, other):
    assert lookalikes([one], among=["dog", other]) == [(one, other)]
    assert lookalikes([other, "dog", one]) == [(one, other)]


def test_different_classes_do_not_look_alike():
    labels = "cat car horse house monocyte myelocyte typical atypical a as b grade_i grade_ii"
    labels += " class1 class2 class12 1.5 15 1-5 a+ a- plan plane melanoma_a melanoma_b 犬 猫"
    assert lookalikes(labels.split()) == []
    assert lookalikes(["Cat "], among=["cat"]) == []
