import asyncio

import pytest

from coinfer.core.spec import EncoderSpec
from coinfer.datasets.holdout import OwnData
from coinfer.errors import InvalidInput, Unavailable
from coinfer.learning.history import History
from coinfer.learning.settings import Training
from coinfer_client.encoders import EncoderFollower
from coinfer_client.settings import ClientSettings
from tests.coinfer.federation.fakes import on_virtual_time

OLD, NEW = (EncoderSpec(letter * 64, letter, 32, 4) for letter in "ab")


class Site:
    def __init__(self, state, remembers=True, **training):
        self.fetched, self.fitted = [], []
        self.follower = EncoderFollower(
            ClientSettings(state=state),
            Training(recipe="ridge", **training),
            lambda changed: self.fitted.append(changed.encoder[0]),
            History(state, OwnData(), "digits") if remembers else None,
        )

    async def join(self, offered):
        async def fetch(store, digest):
            self.fetched.append(digest[0])

        self.follower.check(offered)
        membership = asyncio.create_task(self.follower.follow(offered, fetch))
        await asyncio.sleep(1)
        return membership


@on_virtual_time
async def test_nothing_is_fitted_until_an_aggregator_offers_an_encoder(tmp_path):
    site = Site(tmp_path)
    waiting = asyncio.create_task(site.follower.settled())
    await asyncio.sleep(600)
    with pytest.raises(InvalidInput, match="offers none"):
        await site.join(None)
    assert not waiting.done()
    await site.join(OLD)
    assert (waiting.done(), site.fitted) == (True, ["a"])


@on_virtual_time
async def test_a_site_runs_a_second_encoder_only_once_it_has_approved_it(tmp_path):
    await (site := Site(tmp_path)).join(OLD)
    with pytest.raises(Unavailable, match=NEW.digest):
        await site.join(NEW)
    with pytest.raises(InvalidInput, match=NEW.digest):
        await Site(tmp_path).join(NEW)
    assert site.fetched == ["a"]
    await (approved := Site(tmp_path, encoder=NEW.digest)).join(NEW)
    assert approved.fitted == ["b"]
    for offered, cause in [(OLD, "keeps to bbbb"), (None, "offers none")]:
        with pytest.raises(Unavailable, match=cause):
            await approved.join(offered)


@on_virtual_time
async def test_a_simulated_client_follows_the_newest_encoder_on_offer(tmp_path):
    site = Site(tmp_path, remembers=False)
    old, new = await site.join(OLD), await site.join(NEW)
    for membership in (new, old):
        membership.cancel()
        await asyncio.sleep(1)
    assert site.fitted == list("aba")
