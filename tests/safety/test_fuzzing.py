"""Our own parsers either succeed or raise one of our errors, whatever they are given."""

import contextlib
import json
from pathlib import Path

import numpy as np
import orjson
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from coinfer.core.answers import Answer
from coinfer.errors import CoinferError
from coinfer.models.manifest import read_manifest, verify_files
from coinfer.strategies import RULES, STRATEGIES, Cohort
from coinfer.strategies.voting.learned import from_bytes
from coinfer.transport.tensors import unpack_tensors
from coinfer.v1.common_pb2 import Tensor
from tests.cohorts import client, weights
from tests.colours import png

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parent.parent / "compatibility" / "samples"
RULE = (SAMPLES / "rule-1.safetensors").read_bytes()
MANIFEST = json.loads((SAMPLES / "model-1" / "manifest.json").read_text())
MORE = settings(max_examples=4 * settings().max_examples)

sizes = st.integers(0, 4) | st.sampled_from([2**16, 2**31, 2**32 - 1])
names = st.sampled_from(["probabilities", "confidence", "evidence", "exits", "scores", ""])
tensors = st.builds(
    Tensor, name=names, data=st.binary(max_size=48), shape=st.lists(sizes, max_size=6)
)
odd = st.sampled_from([None, True, -1, 0, 2**32, 2**63, 1e308, 0.5, "", "..", "\0", "a" * 300])
values = st.recursive(
    odd | st.integers(0, 300) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def altered(draw, document):
    """The JSON document with one value, at any depth, replaced or left out."""
    if not isinstance(document, list | dict) or not document or not draw(st.integers(0, 9)):
        return draw(values)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 5)):
        copy[key] = draw(altered(copy[key]))
    else:
        del copy[key]
    return copy


@st.composite
def spliced(draw, content, within=None):
    start = draw(st.integers(0, within or len(content)))
    return (
        content[:start] + draw(st.binary(max_size=4)) + content[start + draw(st.integers(0, 4)) :]
    )


@MORE
@given(st.lists(tensors, max_size=4))
def test_tensors(packed):
    with contextlib.suppress(CoinferError):
        reply = unpack_tensors(packed)
        assert [array.nbytes for array in reply.values()] == [len(each.data) for each in packed]
        for strategy in STRATEGIES.values():
            model = client("any", "ab", [1, 1]).model
            strategy.fault(reply, strategy.blank(model, None), model)


@MORE
@given(
    st.lists(
        st.tuples(
            st.floats(0, 1, width=32),
            st.floats(0, 1, width=32),
            st.none() | st.tuples(*[st.floats(-30, 0, width=32)] * 2),
            st.sampled_from([(1, 0), (0, 2**32 - 1), (5, 5)]),
            st.sampled_from([("a", "b"), ("b", "c"), ("d", "e")]),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_valid_answers_never_spoil_a_rule(clients):
    statuses = [client(str(row), drawn[4], drawn[3]) for row, drawn in enumerate(clients)]
    answers = [
        Answer(np.array([[p, 1 - p]]), np.array([c]), evidence and np.array([evidence]))
        for p, c, evidence, _, _ in clients
    ]
    votes = Cohort(statuses).votes(answers)
    for rule in RULES.values():
        with contextlib.suppress(CoinferError):
            combined = rule(votes, explain=True)
            np.testing.assert_allclose(combined.probabilities.sum(), 1, atol=1e-3)
            np.testing.assert_allclose(weights(combined).sum(), 1, atol=1e-3)


@MORE
@given(
    altered(MANIFEST).map(lambda d: json.dumps(d).encode()) | spliced(json.dumps(MANIFEST).encode())
)
def test_manifests(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp() / "fuzzed-model"
    folder.mkdir(exist_ok=True)
    (folder / "manifest.json").write_bytes(content)
    try:
        manifest = read_manifest(folder)
        assert manifest.model_id
        verify_files(folder, manifest)
    except CoinferError as error:
        message = str(error)
    assert str(folder) in message


@st.composite
def altered_rules(draw):
    arrays = safetensors.numpy.load(RULE)
    name = draw(st.sampled_from([*sorted(arrays), *["description"] * len(arrays)]))
    if name == "description":
        description = draw(altered(json.loads(arrays[name].tobytes())))
        arrays[name] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    else:
        shape = draw(st.lists(st.integers(0, 3), max_size=3) | st.just(arrays[name].shape))
        arrays[name] = np.full(shape, draw(st.floats(width=32)), np.float32)
    return safetensors.numpy.save(arrays)


@MORE
@given(altered_rules() | spliced(RULE, within=600))
def test_a_fitted_rule_that_loads_also_works(content):
    with contextlib.suppress(CoinferError):
        rule = from_bytes(content)
        votes, _ = rule.examples.known()
        assert np.isfinite(rule(votes).probabilities).all()


def _inference(datatype, shape, **rest):
    tensor = {"name": "image", "datatype": datatype, "shape": shape, **rest}
    outputs = [{"name": "probabilities", "parameters": {"classification": 2, "binary_data": True}}]
    return {"id": "1", "inputs": [tensor], "outputs": outputs, "parameters": {"rule": "average"}}


FILE = len(png("red")).to_bytes(4, "little") + png("red")
INFERENCES = [
    (_inference("BYTES", [1], parameters={"binary_data_size": len(FILE)}), FILE),
    (_inference("UINT8", [1, 2, 2, 3], parameters={"binary_data_size": 12}), bytes(12)),
    (_inference("UINT8", [1, 1, 2, 3], data=[[[[1, 2, 3], [4, 5, 6]]]]), b""),
]


@MORE
@given(st.data())
def test_the_binary_protocol(colours, data):
    document, binary = data.draw(st.sampled_from(INFERENCES))
    part = data.draw(st.sampled_from(["json", "json", "json", "binary", "length", "nothing"]))
    text = orjson.dumps(data.draw(altered(document)) if part == "json" else document)
    binary = data.draw(spliced(binary)) if part == "binary" else binary
    length = str(len(text)).encode()
    if part == "length":
        length = data.draw(st.sampled_from([b"", b"-1", b"0", b"\xb2", b"9" * 30, b"1e2", b"17"]))
    reply = colours.http.post(
        "/v2/models/coinfer/infer",
        content=text + binary,
        headers={"inference-header-content-length": length},
    )
    assert reply.status_code == 200 or (part != "nothing" and reply.json()["error"])
    assert reply.status_code < 500


FORM = b'--e\r\ncontent-disposition: form-data; name="a"; filename="b"\r\n\r\n%b\r\n--e--' % png(
    "red"
)


@MORE
@given(spliced(FORM), st.sampled_from(["", "; charset=nope", "; charset=utf-16", "; charset=hex"]))
def test_forms_and_the_images_in_them(colours, body, more):
    headers = {"content-type": f"multipart/form-data; boundary=e{more}"}
    reply = colours.http.post("/v1/predict", content=body, headers=headers)
    assert reply.status_code in (200, 400, 413, 415)
