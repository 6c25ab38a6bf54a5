import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from coinfer.core.spec import Scale
from coinfer.errors import InvalidInput
from coinfer.images.decoding import resize
from coinfer.learning.recipes import RECIPES
from coinfer.models.graphs import open_graph
from coinfer.models.label_files import read_labels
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
        ("n, 3, 8, 8", "missing.txt", "no file missing.txt"),
    ],
)
def test_a_classifier_that_does_not_fit_is_refused_and_leaves_nothing(
    tmp_path, shape, labels, words
):
    classifier(tmp_path / "own.onnx", shape)
    with pytest.raises(InvalidInput, match=words):
        command(tmp_path / "own.onnx", labels, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["own.onnx"]


def ending(path, nodes, logits, result="float", batch="n", **saving):
    """A model that gives every image these logits, and then applies `nodes` to `z`."""
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        own (float[{batch}, 3, 8, 8] x) => ({result}[] y)
        <float step = {{0.00390625}}, uint8 zero = {{0}}, int8 low = {{-128}}, float two = {{2}},
         float hundred = {{100}}, int64[2] row = {{1, -1}}, int64[2] ends = {{2, 3}}> {{
            flat = {"Flatten(x)" if batch == "n" else "Reshape(x, row)"}
            z = Gemm(flat, weights, bias)
            {nodes}
        }}""")
    for name, values in [("weights", np.zeros((192, len(logits)))), ("bias", np.array(logits))]:
        model.graph.initializer.append(numpy_helper.from_array(values.astype("f4"), name))
    onnx.save(model, path, **saving)
    return path


def wrapped(path, labels="a,b,c", **options):
    command(path, labels, path.parent / "model", **options)
    return Model(path.parent / "model")


SURE = np.array([0.9, 0.045, 0.055])
ODDS = np.log(SURE / (1 - SURE))
EIGHT_BITS = "p = Softmax(z) q = QuantizeLinear(p, step, zero) y = DequantizeLinear(q, step, zero)"
MEAN_SIGMOID = "s = Sigmoid(z) t = Sum(s, s) y = Div(t, two)"


@pytest.mark.parametrize(
    ("nodes", "logits", "result", "said"),
    [
        ("y = Identity(z)", np.log(SURE) + 3.2, "float", "3 logits"),
        ("y = Unsqueeze(z, ends)", np.log(SURE), "float", "3 logits"),
        ("y = LogSoftmax(z)", np.log(SURE), "float", "3 logits"),
        (EIGHT_BITS, np.log(SURE), "float", "3 probabilities"),
        (
            "p = Softmax(z) y = QuantizeLinear(p, step, low)",
            np.log(SURE),
            "int8",
            "3 probabilities",
        ),
        ("p = Softmax(z) y = Mul(p, hundred)", np.log(SURE), "float", "3 probabilities"),
        ("y = Sigmoid(z)", ODDS, "float", "3 sigmoids"),
    ],
)
def test_a_model_keeps_its_own_probabilities(tmp_path, capsys, nodes, logits, result, said):
    model = wrapped(ending(tmp_path / "own.onnx", nodes, logits, result))
    assert model.answer(PIXELS).probabilities[0] == pytest.approx(SURE, abs=0.004)
    assert said in capsys.readouterr().out


def test_a_rounded_softmax_of_many_classes_gets_no_second_one(tmp_path):
    path = ending(tmp_path / "own.onnx", EIGHT_BITS, np.log([0.9] + [0.01] * 10))
    own = open_graph(path).run(None, {"x": np.zeros((1, 3, 8, 8), "f4")})[0]
    assert abs(own.sum() - 1) > 0.01
    answer = wrapped(path, ",".join("abcdefghijk")).answer(PIXELS)
    assert answer.probabilities[0, 0] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("nodes", ["y = Sigmoid(z)", "y = Identity(z)"])
def test_a_single_output_scores_the_second_of_two_labels(tmp_path, nodes):
    path = ending(tmp_path / "own.onnx", nodes, [ODDS[0]])
    (tmp_path / "one.txt").write_text("cat")
    with pytest.raises(InvalidInput, match="give two labels"):
        wrapped(path, str(tmp_path / "one.txt"))
    assert wrapped(path, "other,cat").answer(PIXELS).probabilities[0] == pytest.approx([0.1, 0.9])


def test_the_shared_single_sigmoid(shared_data, tmp_path):
    command(shared_data / "misread/one-sigmoid.onnx", "other,green", tmp_path / "model")
    images = np.full((2, 8, 8, 3), [[[(0, 255, 0)]], [[(255, 0, 0)]]], np.uint8)
    answer = Model(tmp_path / "model").answer(images)
    assert answer.probabilities[:, 1] == pytest.approx([0.982, 0.018], abs=1e-3)


def test_an_output_that_could_be_either_is_asked_about(tmp_path):
    path = ending(tmp_path / "own.onnx", MEAN_SIGMOID, np.log([1 / 9, 1 / 19, 1 / 19]))
    with pytest.raises(InvalidInput, match="--output sigmoid or --output logits"):
        wrapped(path)
    answer = wrapped(path, output="sigmoid").answer(PIXELS)
    assert answer.probabilities[0] == pytest.approx([0.5, 0.25, 0.25])
    assert answer.confidence[0] == pytest.approx(0.2 * 2**-1.5)


def test_it_counts_like_the_papers_recipes_unless_told_otherwise(tmp_path):
    path = ending(tmp_path / "own.onnx", "y = Sigmoid(z)", ODDS - 1)
    plain = wrapped(path).spec
    assert (plain.scale, plain.score) == (RECIPES["plain"].scale, "probabilities")
    command(path, "a,b,c", tmp_path / "named", weight=3, scale="head")
    model = Model(tmp_path / "named")
    assert (model.spec.scale, model.spec.score) == (Scale("head", 3), "evidence")
    assert np.exp(model.answer(PIXELS).evidence[0]) == pytest.approx(
        1 / (1 + np.exp(1 - ODDS)), 1e-4
    )


def test_a_fixed_batch_of_one_and_linked_weights_work(tmp_path):
    apart = {"save_as_external_data": True, "location": "own.onnx.data", "size_threshold": 500}
    path = ending(tmp_path / "own.onnx", "y = Identity(z)", np.log(SURE), batch=1, **apart)
    weights = tmp_path / "own.onnx.data"
    blob = weights.rename(tmp_path / "blob")
    with pytest.raises(InvalidInput, match=r"'own\.onnx\.data', which is missing"):
        wrapped(path)
    weights.write_bytes(blob.read_bytes()[:100])
    with pytest.raises(InvalidInput, match="cut short"):
        wrapped(path)
    with weights.open("wb") as sparse:
        sparse.truncate(2_200_000_000)
    with pytest.raises(InvalidInput, match=r"2\.20 GB, over the limit of 2 GB"):
        wrapped(path)
    weights.unlink()
    weights.symlink_to(blob)
    model = wrapped(path)
    blob.unlink()
    assert Model(model.folder).answer(PIXELS).probabilities == pytest.approx(np.tile(SURE, (5, 1)))


def test_an_opset_that_is_too_new_is_named(tmp_path):
    classifier(tmp_path / "own.onnx", opset=99)
    with pytest.raises(InvalidInput, match=r"uses opset 99, .* opset_version=\d\d or less"):
        wrapped(tmp_path / "own.onnx", "a,b")


NAMES = ["cat", "sea lion", "café"]


@pytest.mark.parametrize(
    "text",
    [
        "cat,sea lion, café",
        "0 cat\n1 sea lion\n2 café\n",
        "2: café\r\n0: cat\r\n\r\n1: sea lion",
        "1. cat\n2. sea lion\n3. café",
        '0,"cat"\n1,"sea lion"\n2,"café"',
        json.dumps(NAMES),
        json.dumps({"2": "café", "0": "cat", "1": "sea lion"}),
        json.dumps({"café": 2, "cat": 0, "sea lion": 1}),
        json.dumps({number: [f"n{number}", name] for number, name in enumerate(NAMES)}),
        json.dumps({"depths": [2, 2], "id2label": dict(enumerate(NAMES))}),
        json.dumps({"architecture": "resnet18", "label_names": NAMES}),
        repr(dict(enumerate(NAMES))),
    ],
)
def test_labels_come_in_the_forms_that_models_have_them(tmp_path, text):
    (tmp_path / "labels").write_text(text, encoding="utf-8")
    assert read_labels(tmp_path / "labels") == NAMES


@pytest.mark.parametrize(
    "names", [["1 euro", "2 euro"], ["0 mm", "5 mm"], ["0", "1"], ["0-9", "1-4"]]
)
def test_a_number_may_be_part_of_a_name(tmp_path, names):
    (tmp_path / "labels").write_text("\n".join(names))
    assert read_labels(tmp_path / "labels") == names


def test_a_name_that_a_file_repeats_is_numbered(tmp_path, caplog):
    (tmp_path / "labels").write_text("crane\nowl\ncrane\n")
    assert read_labels(tmp_path / "labels") == ["crane", "owl", "crane (2)"]
    assert "repeats 'crane'" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 cat\n2 dog", "no label 1"),
        ('{"cat": 0, "dog": 0}', "the number 0 twice"),
        ('{"model_type": "vit", "layers": 12}', "holds no labels"),
        ('["cat", "dog"', "not valid JSON"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, text, cause):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(InvalidInput, match=cause):
        read_labels(tmp_path / "labels")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_a_plain_export_answers_as_torch_does(tmp_path, library):
    import torch

    torch.manual_seed(0)
    if library == "timm":
        network = pytest.importorskip("timm").create_model("resnet10t", num_classes=3)
    else:
        network = pytest.importorskip("torchvision").models.resnet18(num_classes=3)
    torch.onnx.export(network.eval(), (torch.zeros(1, 3, 64, 64),), tmp_path / "own.onnx")
    assert (tmp_path / "own.onnx.data").exists()
    images = resize(PIXELS, 64)
    with torch.no_grad():
        expected = network((torch.tensor(images).permute(0, 3, 1, 2) / 255 - 0.5) / 0.2).softmax(1)
    answer = wrapped(tmp_path / "own.onnx", mean="0.5", std="0.2").answer(images)
    assert answer.probabilities == pytest.approx(expected.numpy(), abs=1e-4)
