"""Scoring a task on labelled images that no client trained on."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from coinfer.core.pages import check_page_path
from coinfer.core.storage import write_file
from coinfer.datasets.sides import find_sides
from coinfer.errors import Forbidden, InvalidInput, Unavailable
from coinfer.evaluation.kinds import REPORTERS
from coinfer.evaluation.overlap import calibration_warnings, overlap_warnings
from coinfer.evaluation.report import Report
from coinfer.evaluation.survey import Survey
from coinfer.evaluation.unseen import Seen
from coinfer.sdk.case_surveys import ask_cases, ask_with_maps, whole_cases
from coinfer.sdk.part_surveys import add_threshold_and_masks
from coinfer.sdk.surveys import (
    Progress,
    Surveyor,
    evenly_spread,
    local_encoder,
    one_version,
    open_for,
    own_task,
    ready_cohort,
)
from coinfer.sdk.transport import Transport

log = logging.getLogger(__name__)


def evaluate_task(
    gateway: Transport,
    data: str,
    progress: Progress,
    *,
    cases: bool,
    rules: Sequence[str],
    limit: int | None,
    html: Path | None,
    pictures: bool,
    state: Path,
    local: bool,
) -> Report:
    """With no `rules`, every rule is scored, or for `cases` the default one.

    `html` is a file for the report as a page.
    """
    check_page_path(html)
    if pictures and not html:
        raise InvalidInput("--pictures are for the page; give --html too")
    source, gateway = open_for(gateway, data, state), one_version(gateway)
    reporter, encoder = REPORTERS[source.options.kind], local_encoder(gateway, local)
    offered = gateway.json("GET", "/v1/rules")
    fits = {each["name"]: each["fit"] for each in offered["rules"]}
    usable = [each["name"] for each in offered["rules"] if each["available"]]
    asked = [*rules] or [*usable, *fits]
    if offered["default"] in (rules or usable):
        asked = [offered["default"], *asked]
    fit = max(fits.get(name, "") for name in (rules or asked[:1]))
    seen = Seen(source, ready_cohort(gateway), state, fit)
    split, indices = seen.unseen("test" if len(source.targets("test")) else "train")
    for name in (name for name in fits if fits[name] and not rules and not fit):
        sides = find_sides(fits[name], state)
        if sides and not sides.trained_on.isdisjoint(seen.keys(split, indices)):
            log.warning("left out the rule `%s`, which was fitted on these images", name)
            asked = [other for other in asked if other != name]
    cohort = ready_cohort(gateway, local)
    # A pass of predictions gives one rule's answers.
    passes = asked if rules else asked[:1]
    survey: Survey
    if cases:
        whole = whole_cases(source, split, indices, lambda rows: seen.keys(split, rows), limit)
        surveyor = Surveyor(gateway, source, split, indices, progress, encoder)
        survey = ask_cases(surveyor, whole, passes, reporter.takes_maps)
    else:
        surveyor = Surveyor(
            gateway, source, split, evenly_spread(indices, limit), progress, encoder
        )
        if reporter.takes_maps:
            survey = ask_with_maps(surveyor, passes)
        else:
            survey = _ask_images(surveyor, asked, reporter.takes_votes)
    if reporter.takes_maps:
        add_threshold_and_masks(survey, surveyor, passes[0])
    if survey.errors and (rules or survey.guesses.keys() <= survey.errors.keys()):
        raise Unavailable(next(iter(survey.errors.values())))
    sites = source.sites(split)
    sites = [sites[index] for index in survey.indices] if sites else []
    report = reporter.make_report(survey, source.groups(split)[survey.indices], sites)
    report["kind"] = source.options.kind
    models = zip(cohort.identity, cohort.models, strict=True)
    report |= {"task": own_task(gateway)["name"], "models": {n: m.model_id for n, m in models}}
    report["snapshot"] = gateway.snapshot
    ids = gateway.json("GET", "/v1/calibration", params={"rule": asked[0]})["kept"]
    report["warnings"] += calibration_warnings(source, split, survey.tested(), ids, state)
    if split == "test":
        report["warnings"] += overlap_warnings(
            source, survey.tested(), lambda done: progress(done, "(looking for copies)")
        )
    if html:
        from coinfer.evaluation.page import render

        write_file(html, render(report, survey, source, split, pictures).encode())
    return report


def _ask_images(surveyor: Surveyor, rules: Sequence[str], with_votes: bool) -> Survey:
    """With the votes only where the gateway allows them."""
    if with_votes:
        with suppress(Forbidden):
            return surveyor.ask(rules, with_answers=True)
    return surveyor.ask(rules)
