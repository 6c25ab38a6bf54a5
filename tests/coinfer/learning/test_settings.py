import pytest

from coinfer.core.spec import undeclared_scale
from coinfer.data.holdout import OwnData
from coinfer.errors import InvalidInput
from coinfer.learning.recipes import RECIPES
from coinfer.learning.recipes.backbone import scale_of
from coinfer.learning.settings import Training
from coinfer.learning.training import check_inputs
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import Slot


def test_every_option_belongs_to_a_recipe_and_every_recipes_option_is_offered():
    owned = {name for recipe in RECIPES.values() for name in recipe.settings.model_fields}
    assert owned == set(Training.model_fields)


def test_an_option_that_the_recipe_ignores_gets_a_warning():
    assert Training(int8=True, epochs=3).warnings() == []
    assert Training(recipe="plain", turns=False, members=3, epochs=3).warnings() == [
        "--recipe plain ignores --no-turns, which is for turns",
        "--recipe plain ignores --members, which is for ensemble, adversarial",
    ]


def test_an_attack_recipe_needs_unseen_images_or_others_who_hold_some_out():
    attack = Training(recipe="attack-class")
    check_inputs(attack, Slot(Partition(shards=2)))
    for selection in (OwnData(), Slot(Partition(shards=2, hold_out=0))):
        with pytest.raises(InvalidInput, match="--unseen DIR"):
            check_inputs(attack, selection)


def test_a_recipe_declares_the_scale_that_its_earlier_models_are_given():
    for name in ("turns", "plain", "attack-class", "ensemble", "adversarial", "early-exit"):
        assert RECIPES[name].scale == undeclared_scale(name)
    assert scale_of(Training(recipe="backbone")) == undeclared_scale("backbone")


def test_backbones_share_a_scale_only_with_the_same_weights_and_size(tmp_path):
    def scale(backbone, size=None):
        return scale_of(Training(recipe="backbone", backbone=str(backbone), input_size=size))

    for name, weights in [("one", b"1"), ("copy", b"1"), ("other", b"2")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(weights)
    assert scale(tmp_path / "one") == scale(tmp_path / "copy")
    names = [tmp_path / "one", tmp_path / "other", "facebook/dinov2-small", "microsoft/resnet-50"]
    assert len({scale(name, size) for name in names for size in (None, 224)}) == 8
