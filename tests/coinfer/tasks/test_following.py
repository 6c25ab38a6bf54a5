"""A calibration that follows the members, and their screening, under every strategy."""

import asyncio
import shutil
from dataclasses import replace

import numpy as np
import pytest

from coinfer.core.class_list import ClassList
from coinfer.core.decisions import SURE
from coinfer.decisions.calibration import Aims, Calibrations, LabelledImages
from coinfer.decisions.calibration_set import CalibrationSet, model_key
from coinfer.decisions.conformal import calibrate
from coinfer.decisions.observations import Observations
from coinfer.errors import Overloaded
from coinfer.strategies import AUTO, STRATEGIES
from coinfer.tasks import recorder
from coinfer.tasks.rule_store import RuleStore
from tests.coinfer.strategies.sites import ENCODER, Site, Sites, drawn

TRUTHS, ASKED = "abcd" * 40, "abcde" * 100
HOLDINGS = "ab" * 40, "bc" * 40, "ca" * 40, "da" * 40


class Followed(Sites):
    """Its clock stands still, except while it settles."""

    def __init__(self, strategy, state, keep=True):
        self.now = 0
        super().__init__(strategy, *HOLDINGS, store=RuleStore(state), clock=lambda: self.now)
        features, groups = drawn(TRUTHS, 7), np.arange(len(TRUTHS))
        votes = self.votes(features=features)
        fit = calibrate(Observations(votes.cohort, AUTO(votes), TRUTHS, groups), Aims(error=0.05))
        inputs = {"features": features} if keep else {}
        part = CalibrationSet.of(votes.cohort, votes.answers, inputs, ENCODER.digest)
        receipts = [bytes(row).hex() for row in self.task.recorder.hold(part)]
        labelled = LabelledImages(receipts=receipts, truths=[*TRUTHS], groups=groups.tolist())
        calibration = fit.calibration.model_copy(update={"labelled": labelled})
        self.task.rules.install_calibration(Calibrations("auto", (calibration,)).to_bytes())
        self.settle()

    def settle(self, seconds=3):
        async def steps():
            for _ in range(4):
                self.now += seconds / 4
                self.task.status()
                for step in self.task.steps:
                    await step()

        asyncio.run(steps())
        return self.task.status().rule("auto").calibration

    def sure(self, late=()):
        """The share of each class's images that is `sure`."""
        votes = self.votes(features=drawn(ASKED, 8))
        answers = [None if row in late else answer for row, answer in enumerate(votes.answers)]
        result = self.task.combiner.combine("auto", votes.cohort, answers)
        return dict(zip("abcde", (result.decisions == SURE).reshape(-1, 5).mean(0), strict=True))

    @property
    def images_asked(self):
        return sum(client.link.images for client in self.clients)


@pytest.fixture(params=["voting", "ridge"])
def network(request, tmp_path):
    return Followed(STRATEGIES[request.param], tmp_path)


def test_after_a_leave_nothing_is_sure_until_it_is_fitted_again(network):
    assert min(network.sure()[label] for label in "abcd") > 0.6
    network.membership.remove(network.clients[3], "it left")
    assert not any(network.sure().values())
    assert network.settle().state == "current"
    sure = network.sure()
    assert (sure["d"] <= 0.05, min(sure[label] for label in "abc") > 0.5) == (True, True)
    assert network.task.status().missing.classes == ("d",)


def test_a_late_client_has_nobody_asked(network):
    assert not any(network.sure(late=[3]).values())
    before = network.images_asked
    network.settle()
    assert network.images_asked == before
    sure = network.sure(late=[3])
    assert (sure["d"] <= 0.05, sure["b"] > 0.5) == (True, True)


def test_without_inputs_only_stored_answers_are_followed(tmp_path):
    for name in ("voting", "ridge"):
        network = Followed(STRATEGIES[name], tmp_path / name, keep=False)
        network.membership.remove(network.clients[1], "it left")
        assert network.settle().state == ("stale" if name == "ridge" else "current")
        assert network.add("bc" * 40, 9).status.state == "ready"
        assert "--keep" in network.settle().reason


