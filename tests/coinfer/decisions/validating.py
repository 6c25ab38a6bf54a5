"""Both halves of a validation, with no network between them."""

import asyncio
import math

import numpy as np

from coinfer.decisions.calibration import Aims
from coinfer.decisions.counting import HeldOut, Seen
from coinfer.decisions.counts import Sheet, sent
from coinfer.decisions.from_counts import first_fits, next_fits
from coinfer.decisions.orders import Standalone, Subject
from coinfer.evaluation.validation_kinds import VALIDATIONS


def pooled(network):
    ready, head = network.membership.ready(), VALIDATIONS[network.strategy.kind].head
    sums = [client.link.head.sums for client in ready.clients]
    subspace = head.subspace_of(ready.cohort, ready.contributions, sums, ready.models)
    return head.of(ready.cohort, asyncio.run(ready.plan()), sums, subspace)


def sheet_of(step, answers, features, targets, groups=None, sigma=0.0, columns=(0, 1, 2), **more):
    """`targets` are of the head's `columns`. A site's own model is the snapshot, back to front."""
    labels, kind = answers.head.labels, VALIDATIONS[answers.head.kind].judged
    folds = more.get("folds", ())
    subject = Subject(snapshot="v", answers=answers, folds=folds, model_id="", columns=columns)
    groups = np.arange(len(targets)) if groups is None else groups
    own = Seen(subject, features, kind.truths_in(targets, [labels[c] for c in columns]))
    alone = answers.head.result(features).probabilities[:, columns[::-1]]
    held_out = HeldOut(kind, own, alone, groups, groups % 10, more.get("cases", ()))
    held = np.isin(np.arange(len(labels)), columns)
    return Sheet(
        held_out.counts(step, sigma), sent(kind.tables(step, len(columns)), bool(sigma)), held
    )


def fits_on(head, sites, normal="", **options):
    """The calibration, and then that of each fold. Each site is the arguments of `sheet_of`."""
    kind, aims = VALIDATIONS[head.kind], Aims(error=0.05, normal=normal)

    def sheets(step, calibration=None):
        answers = Standalone(head=head, normal=normal, calibration=calibration)
        return [sheet_of(step, answers, *site, **options) for site in sites]

    fits = first_fits(kind.cuts, sheets("cuts"), head, aims, {})
    return next_fits(kind.bars, sheets("bars", fits[0]), head, fits) if kind.bars else fits


def calibrated(head, sites, normal="", **options):
    calibration = fits_on(head, sites, normal, **options)[0]
    answers = Standalone(head=head, normal=normal, calibration=calibration)
    return Standalone.model_validate_json(answers.model_dump_json())


def figures(answers, **sheets):
    return VALIDATIONS[answers.head.kind].figures(sheets, answers, (True, False))


def farthest_move(steps, answers, features, targets, groups, **options):
    """By which one group can move all these steps' counts, if noise divides by its deviation."""

    def counts(rows):
        site = features[rows], targets[rows], groups[rows]
        sheets = [sheet_of(step, answers, *site, sigma=1, **options) for step in steps]
        for half in 0, 1:
            tables = [table for sheet in sheets for table in sheet.tables.values()]
            assert sum(table.share for table in tables if half in table.halves) <= 1 + 1e-9
        return np.concatenate([table for each in sheets for table in each.counts.tables.values()])

    whole = counts(groups >= 0)
    return max(math.dist(whole, counts(groups != group)) for group in np.unique(groups))
