import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from coinfer.errors import InvalidInput
from coinfer.models.runtime import Model
from coinfer.models.wrapping import Scaling, wrap
from coinfer_cli.commands.wrap import command
from tests.network import run

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)


def classifier(path, shape="n, 3, 8, 8", last="Identity", opset=17, inputs=192):
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}]>
        own (float[{shape}] pixels) => (float[n, 2] probabilities) {{
            flat = Flatten(pixels)
            scores = MatMul(flat, weights)
            probabilities = {last}(scores)
        }}""")
    weights = np.random.default_rng(1).normal(0, 0.1, (inputs, 2)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    onnx.save(model, path)
    return weights


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


def test_one_command_wraps_a_classifier_with_its_normalisation(tmp_path):
    weights = classifier(tmp_path / "own.onnx")
    (tmp_path / "labels.txt").write_bytes("\ufeffcafé\r\nsea lion \r\n\r\n".encode())
    flags = ["--labels", "labels.txt", "--mean", "0.5,0.4,0.3", "--std", "0.2", "--counts", "7,9"]
    assert run("wrap", "own.onnx", "--out", "model", *flags, cwd=tmp_path).returncode == 0
    model = Model(tmp_path / "model")
    assert (model.manifest.labels, model.manifest.counts) == (("café", "sea lion"), (7, 9))
    inputs = ((PIXELS / 255 - [0.5, 0.4, 0.3]) / 0.2).transpose(0, 3, 1, 2).reshape(5, -1)
    expected = softmax(inputs @ weights)
    answer = model.answer(PIXELS)
    assert answer.probabilities == pytest.approx(expected, abs=1e-5)
    assert answer.confidence == pytest.approx(
        np.exp((expected * np.log(expected)).sum(1)), abs=1e-5
    )


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"shape": "n, 8, 8, 3", "last": "Softmax"}, PIXELS),
        ({"shape": "n, 8, 8, 3", "opset": 11}, PIXELS),
        ({"shape": "n, 3, h, w"}, PIXELS.transpose(0, 3, 1, 2)),
        ({"shape": "n, 1, 8, 8", "inputs": 64}, PIXELS @ [0.299, 0.587, 0.114]),
    ],
)
def test_other_layouts_answer_as_the_classifier_does(tmp_path, options, inputs):
    weights = classifier(tmp_path / "own.onnx", **options)
    wrap(tmp_path / "own.onnx", tmp_path / "model", ["a", "b"], [1, 1], Scaling(), input_size=8)
    expected = softmax(inputs.reshape(5, -1) / 255 @ weights)
    assert Model(tmp_path / "model").answer(PIXELS).probabilities == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "labels", "words"),
    [
        ("n, 3, 8, 8", "a,b,c", "one label for each output"),
        ("n, 3, 8, 8", "cat,Cat", "two labels are 'cat'"),
        ("n, 3, h, w", "a,b", "--input-size"),
        ("n, 192", "a,b", "channels"),
    ],
)
def test_a_classifier_that_does_not_fit_is_refused_and_leaves_nothing(
    tmp_path, shape, labels, words
):
    classifier(tmp_path / "own.onnx", shape)
    with pytest.raises(InvalidInput, match=words):
        command(tmp_path / "own.onnx", labels, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["own.onnx"]
