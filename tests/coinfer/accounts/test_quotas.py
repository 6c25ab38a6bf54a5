import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.accounts.quotas import Quotas
from coinfer.accounts.users import User
from coinfer.errors import Overloaded, TooLarge, Unavailable

ANN = User("ann", quota=10)


def spend(quotas, images, user=ANN):
    with quotas.spend(user, images):
        pass


@given(st.lists(st.tuples(st.floats(0, 2000), st.integers(1, 10)), max_size=30))
def test_no_hour_holds_more_than_the_quota_and_retry_after_is_exact(requests):
    now, granted = 0.0, []
    quotas = Quotas(lambda: now)
    for pause, images in requests:
        now += pause
        try:
            spend(quotas, images)
        except Overloaded as refusal:
            now += refusal.retry_after - 1.001
            with pytest.raises(Overloaded):
                spend(quotas, images)
            now += 1.002
            spend(quotas, images)
        granted.append((now, images))
        assert sum(n for time, n in granted if time > now - 3599) <= ANN.quota


def test_a_failure_costs_nothing_and_a_hang_up_does():
    quotas = Quotas()
    cancelled = asyncio.CancelledError
    for error, hung_up, left in [
        (Unavailable, False, 10),
        (cancelled, False, 10),
        (cancelled, True, 6),
    ]:
        with pytest.raises(error), quotas.spend(ANN, 4, hung_up.__bool__):
            raise error
        assert quotas.left(ANN) == left
    assert quotas.left(User("bob", quota=10)) == 10
    assert quotas.left(User("ann", quota=3)) == 0


def test_a_request_that_can_never_fit_is_not_told_to_wait():
    with pytest.raises(TooLarge, match="send fewer"):
        spend(Quotas(), 11)
