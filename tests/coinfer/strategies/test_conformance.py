"""What every strategy must do, tried on its own heads through a task on virtual time."""

import asyncio
import gc
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinfer.core.answers import fault
from coinfer.core.class_list import ClassList
from coinfer.errors import InvalidInput, Unavailable
from coinfer.strategies import AUTO, STRATEGIES
from tests.cohorts import weights
from tests.coinfer.federation.fakes import FakeLink, images
from tests.coinfer.strategies.sites import ENCODER, LABELS, QUERIES, Site, Sites, drawn


@pytest.fixture(params=[name for name in STRATEGIES if name != "patches"], scope="module")
def strategy(request):
    """Each that fits on labelled features."""
    return STRATEGIES[request.param]


def labels_of(result):
    return "".join(result.labels[column] for column in result.probabilities.argmax(1))


def test_sites_with_some_classes_each_know_all_together(strategy):
    votes = Sites(strategy, "ab" * 20, "bc" * 20, "ca" * 20).votes()
    if one_class := strategy.kind == "single-label":
        assert [fault(answer, len(QUERIES), 2) for answer in votes.answers] == [None] * 3
    assert AUTO.choose(votes.cohort) in strategy.rules
    for rule in strategy.rules:
        if not rule.why_unusable(votes.cohort):
            result = rule(votes, explain=True)
            assert np.allclose(result.probabilities.sum(1), 1, atol=1e-4) == one_class
            np.testing.assert_allclose(weights(result).sum(0), 1, atol=1e-4)
    assert labels_of(AUTO(votes)) == LABELS * 2


@settings(max_examples=10)
@given(st.lists(st.text(LABELS, min_size=1, max_size=9), min_size=2, max_size=4))
def test_a_site_that_has_left_has_no_part_in_the_answer(strategy, holdings):
    network = Sites(strategy, *holdings)
    network.result()
    network.membership.remove(network.clients[-1], "it left")
    expected = Sites(strategy, *holdings[:-1]).result()
    np.testing.assert_allclose(network.result().probabilities, expected.probabilities, atol=1e-5)


def test_an_images_answer_depends_on_no_other_image(strategy):
    network = Sites(strategy, "ab" * 9, "bc" * 9)
    alone = [network.result(features=query[None]).probabilities[0] for query in QUERIES]
    np.testing.assert_allclose(alone, network.result().probabilities, atol=1e-4)


def test_a_contribution_has_its_stated_size_and_is_gone_with_its_site(strategy):
    network = Sites(strategy, "ab" * 9, "bc" * 9)
    network.result()
    leaver = network.clients.pop()
    assert len(leaver.link.head.contribution) == strategy.contribution_bytes(leaver.link.model)
    kept = weakref.ref(leaver.contribution or leaver)
    gc.disable()
    try:
        network.membership.remove(leaver, "it left")
        del leaver
        assert kept() is None
    finally:
        gc.enable()


def test_a_model_is_heard_only_with_its_contribution_and_the_encoder_that_it_needs(strategy):
    mistakes = [{"gives": False}] * bool(Site(strategy, "ab").model.contribution)
    mistakes += [{"encoder": "b" * 64}, {"width": 9}] * strategy.needs_encoder
    for mistake in [{"strategy": "unheard of"}, *mistakes]:
        with pytest.raises((InvalidInput, ValueError)):
            Sites(strategy).add("ab", 0, **mistake)


def test_a_head_is_the_same_after_it_is_stored(strategy, tmp_path):
    head = Site(strategy, "abc" * 9).head
    head.save(tmp_path)
    loaded = strategy.head.from_bytes((tmp_path / "head.safetensors").read_bytes())
    assert loaded.contribution == head.contribution
    answers = [each.answer(QUERIES).probabilities for each in (loaded, head)]
    np.testing.assert_allclose(*answers, atol=1e-4)


def test_the_blank_query_gets_a_valid_reply(strategy):
    site = Site(strategy, "ab" * 9)
    blank = strategy.blank(site.model, ENCODER)
    assert strategy.fault(site.reply(blank), blank, site.model) is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda reply: {name: array * np.nan for name, array in reply.items()},
        lambda reply: {name: array[1:] for name, array in reply.items()},
        lambda reply: {name: array[..., None] for name, array in reply.items()},
        lambda reply: reply | {"more": QUERIES},
        lambda reply: {},
    ],
)
def test_a_bad_reply_is_left_out(strategy, spoil):
    network = Sites(strategy, "abc" * 20, "abc" * 20)
    network.clients[0].link.spoil = spoil
    result = network.result()
    assert ([vote.client.name for vote in result.votes], labels_of(result)) == (["1"], LABELS * 2)


def test_a_class_list_merges_aliases(strategy):
    network = Sites(strategy, "abc" * 20, "ab" * 20)
    network.membership.fix_classes(ClassList([["a", "b"], ["c"]]))
    assert labels_of(network.result()) == "aac" * 2


def test_a_head_is_sent_no_pixels_and_shares_a_task_with_any_model_of_its_kind(strategy):
    network, other = Sites(strategy, "abc" * 20), FakeLink(0)
    with pytest.raises(Unavailable, match="0 ready clients take pixels"):
        network.votes(pixels=images())
    if strategy.kind != "single-label":
        with pytest.raises(InvalidInput, match="only --recipe ridge"):
            network.join("other", other)
        return
    network.join("other", other)
    pixels = images(len(QUERIES))
    queries = [{"pixels": pixels, "features": QUERIES}, {"pixels": pixels}, {"features": QUERIES}]
    assert [len(network.result(**query).votes) for query in queries] == [2, 1, 1]
    assert "pixels" not in network.clients[0].link.sent
    assert other.shapes == [pixels.shape] * 2


@pytest.mark.parametrize(
    "folder",
    ["coinfer/federation", "coinfer/transport", "services/aggregator", "gateway", "protos"],
)
def test_what_carries_a_query_does_not_name_ridge(folder):
    files = (Path(__file__).parents[3] / folder).rglob("*")
    texts = {file: file.read_text() for file in files if file.suffix in (".py", ".proto", ".js")}
    words = re.compile(r"\b(ridge|gram|summand|whiten)", re.IGNORECASE)
    assert texts
    assert [file.name for file, text in texts.items() if words.search(text)] == []


@pytest.mark.parametrize("images", [3, 40])
def test_a_blinded_query_gives_the_same_replies_and_shows_no_whitening(strategy, images):
    network = Sites(strategy, "ab" * 20, "bc" * 20)
    plan, site = asyncio.run(network.membership.ready().plan()), network.clients[0].link
    query = plan.transform({"features": drawn(("abc" * 20)[:images])})
    sent, restore = plan.blinded(query, [0])[0]
    for name, expected in site.reply(plan.inputs(query)[0]).items():
        np.testing.assert_allclose(restore(site.reply(sent))[name], expected, atol=1e-4)
    if site.model.contribution:
        (vectors,) = (each.reshape(len(each), -1) for each in sent.values())
        np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-5)
