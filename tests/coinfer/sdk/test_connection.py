import io
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

import coinfer
from coinfer.errors import BadImage, InvalidInput, Overloaded, TooLarge, Unauthorized, Unavailable
from coinfer.transport.addresses import free_port
from tests.colours import COLOURS, png
from tests.network import Network, wait_for


@pytest.fixture
def connection(colours):
    with coinfer.connect(colours.url) as connection:
        yield connection


def test_the_public_surface_is_small_and_connecting_imports_nothing_heavy():
    assert coinfer.__all__ == [
        "Account",
        *("Client", "CoinferError", "Connection", "ExportedSnapshot", "Finding", "Prediction"),
        *("Rule", "Task", "Vote", "connect", "load"),
    ]
    assert all(getattr(coinfer, name).__name__ == name for name in coinfer.__all__)
    code = "import coinfer, sys; coinfer.connect().audits; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "PIL", "grpc"} & set(loaded)


def test_every_kind_of_input_gives_the_result_of_the_file(connection, tmp_path):
    pixels = np.full((40, 30, 3), (200, 90, 20), np.uint8)
    path = tmp_path / "orange.png"
    Image.fromarray(pixels).save(path)
    expected = connection.predict(path)
    assert (expected.label, expected.asked, expected.answered) == ("red", 3, 3)
    for image in [
        str(path),
        path.read_bytes(),
        bytearray(path.read_bytes()),
        io.BytesIO(path.read_bytes()),
        Image.open(path),
        Image.open(path).convert("CMYK"),
        Image.open(path).convert("RGBA"),
        pixels,
        pixels / 255,
        pixels.astype(np.int64),
        pixels.astype(np.uint16) * 257,
        np.asfortranarray(pixels),
    ]:
        assert connection.predict(image) == expected
    assert connection.predict(pixels[..., 0]) == connection.predict(png((200, 200, 200)))


def test_a_collection_gives_a_list(connection):
    stack = np.array([[[COLOURS[name]]] for name in ("blue", "red")], np.uint8)
    for images in [stack, tuple(stack), iter(stack)]:
        assert [p.label for p in connection.predict(images)] == ["blue", "red"]
    assert connection.predict([]) == []


def test_a_folder_gives_a_list_that_names_each_file(connection, tmp_path):
    (tmp_path / "deeper").mkdir()
    (tmp_path / "notes.txt").write_text("stays here")
    expected = {str(tmp_path / "a.png"): "red", str(tmp_path / "deeper/b.png"): "blue"}
    for file, colour in expected.items():
        Path(file).write_bytes(png(colour))
    for folder in (tmp_path, str(tmp_path), [tmp_path]):
        assert {p.file: p.label for p in connection.predict(folder)} == expected


@pytest.mark.parametrize(("waits", "slept"), [([1, 7], [1, 7]), ([20, 20], [20]), ([3000], [])])
def test_retry_after_is_kept_to_or_else_raised(monkeypatch, waits, slept):
    replies = [
        *(
            httpx.Response(429, json={"error": "later"}, headers={"retry-after": str(w)})
            for w in waits
        ),
        httpx.Response(200, json={"clients": []}),
    ]
    monkeypatch.setattr(httpx.Client, "request", lambda *given: replies.pop(0))
    monkeypatch.setattr("time.sleep", (sleeps := []).append)
    try:
        assert (coinfer.connect().clients(), replies) == ([], [])
    except Overloaded as error:
        assert error.retry_after == waits[-1]  # noqa: PT017
    assert sleeps == slept


def test_the_callers_picture_is_left_as_it_was(connection):
    picture = Image.new("RGB", (4, 2), "red")
    picture.getexif()[274] = 6
    assert connection.predict(picture).label == "red"
    assert (picture.size, picture.getexif()[274]) == ((4, 2), 6)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 32, 32), np.uint8), "channels last"),
        (np.full((8, 8, 3), 200.0), "floats from 0 to 1"),
        (np.full((8, 8), np.nan), "floats from 0 to 1"),
        (np.zeros((0, 8, 3), np.uint8), "not an image"),
        ("no such file.png", "'no such file.png': cannot be read"),
        (io.StringIO("text"), '"rb"'),
        (None, "NoneType is not an image"),
        (b"", "image 0: "),
    ],
)
def test_what_is_no_image_is_refused_with_its_cause(connection, image, cause):
    with pytest.raises(BadImage, match=cause):
        connection.predict(image)


def test_options_and_votes(connection):
    prediction = connection.predict(png("blue"), rule="average", top_k=2, explain=True)
    assert (prediction.rule, len(prediction.probabilities)) == ("average", 2)
    assert {vote.name: vote.label for vote in prediction.votes}["west"] == "blue"
    with pytest.raises(InvalidInput, match="unknown rule"):
        connection.predict(png("blue"), rule="guess")


def test_clients_and_rules(connection):
    assert {c.name: c.input_size for c in connection.clients()} == {
        "north": 32,
        "south": 16,
        "west": 48,
    }
    rules = {rule.name: rule for rule in connection.rules()}
    assert [name for name, rule in rules.items() if rule.default] == ["auto"]
    assert not rules["learned"].available


def test_a_long_list_keeps_its_order_within_limits_that_the_operator_lowered(
    colours, tmp_path, monkeypatch
):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    names = ["red", "blue", "yellow"] * 100
    images = [png(name) for name in names]
    images[7], images[150], images[151] = b"text", noise, png("red", 400)
    with Network(tmp_path) as small:
        small.address = colours.address
        limits = "--max-images", 50, "--max-megabytes", 0.1, "--max-megapixels", 0.1
        small.gateway(*limits, "--api-key", "a-long-enough-secret")
        small.http.headers["authorization"] = "Bearer a-long-enough-secret"
        wait_for(small.ready)
        with pytest.raises(Unauthorized):
            coinfer.connect(small.url).clients()
        monkeypatch.setenv("COINFER_URL", small.url)
        monkeypatch.setenv("COINFER_API_KEY", "a-long-enough-secret")
        results = list(coinfer.connect().predict_each(images))
    names[7], names[150], names[151] = BadImage, TooLarge, TooLarge
    assert [getattr(result, "label", type(result)) for result in results] == names
    assert str(results[7]).startswith("image 7: not an image")


def test_a_missing_gateway_is_named():
    with pytest.raises(Unavailable, match="no gateway answers"):
        coinfer.connect(f"127.0.0.1:{free_port()}").predict(png("red"))


def test_loopback_is_reached_without_the_environments_proxy(colours, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    assert len(coinfer.connect(colours.url, "a-pasted-key\n").clients()) == 3


def test_a_key_that_cannot_be_sent_is_refused_and_not_shown():
    with pytest.raises(InvalidInput, match=r"^the API key must be printable ASCII with no spaces$"):
        coinfer.connect("127.0.0.1:1", "sésame")


def test_an_uncompressed_scan_past_the_request_limit_is_answered(connection):
    file = io.BytesIO()
    Image.new("RGB", (5000, 3500), COLOURS["blue"]).save(file, "TIFF")
    assert file.tell() > 50e6
    assert connection.predict(file.getvalue()).label == "blue"
