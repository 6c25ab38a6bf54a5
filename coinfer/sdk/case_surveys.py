"""Asking a task about labelled cases, by the very calls that `predict_cases` makes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.cases import members_of
from coinfer.core.predictions import result_of
from coinfer.core.results import join_results
from coinfer.datasets.read_ahead import ReadAhead
from coinfer.datasets.source import Source, Split
from coinfer.decisions.kinds import KINDS
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.evaluation.survey import CaseSurvey, Survey
from coinfer.sdk.connection import Connection
from coinfer.sdk.results import Prediction
from coinfer.sdk.surveys import Surveyor, evenly_spread

log = logging.getLogger(__name__)

Cases = Mapping[str | int, Integers]
"""The positions of each case's images, under its id. A lone image has its position for one."""


def whole_cases(
    source: Source,
    split: Split,
    unseen: Integers,
    keys_of: Callable[[Integers], list[str]],
    limit: int | None,
) -> Cases:
    """The cases that have some of the `unseen` images, and beside them only copies of such."""
    names = source.case_names(split)
    if not any(names[index] for index in unseen):
        raise InvalidInput(
            f"no image of {source.spec} has a group or a DICOM study, so it has no cases; add a "
            "sheet with a column `patient` or `case`, name its column with --group-column, or "
            "drop --cases"
        )
    chosen, keys = set(unseen.tolist()), set(keys_of(unseen))
    members = members_of(name or index for index, name in enumerate(names))
    whole = [
        (case, own)
        for case, own in members.items()
        if not chosen.isdisjoint(own.tolist()) and keys.issuperset(keys_of(own))
    ]
    if not whole:
        raise InvalidInput(
            f"the clients trained on a part of each case of {source.spec}; give others"
        )
    if alone := sum(isinstance(case, int) for case, _ in whole):
        log.warning("%d images have no group or DICOM study, so each is a case by itself", alone)
    return dict(whole[number] for number in evenly_spread(np.arange(len(whole)), limit))


def ask_cases(
    surveyor: Surveyor, cases: Cases, rules: Sequence[str], maps: bool = False
) -> CaseSurvey:
    """Each rule takes a pass of its own. A case with an image that cannot be read is skipped."""
    survey = CaseSurvey()
    answered = _fill(survey, surveyor, cases, rules, maps)
    survey.members = [cases[case] for case in answered]
    pairs = zip(answered, survey.names, strict=True)
    survey.ids = [case if isinstance(case, str) else name for case, name in pairs]
    return survey


def ask_with_maps(surveyor: Surveyor, rules: Sequence[str]) -> Survey:
    """Each image as a case by itself, since only a prediction has a whole heat map."""
    cases: Cases = {index: np.array([index]) for index in surveyor.indices.tolist()}
    _fill(survey := Survey(), surveyor, cases, rules, maps=True)
    return survey


def _fill(
    survey: Survey, surveyor: Surveyor, cases: Cases, rules: Sequence[str], maps: bool
) -> list[str | int]:
    """Add a row for each readable case, and give their ids."""
    first, *others = dict.fromkeys(rules)
    answers, names, survey.maps = _answers(surveyor, cases, first, survey.unit, maps)
    survey.skipped = len(cases) - len(answers)
    if not answers:
        raise InvalidInput(
            f"{surveyor.source.spec} has no readable {survey.unit[:-1]} to send; check its files"
        )
    for case, answer in answers.items():
        survey.indices.append(driver := int(cases[case][answer.image or 0]))
        survey.names.append(names[driver])
        survey.incomplete += answer.answered < answer.asked
        survey.cohorts.add(answer.cohort_id)
    normal, kind = _normal(surveyor, survey.indices[0], first), KINDS[surveyor.source.options.kind]
    truths = surveyor.truths
    survey.truths = [
        kind.case_truth([truths[index] for index in cases[case]], truths[driver], normal)
        for case, driver in zip(answers, survey.indices, strict=True)
    ]
    survey.merged = join_results([result_of(asdict(each), normal) for each in answers.values()])
    survey.guesses[first] = [answer.label for answer in answers.values()]
    for rule in others:
        own, *_ = _answers(surveyor, {case: cases[case] for case in answers}, rule, survey.unit)
        if len(own) < len(answers):
            raise Unavailable("some images changed meanwhile; run this again")
        survey.guesses[rule] = [answer.label for answer in own.values()]
    return list(answers)


def _answers(
    surveyor: Surveyor, cases: Cases, rule: str, unit: str, heatmap: bool = False
) -> tuple[dict[str | int, Prediction], dict[int, str], list[Floats]]:
    """The answer for each readable case, each image's name by its position, and any heat maps."""
    order = np.concatenate([*cases.values()]).tolist()
    source, answers = surveyor.source, {}
    reader = ReadAhead(lambda indices: source.encoded(surveyor.split, np.array(indices)), order)
    images: dict[str | int, Any] = {c: reader.images(own.tolist()) for c, own in cases.items()}
    network, local = Connection(surveyor.gateway), bool(surveyor.encoder)
    results = network.predict_each_case(images, rule=rule, local=local, heatmap=heatmap)
    maps: list[Floats] = []
    for done, (case, answer) in enumerate(results, 1):
        if isinstance(answer, CoinferError):
            log.warning("skipped %s%s", "the case of " * (unit == "cases"), answer)
        else:
            answers[case] = replace(answer, heatmap=None)
            maps += [np.array(answer.heatmap, np.float32)] if heatmap else []
        surveyor.progress(done / len(cases), f"({done} of {len(cases)} {unit})")
    return answers, reader.names, maps


def _normal(surveyor: Surveyor, readable: int, rule: str) -> str:
    """The normal class of the snapshot that answers, as it spells it. No prediction has that."""
    one = replace(surveyor, indices=np.array([readable]), progress=lambda done, note: None)
    if not (result := (asked := one.ask([rule])).result()):
        raise Unavailable(asked.errors[rule])
    return result.normal