def test_a_newcomer_is_heard_once_screened_and_its_new_class_is_never_sure(network):
    newcomer = network.add("eb" * 40, 9)
    assert (newcomer.status.state, network.sure()["a"] > 0.5) == ("screening", True)
    status = network.settle()
    assert (newcomer.status.state, status.state, [*status.never_sure]) == (
        "ready",
        "current",
        ["e"],
    )
    assert network.result(features=drawn("e")).label_names() == ["e"]
    assert network.sure()["e"] == 0


def test_swapped_labels_are_held_back_and_named_until_the_operator_admits_them(network):
    site = network.add("ab" * 400, 9, truly="ba" * 400)
    assert network.settle().state == "current"
    assert (site.status.state, site.status.reason.count("'a'"), "'b'" in site.status.reason) == (
        "suspended",
        1,
        True,
    )
    network.task.rules.admit("9", model_key(site.status))
    network.settle()
    assert site.status.state == "ready"
    network.declare(site, Site(network.strategy, "ab" * 400, 9, "ba" * 400), model_id="next")
    network.settle()
    assert site.status.state == "suspended"


def test_a_site_that_takes_a_known_class_for_a_new_one_is_held_back(network):
    site = network.add("ef" * 4000, 9, truly="bc" * 4000)
    network.settle()
    assert "for its own 'e', 'f'" in site.status.reason


def test_the_earlier_model_answers_while_a_new_one_is_screened(network):
    site = network.clients[3]
    network.declare(site, site.link, model_id="next")
    assert (site.status.model.model_id, network.sure()["d"] > 0.5) == ("3", True)
    assert (network.settle().state, site.status.model.model_id) == ("current", "next")


def test_a_flapping_site_costs_the_others_bounded_work(network):
    def flap(times, changing):
        before = network.images_asked
        for number in range(times):
            site = network.add("ab" * 40, 9, model_id=str(number * changing))
            network.settle(0.1)
            network.membership.remove(site, "it left")
            network.settle(0.1)
        return (network.images_asked - before) / ENCODER.width / len(HOLDINGS)

    assert flap(10, changing=False) <= 1
    assert flap(30, changing=True) <= 5
    assert network.settle().state == "current"


def test_a_query_cap_holds_a_newcomer_back_and_nobody_else_is_asked(network):
    before, site = network.images_asked, network.add("ab" * 40, 9)
    site.link.error = Overloaded("capped")
    assert (network.settle().state, network.images_asked) == ("current", before)
    assert (site.status.state, "query cap" in site.status.reason) == ("suspended", True)
    assert site.link.images <= len(TRUTHS)
    site.link.error = None
    network.settle(60)
    assert site.status.state == "ready"


def test_the_inputs_outlast_a_restart_and_go_with_their_calibration(network, tmp_path):
    (file,) = tmp_path.rglob("set.safetensors")
    assert (file.stat().st_mode & 0o77, list(RuleStore(tmp_path).kept("auto").values())) == (
        0,
        ["answers features"],
    )
    network.task.rules.remove_calibration("auto")
    assert not file.parent.exists()
    assert network.add("ab" * 400, 9, truly="ba" * 400).status.state == "ready"


def test_nothing_is_cleared_that_may_be_of_a_class_whose_holder_is_away(network):
    network.task.redefine(replace(network.task.definition, normal="a"))
    network.membership.remove(network.clients[3], "it left")
    network.settle()
    votes = network.votes(features=drawn(ASKED, 8))
    flagged = np.reshape(
        network.task.combiner.combine("auto", votes.cohort, votes.answers).flagged(), (-1, 5)
    )
    assert (flagged[:, 3].mean() >= 0.95, flagged[:, 0].mean() < 0.5) == (True, True)


