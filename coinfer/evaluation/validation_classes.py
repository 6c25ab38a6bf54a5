"""The figures and words of a validation that only a single-label task has."""

from collections.abc import Iterator, Mapping

from coinfer.decisions.counts import LEAST_COUNT, Sheet
from coinfer.decisions.orders import Standalone
from coinfer.evaluation import counted, validation
from coinfer.evaluation.validation import SECOND, Figures, Sites, flat, images_in
from coinfer.evaluation.validation_cells import Report, Table, cell, count


def figures(
    sheets: Mapping[str, Sheet], answers: Standalone, calibrated: tuple[bool, bool]
) -> Figures:
    labels, everyone = answers.head.labels, Sites(list(sheets.values()))
    by_class = {label: everyone.tally("classes", column) for column, label in enumerate(labels)}
    classes = {
        label: {"images": images_in(own, LEAST_COUNT)}
        | flat(sensitivity=counted.share(own, SECOND))
        for label, own in by_class.items()
    }
    return validation.figures(sheets, labels, bool(answers.normal), calibrated) | {
        "classes": classes
    }


def summary(report: Report) -> Iterator[str]:
    overall, normal, calibration = report["overall"], report["normal"], report["calibration"]
    if normal and None not in (overall["sensitivity"], overall["specificity"]):
        yield (
            f"It flags {overall['sensitivity']:.0%} of the images that are not {normal!r}, and "
            f"clears {overall['specificity']:.0%} of those that are."
        )
    if not calibration:
        yield "It has no calibration, so an image counts as flagged by its label."
    elif never_sure := calibration["never_sure"]:
        yield f"These classes are never sure: {', '.join(never_sure)}."
    if normal and calibration:
        level, aim = calibration["flag_level"], 1 - calibration["miss"]
        if not level:
            yield "Too few abnormal images stood out to set the flag, so none is cleared."
        elif level < aim - 0.01:
            yield (
                f"With so few abnormal images, the flag can promise to find {level:.0%}, "
                f"and not {100 * aim:g}%."
            )


def tables(report: Report) -> Iterator[Table]:
    rows = [
        [label, count(row["images"]), cell(row, "sensitivity")]
        for label, row in report["classes"].items()
    ]
    yield Table("Each class, as the likeliest", ["Class", "Images, about", "Sensitivity"], rows)
