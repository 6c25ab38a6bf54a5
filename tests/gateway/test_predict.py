import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.colours import png
from tests.network import series
from tests.scans import dicom, stack

NAMES = ["red", "green", "blue", "yellow"]
JSON = {"content-type": "application/json"}


def labels(response):
    assert response.status_code == 200, response.text
    return [prediction["label"] for prediction in response.json()["predictions"]]


def test_the_network_knows_the_union_of_its_clients_classes(colours):
    response = colours.predict(*map(png, NAMES))
    assert labels(response) == NAMES
    reply = response.json()
    assert (reply["asked"], reply["answered"]) == (3, 3)
    first = reply["predictions"][0]
    assert sorted(first["probabilities"]) == sorted(NAMES)
    assert sum(first["probabilities"].values()) == pytest.approx(1)
    assert first["probability"] == first["probabilities"]["red"]


def test_the_three_body_forms_give_the_same_reply(colours):
    image = png("blue")
    expected = colours.predict(image).json()
    form = {"content-type": "application/x-www-form-urlencoded"}
    text = base64.b64encode(image).decode()
    for options in [
        {"files": {"any name": ("x.txt", image)}},
        {"content": image},
        {"content": image, "headers": form},
        {"content": image, "headers": JSON},
        {"json": {"images": [text]}},
        {"json": {"images": ["data:image/png;base64," + text]}},
        {"json": {"images": [base64.encodebytes(image).decode()]}},
        {"json": {"images": [base64.urlsafe_b64encode(image).decode().rstrip("=")]}},
        {"content": f'\ufeff\r\n {{"images": ["{text}"]}}'.encode(), "headers": form},
    ]:
        assert colours.http.post("/v1/predict", **options).json() == expected


def test_a_form_that_is_cut_short_is_refused_rather_than_answered_in_part(colours):
    part = b'--e\r\ncontent-disposition: form-data; name="a"; filename="b"\r\n\r\n%b\r\n'
    body = part % png("red") + part % png("blue")
    headers = {"content-type": 'multipart/form-data; boundary="e"'}
    whole = colours.http.post("/v1/predict", content=body + b"--e--", headers=headers)
    assert labels(whole) == ["red", "blue"]
    cut = colours.http.post("/v1/predict", content=body, headers=headers)
    assert (cut.status_code, "cut short" in cut.json()["error"]) == (400, True)


@pytest.mark.parametrize("rule", ["average", "confidence", "softmax", "entropy", "evidence"])
def test_a_query_chooses_its_rule(colours, rule):
    response = colours.predict(png("red"), rule=rule)
    assert (labels(response), response.json()["rule"]) == (["red"], rule)


def test_top_k_keeps_the_likeliest_classes(colours):
    (prediction,) = colours.predict(png("red"), top_k=2).json()["predictions"]
    assert list(prediction["probabilities"]) == ["red", "yellow"]


def test_options_in_the_body_are_obeyed(colours):
    images = {"images": [base64.b64encode(png("red")).decode()]}
    options = {"rule": "entropy", "top_k": 2, "explain": True}
    expected = colours.predict(png("red"), **options).json()
    for request in [
        {"json": images | options},
        {"json": images | options | {"top_k": None}, "params": {"top_k": 2, "rule": "entropy"}},
        {"files": {"image": png("red")}, "data": options},
    ]:
        assert colours.http.post("/v1/predict", **request).json() == expected
    compared = colours.http.post("/v1/compare", json=images | {"rule": "entropy"}).json()
    assert list(compared["rules"]) == ["entropy"]


def test_explain_gives_each_clients_vote(colours):
    (prediction,) = colours.predict(png("blue"), explain=True, rule="confidence").json()[
        "predictions"
    ]
    votes = {vote["name"]: vote for vote in prediction["votes"]}
    assert (votes["south"]["label"], votes["south"]["confidence"]) == ("blue", 1)
    assert votes["north"]["weight"] < 0.01
    assert sum(vote["weight"] for vote in votes.values()) == pytest.approx(1)