@pytest.mark.parametrize("changes", [{}, {"model_id": "retrained"}])
@pytest.mark.parametrize(("stay", "sites"), [(0, 1), (1, 1), (0, 2)])
def test_a_site_that_passed_while_holders_were_away_is_screened_again(
    network, stay, sites, changes
):
    for client in network.clients[: len(HOLDINGS) - stay]:
        network.membership.remove(client, "it left")
    own = "a" * 40
    joined = [
        network.add("ef" * 4000 + own, 9, truly="bc" * 4000 + own, name=n) for n in "xy"[:sites]
    ]
    network.settle()
    assert {site.status.state for site in joined} == {"ready"}
    for seed, held in enumerate(HOLDINGS[: len(HOLDINGS) - stay]):
        network.add(held, seed, **changes)
    for _ in range(5):
        network.settle()
    assert {site.status.state for site in joined} == {"suspended"}
    assert len(network.membership.ready().clients) == len(HOLDINGS)


def test_sites_that_wait_starve_no_newcomer(network):
    for seed in range(10, 22):
        network.add("ab" * 40, seed).link.error = Overloaded("capped")
    for _ in range(4):
        network.settle()
    newcomer = network.add("ab" * 40, 9)
    network.settle()
    assert newcomer.status.state == "ready"


def test_a_site_does_not_pass_because_the_others_cannot_be_asked(tmp_path):
    network = Followed(STRATEGIES["ridge"], tmp_path)
    for client in network.clients:
        client.link.error = Overloaded("capped")
    site = network.add("ef" * 4000, 9, truly="bc" * 4000)
    network.settle()
    assert "compared with '0', and its query cap" in site.status.reason


def test_a_capped_sole_holder_is_named_and_costs_a_newcomer_nothing(tmp_path):
    network = Followed(STRATEGIES["ridge"], tmp_path)
    network.clients[3].link.error = Overloaded("capped")
    site = network.add("ab" * 40, 9)
    for _ in range(10):
        network.settle(20)
    assert "compared with '3', and its query cap" in site.status.reason
    assert site.link.images <= 2 * len(TRUTHS)
    network.clients[3].link.error = None
    network.settle(700)
    assert site.status.state == "ready"


def restarted(network, state):
    """With the same folder, and no member."""
    again = object.__new__(Followed)
    again.now = 0
    Sites.__init__(again, network.strategy, store=RuleStore(state), clock=lambda: again.now)
    return again


def test_verdicts_outlast_a_restart_with_none_of_the_calibrations_models_left(network, tmp_path):
    for client in network.clients:
        network.declare(client, client.link, model_id="next")
        network.settle()
    bad = {"held": "ef" * 4000 + "a" * 40, "seed": 9, "truly": "bc" * 4000 + "a" * 40}
    network.add(**bad, name="known")
    network.settle()
    again = restarted(network, tmp_path)
    known, new = again.add(**bad, name="known"), again.add(**bad, name="new")
    again.settle()
    assert (known.status.state, new.status.state) == ("suspended", "ready")
    honest = [again.add(held, seed, model_id="next") for seed, held in enumerate(HOLDINGS)]
    assert {site.status.state for site in honest} == {"ready"}
    again.settle()
    assert new.status.state == "suspended"


def test_a_replica_takes_over_the_verdicts_of_another(tmp_path):
    one = Followed(STRATEGIES["ridge"], tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "other")
    other = restarted(one, tmp_path / "other")
    sites = [each.add("ef" * 4000 + "a", 9, truly="bc" * 4000 + "a") for each in (other, one)]
    for each in (other, one):
        each.settle()
    assert [site.status.state for site in sites] == ["ready", "suspended"]
    file = one.task.rules.file("verdicts", "screening")
    assert other.task.rules.copy(file.installed.artifact, file.path.read_bytes())
    other.settle()
    assert sites[0].status.reason == sites[1].status.reason


def test_a_new_class_list_is_followed_and_may_release_a_site(network):
    site = network.add("ef" * 4000, 9, truly="bc" * 4000)
    network.settle()
    names = [["A1", "a"], ["B1", "b", "e"], ["C1", "c", "f"], ["D1", "d"]]
    network.task.redefine(replace(network.task.definition, classes=ClassList(names)))
    assert (network.settle().state, site.status.state) == ("current", "ready")


def test_two_sites_swap_at_once_and_the_bad_one_spoils_nothing(network):
    good, bad = network.clients[:2]
    network.result()
    network.declare(good, good.link, model_id="next")
    network.declare(bad, Site(network.strategy, "dbc" * 400, 7, "dcb" * 400))
    assert [model.model_id for model in network.membership.ready().models] == list("0123")
    assert [
        client.declared.model.model_id for client in network.membership.ready().clients
    ] == list("0123")


