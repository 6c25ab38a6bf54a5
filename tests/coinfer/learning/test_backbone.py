import numpy as np
import pytest

from coinfer.core.answers import fault
from coinfer.core.arrays import unit_length
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import OwnData
from coinfer.errors import InvalidInput
from coinfer.learning.encoders import make_encoder
from coinfer.learning.loading import make_job
from coinfer.learning.recipes.backbone import scale_of
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.runtime import Model
from coinfer.strategies import RULES, Cohort
from coinfer.strategies.voting.means import MeansHead
from tests.colours import colour_folder


@pytest.mark.slow
def test_a_network_in_a_local_folder_becomes_a_served_model(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "backbone")
    transformers.BitImageProcessor().save_pretrained(tmp_path / "backbone")
    source = open_source(str(colour_folder(tmp_path / "data", ["red", "blue"])))
    settings = Training(recipe="backbone", backbone=str(tmp_path / "backbone"), input_size=28)
    job = make_job(source, settings, OwnData(), state=tmp_path)
    assert train_model(job, tmp_path / "model").held_out_accuracy == 1
    assert b"MultiHeadAttention" in (tmp_path / "model/encoder-int8.onnx").read_bytes()
    images = source.load("train", 40)
    answer = Model(tmp_path / "model").answer(images.pixels)
    assert fault(answer, len(images), 2) is None
    assert (answer.probabilities.argmax(1) == images.targets).all()
    # Equal digests are what lets a site with its own copy share the network's pass.
    again = make_encoder(str(tmp_path / "backbone"), tmp_path / "again", 28)
    assert again.digest == job.encoder.digest
    with pytest.raises(InvalidInput, match=r"^cannot load the model .* or an ONNX file$"):
        make_encoder(str(tmp_path / "data"), tmp_path / "none")


@pytest.mark.parametrize("rule", ["auto", "evidence", "robust"])
@pytest.mark.parametrize("spread", [0.15, 0.8])
def test_probabilities_are_sharp_however_close_a_kind_of_images_lies(rule, spread):
    """One site has a single image, and the others many. A strange image stays unfamiliar."""
    random = np.random.default_rng(0)
    common, strange, *centres = unit_length(random.normal(size=(5, 64)))

    def images(label, count):
        noise = 0.04 * random.normal(size=(count, 64))
        return unit_length(common + spread * (centres[label] + noise))

    sizes = [1, 200, 200]
    heads = [MeansHead.fit(images(c, n), np.full(n, c), 3) for c, n in enumerate(sizes)]
    models = [
        ModelSpec(tuple("abc"), tuple(head.counts), score="evidence", scale=scale_of("0"))
        for head in heads
    ]
    cohort = Cohort([ClientStatus(str(row), model=model) for row, model in enumerate(models)])
    queries = np.vstack([*(images(label, 1) for label in range(3)), strange])
    answers = [head.answer(queries) for head in heads]
    assert not any(fault(answer, 4, 3) for answer in answers)
    result = RULES[rule](cohort.votes(answers))
    assert result.probabilities.diagonal().min() > 0.9
    assert result.familiarity[:3].min() > 0.8 > 0.1 > result.familiarity[3]