def test_an_image_that_nobody_knows_is_less_familiar(colours):
    known, strange = colours.predict(png("red"), png("white")).json()["predictions"]
    assert strange["familiarity"] < known["familiarity"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"files": {"image": ("notes.txt", b"hello")}}, 415, "'notes.txt': not an image"),
        ({"content": png("red")[:60]}, 415, "damaged"),
        ({"content": b""}, 400, "no image"),
        ({"files": {"image": (None, "cat.png")}}, 400, "image=@cat.png"),
        ({"json": {"image": "x"}}, 400, '"images"'),
        ({"json": {"images": ["?"]}}, 400, "images[0] is not base64"),
        ({"content": b"images: [x]", "headers": JSON}, 400, "not valid JSON"),
        ({"content": '{"images": []}'.encode("utf-16"), "headers": JSON}, 400, "not valid JSON"),
        ({"content": b"'{images:[x]}'"}, 400, "not valid JSON"),
        ({"json": {"images": [""], "top_k": 0}}, 400, "top_k"),
        ({"json": {"images": [""], "rule": "a"}, "params": {"rule": "b"}}, 400, "give it once"),
        ({"content": b"{"}, 400, "not valid JSON"),
        ({"json": {"images": [""] * 257}}, 413, "256 images"),
        ({"files": [("f", ("f", b"x"))] * 257}, 413, "256 images"),
        ({"content": png("red"), "params": {"rule": "best"}}, 400, "choose one of: auto, average"),
        ({"content": png("red"), "params": {"top_k": 0}}, 422, "top_k"),
        ({"content": png("red"), "params": {"rule": "learned"}}, 503, "coinfer fit"),
    ],
)
def test_bad_input_gets_its_cause(colours, options, status, words):
    response = colours.http.post("/v1/predict", **options)
    assert response.status_code == status
    assert words in response.json()["error"]


def test_concurrent_requests_share_fan_outs_and_each_gets_its_own_result(colours):
    def ask(number):
        if number % 7 == 0:
            return colours.predict(b"no image").status_code == 415
        if number % 11 == 0:
            return colours.predict(png("red"), rule="learned").status_code == 503
        names = [NAMES[(number + offset) % 4] for offset in range(1 + number % 3)]
        rule = ["evidence", "confidence"][number % 2]
        response = colours.predict(*map(png, names), rule=rule, explain=number % 5 == 0)
        explained = "votes" in response.json()["predictions"][0]
        return (labels(response), response.json()["rule"], explained) == (
            names,
            rule,
            number % 5 == 0,
        )

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(ask, range(150)))


def test_compare_gives_every_rule_from_one_fan_out(colours):
    def fan_outs():
        return series(f"{colours.url}/metrics")[("coinfer_gateway_batch_images_count",)]

    before = fan_outs()
    reply = colours.http.post("/v1/compare?answers=true", content=png("green")).json()
    assert fan_outs() == before + 1
    assert reply["rules"]["entropy"] == {"rule": "entropy", "labels": ["green"]}
    assert "not fitted" in reply["rules"]["learned"]["error"]
    assert [answer["name"] for answer in reply["answers"]] == ["north", "south", "west"]


def test_the_gateway_describes_the_network_and_itself(colours):
    assert colours.clients()["west"]["labels"] == ["blue", "yellow", "red"]
    rules = {
        rule["name"]: rule["available"] for rule in colours.http.get("/v1/rules").json()["rules"]
    }
    assert rules["evidence"]
    assert not rules["learned"]
    for path in ["/healthz", "/readyz", "/docs"]:
        assert colours.http.get(path).status_code == 200
    assert "/v1/predict" in colours.http.get("/openapi.json").json()["paths"]
    assert "error" in colours.http.get("/v1/nothing").json()
    assert series(f"{colours.url}/metrics")["coinfer_gateway_requests_total", "/v1/rules"] >= 1


def test_an_image_in_a_part_with_no_file_name_is_not_dropped_in_silence(colours):
    files = [("a", ("a.png", png("red"))), ("b", (None, png("blue")))]
    assert "no file name" in colours.http.post("/v1/predict", files=files).json()["error"]


def test_every_page_of_a_tiff_stack_counts(colours):
    pages = np.full((10, 8, 8, 3), (140, 140, 90), np.uint8)
    pages[9] = 0, 0, 255
    predictions = colours.predict(stack(pages[9:]), stack(pages)).json()["predictions"]
    assert [(p["label"], p.get("frame")) for p in predictions] == [("blue", None), ("blue", 9)]


def test_dicom_is_answered_by_its_surest_frame_and_its_tags_go_nowhere(colours):
    frames = np.full((2, 8, 8, 3), [[[(140, 140, 90)]], [[(0, 0, 255)]]], np.uint8)
    reply = colours.predict(dicom(frames[1], "RGB"), dicom(frames, "RGB")).json()
    assert [(p["label"], p.get("frame")) for p in reply["predictions"]] == [
        ("blue", None),
        ("blue", 1),
    ]
    too_many = colours.predict(*[dicom(np.zeros((130, 4, 4), np.uint8))] * 2)
    assert (too_many.status_code, "these are 260" in too_many.text) == (413, True)
    damaged = colours.predict(dicom(frames, "RGB")[:-300])
    assert damaged.status_code == 415
    assert "Secret" not in damaged.text + "".join(service.log for service in colours.services)