def test_a_fit_that_was_crowded_out_is_wanted_again(network):
    network.membership.remove(network.clients[3], "it left")
    network.task.status()
    (refits,) = network.task.rules.refits.values()
    refits._wanted.clear()
    assert network.settle().state == "current"


def test_a_set_outlasts_a_damaged_calibration_and_goes_when_that_is_removed(network, tmp_path):
    (tmp_path / "rules/auto/calibration.json").write_text("{")
    store = RuleStore(tmp_path)
    assert list(tmp_path.rglob("set.safetensors"))
    store.remove_calibration("auto")
    assert not list(tmp_path.rglob("set.safetensors"))


def test_unclaimed_images_make_room_for_newer_ones(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_BYTES", 250)
    held, part = (
        recorder.Recorder(),
        CalibrationSet(frozenset(), "", {"pixels": np.zeros((1, 100), "u1")}),
    )
    receipts = [[bytes(held.hold(part)[0]).hex()] for _ in range(3)]
    assert [bool(held.claim(each)) for each in receipts] == [False, True, True]


def test_sites_that_have_all_retrained_are_still_a_comparison(network):
    network.membership.remove(network.clients[3], "it left")
    for client in network.clients[:3]:
        network.declare(client, client.link, model_id="next")
        network.settle()
    site = network.add("ef" * 4000, 9, truly="bc" * 4000)
    network.settle()
    assert [client.status.state for client in [*network.clients[:3], site]] == [
        *["ready"] * 3,
        "suspended",
    ]


def without_holders(network):
    for client in network.clients:
        network.membership.remove(client, "it left")


def with_holders_back(network, seeds=range(4), **changed):
    for seed in seeds:
        network.add(HOLDINGS[seed], seed, **changed)
    for _ in range(4):
        network.settle()


@pytest.mark.parametrize("changed", [{}, {"model_id": "retrained"}])
def test_a_later_site_with_the_same_fault_does_not_stand_in_for_the_holders(network, changed):
    without_holders(network)
    sites = []
    for name, own in ("x", "a" * 40), ("y", "abcd" * 12):
        sites.append(network.add("ef" * 4000 + own, 9, truly="bc" * 4000 + own, name=name))
        network.settle()
        network.settle()
    with_holders_back(network, **changed)
    assert sites[0].status.state == "suspended"
    assert {network.membership[name].status.state for name in "0123"} == {"ready"}


def test_an_objection_stands_while_the_classes_that_showed_it_are_away(network):
    network.membership.remove(network.membership["3"], "it left")
    site = network.add("ef" * 4000 + "a" * 40, 9, truly="bc" * 4000 + "a" * 40)
    network.settle()
    for name in "012":
        network.membership.remove(network.membership[name], "it left")
    with_holders_back(network, [3])
    with_holders_back(network, [0, 1, 2])
    assert site.status.state == "suspended"


def test_a_site_that_guesses_is_held_back_although_it_joins_as_another_leaves(tmp_path):
    network = Followed(STRATEGIES["ridge"], tmp_path)
    network.membership.remove(network.membership["3"], "it left")
    site = network.add("ab" * 60, 30, truly="aabb" * 30)
    network.settle()
    assert "hardly better than by chance" in site.status.reason


def test_an_objection_is_looked_at_again_when_the_holders_are_back(network):
    without_holders(network)
    honest = network.add("abe" * 400, 9, name="honest")
    network.settle()
    network.add("c" * 5, 10, truly="b" * 5)
    network.settle()
    with_holders_back(network)
    assert honest.status.state == "ready"


def test_an_earlier_model_that_fails_its_second_screening_stops_answering(network):
    without_holders(network)
    site = network.add("ef" * 4000 + "a" * 40, 9, truly="bc" * 4000 + "a" * 40)
    network.settle()
    network.declare(site, site.link, model_id="next")
    with_holders_back(network)
    assert (site.status.state, site.status.model.model_id) == ("suspended", "next")
