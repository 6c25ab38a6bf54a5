from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from coinfer.errors import BadFormat
from coinfer.privacy.ledger import BudgetSpent, Ledger


def test_spends_add_up_across_restarts_until_the_budget_stops_them(tmp_path):
    def spend():
        return Ledger(tmp_path / "site.json", budget=0.3).spend(0.1, 1e-5, "image", "a-model")

    assert [spend().spent for _ in range(3)] == [0.1, 0.2, 0.3]
    with pytest.raises(BudgetSpent, match=r"--epsilon-budget 0\.3.*records 0\.3 spent"):
        spend()
    assert len(Ledger(tmp_path / "site.json").spends()) == 3


@pytest.mark.parametrize("epsilon", [1 / 3, 2 / 3])
def test_an_epsilon_of_many_digits_fits_an_equal_budget_and_is_not_understated(tmp_path, epsilon):
    assert (
        Ledger(tmp_path / "site.json", epsilon).spend(epsilon, 1e-5, "image", "a").spent >= epsilon
    )


def test_fits_at_the_same_moment_lose_no_spend_and_pass_no_budget(tmp_path):
    ledger = Ledger(tmp_path / "site.json", budget=10)

    def spend(number):
        with suppress(BudgetSpent):
            return ledger.spend(1, 1e-5, "image", str(number)).spent

    with ThreadPoolExecutor(8) as pool:
        assert sorted(filter(None, pool.map(spend, range(16)))) == list(range(1, 11))
    assert len(ledger.spends()) == 10


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b'{"format_version": 1}', "damaged"),
        (b'{"format_version": 1, "spends": [{"epsilon": -4}]}', "damaged"),
        (b'{"format_version": 99}', "upgrade coinfer"),
    ],
)
def test_a_ledger_that_cannot_be_read_is_never_taken_as_empty(tmp_path, content, cause):
    (path := tmp_path / "site.json").write_bytes(content)
    with pytest.raises(BadFormat, match=cause):
        Ledger(path).spend(1, 1e-5, "image", "a-model")
    assert path.read_bytes() == content
