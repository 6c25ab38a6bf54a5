"""A report in words and tables, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from coinfer.evaluation.report import Report

_MOST_ROWS, _MOST_NAMED = 20, 10
_RATES = ("sensitivity", "specificity", "precision", "auc", "coverage")


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


Section = Table | Sequence[str]
"""A table, or the lines of a paragraph."""


def unit_of(report: Report) -> str:
    """What the report counts, which is also the key of each count."""
    return "cases" if "cases" in report else "images"


def counted(report: Report) -> str:
    of = f" of {report['images']} images" * ("cases" in report)
    return f"{report[unit_of(report)]} {unit_of(report)}{of}"


def sections(report: Report, details: bool) -> Iterator[Section]:
    """All that the terminal shows."""
    yield from (headline(report), summary(report), site_table(report))
    yield (classes := class_table(report, details))
    yield from (rule_table(report), client_table(report), [models_line(report)])
    if details:
        yield from (confusion_table(report), wrong_table(report))
        return
    lines, count = [], len(report["classes"])
    if len(classes.rows) < count:
        lines.append(f"Of {count} classes, those with the lowest sensitivity are shown.")
    if pairs := confusion_pairs(report).rows[:3]:
        commonest = ", ".join("{} as {} ({})".format(*pair) for pair in pairs)
        lines.append(f"Most often mistaken: {commonest}.")
    more = f"intervals, the confusion matrix and the wrong {unit_of(report)}"
    yield [*lines, f"--details adds {more}; --html draws them."]


def figure(values: dict[str, Any], name: str, interval: bool = True) -> str:
    if values.get(name) is None:
        return "–"
    form, scale, unit = (".3f", 1, "") if name.endswith("auc") else (".1f", 100, "%")
    value, low, high = (f"{scale * x:{form}}" for x in (values[name], *values[f"{name}_interval"]))
    return f"{value}{unit} ({low}–{high})" if interval else f"{value}{unit}"


def flag_counts(report: Report, normal: str) -> dict[str, str]:
    """What the flag `missed` and `cleared`, in words. `normal` names what needs no attention."""
    counts, unit = {}, unit_of(report)
    for name, side, what in [("missed", "abnormal", "abnormal"), ("cleared", "normal", normal)]:
        if total := report.get(f"{side}_{unit}"):
            count = f"{round(report[name] * total)} of {total} {what} {unit}"
            counts[name] = f"{count}, {figure(report, name)}"
    return counts


def headline(report: Report) -> list[str]:
    """What a clinic asks first: what was missed, what was cleared, and what was wrongly `sure`."""
    counts = flag_counts(report, report.get("normal", ""))
    lines = [f"{name.title()}: {count}." for name, count in counts.items()]
    if sure := round(report.get("decisions", {}).get("sure", 0) * report[unit_of(report)]):
        wrong = Counter({name: rates["sure_wrong"] for name, rates in report["per_class"].items()})
        worst = ", ".join(f"{name} {images}" for name, images in (+wrong).most_common(_MOST_NAMED))
        lines.append(f"Wrong and sure: {wrong.total()} of {sure} sure answers.")
        lines[-1] += f" By true class: {worst}{', …' * (len(+wrong) > _MOST_NAMED)}." * bool(worst)
    return lines


def models_line(report: Report) -> str:
    models = ", ".join(f"{name} ({model_id})" for name, model_id in report["models"].items())
    return f"Models of the task {report['task']}: {models}."


def site_table(report: Report) -> Table:
    rates = ("missed", "cleared") * ("normal" in report) + ("accuracy",)
    return Table(
        ["site", unit := unit_of(report), *rates, "balanced", "sure", "wrong and sure"],
        [
            (
                *(name, site[unit], *(figure(site, rate) for rate in rates)),
                *(f"{site['balanced_accuracy']:.1%}", f"{site['sure']:.1%}", site["sure_wrong"]),
            )
            for name, site in report["sites"].items()
        ],
    )


def summary(report: Report) -> list[str]:
    rule, unit = report["rule"], unit_of(report)
    accuracy = figure(report | {"accuracy": report["accuracy"][rule]}, "accuracy")
    lines = [f"By {rule}: accuracy {accuracy}, balanced {report['balanced_accuracy']:.1%}."]
    if "calibration" not in report:
        return lines
    if "normal" in report:
        lines[-1] += (
            f" A flagged {unit[:-1]}'s label is never the normal class; by the likeliest class, "
            f"the accuracy is {report['likeliest_accuracy']:.1%}."
        )
    lines.append(
        f"Calibration error {report['calibration_error']:.3f}; on so many {unit}, chance alone "
        f"gives about {report['calibration_error_by_chance']:.3f}."
    )
    shares = report["decisions"]
    if shares["uncalibrated"] == 1:
        return [*lines, "There are no decisions before `coinfer calibrate`."]
    lines.append(", ".join(f"{x:.1%} {name}" for name, x in shares.items() if x) + ".")
    if shares["sure"]:
        lines[-1] += f" Of the sure, {figure(report, 'sure_accuracy')} are right."
    lines.append(
        f"Coverage {figure(report, 'coverage')}, with {report['mean_candidates']:.2f} candidates "
        + ("a case." if unit == "cases" else "an image.")
    )
    return lines


def rule_table(report: Report) -> Table:
    shares, header = report["accuracy"], "accuracy"
    if "normal" in report:
        # A flag changes labels, and only a calibrated rule has one.
        shares, header = (
            shares | {report["rule"]: report["likeliest_accuracy"]},
            "accuracy with no flag",
        )
    scores = [(rule, f"{share:.1%}") for rule, share in shares.items()]
    return Table(["rule", header], [*scores, *report["unavailable"].items()])


def class_table(report: Report, whole: bool) -> Table:
    """Each class's rates. Unless `whole`: no intervals, and only the classes least often found."""
    classes = report["per_class"]
    shown = list(classes if whole else report["classes"])
    if not whole and len(shown) > _MOST_ROWS:
        shown = sorted(shown, key=lambda label: classes[label]["sensitivity"])[:_MOST_ROWS]
    calibrated = report.get("decisions", {}).get("uncalibrated", 1) < 1
    rates = _RATES if calibrated else _RATES[:-1]
    return Table(
        [
            "class",
            unit := unit_of(report),
            *(rate.replace("auc", "AUC") for rate in rates),
            *["wrong and sure"] * calibrated,
        ],
        [
            (
                c,
                classes[c][unit],
                *(figure(classes[c], rate, whole) for rate in rates),
                *[classes[c].get("sure_wrong")] * calibrated,
            )
            for c in shown
        ],
    )


def client_table(report: Report) -> Table:
    return Table(
        ["client", "alone", "adds to the network"],
        [
            (name, f"{client['alone']:.1%}", f"{100 * client['adds']:+.1f} points")
            for name, client in report["clients"].items()
        ],
    )


def confusion_pairs(report: Report) -> Table:
    """The mistakes, commonest first. With many classes this is easier to read than a matrix."""
    classes, matrix = report["confusion"].values()
    pairs = [
        (truth, label, images)
        for truth, row in zip(classes, matrix, strict=True)
        for label, images in zip(classes, row, strict=True)
        if images and truth != label
    ]
    return Table(
        ["true class", "taken for", unit_of(report)], sorted(pairs, key=lambda pair: -pair[2])
    )


def confusion_table(report: Report) -> Table:
    classes, matrix = report["confusion"].values()
    if len(classes) > _MOST_ROWS:
        return confusion_pairs(report)
    return Table(
        ["true class, and taken for", *(str(n) for n in range(1, len(classes) + 1))],
        [(f"{n + 1}: {label}", *matrix[n]) for n, label in enumerate(classes)],
    )


def subject_headers(report: Report) -> list[str]:
    return ["wrong case", "driven by"] if "cases" in report else ["wrong image"]


def subject_cells(wrong: dict[str, Any]) -> list[str]:
    return [wrong[key] for key in ("case", "file") if key in wrong]


def wrong_table(report: Report) -> Table:
    rows = []
    for image in report["wrong"]:
        probability = f"{image['probability']:.1%}" if "probability" in image else ""
        decision = image.get("decision", "")
        rows.append((*subject_cells(image), image["truth"], image["label"], probability, decision))
    return Table([*subject_headers(report), "true class", "label", "probability", "decision"], rows)


def gain_table(gain: Report) -> Table:
    """A site's model against the network."""
    rows = [("all", gain), *gain["classes"].items()]
    if gain["classes_brought"] and gain["shared_classes"]:
        rows.insert(1, ("those that the network has", gain["shared_classes"]))
    return Table(
        ["classes", "images", "your model alone", "the network", "gain in points", "95% interval"],
        [
            [
                name,
                row["images"],
                f"{row['alone']:.1%}",
                f"{row['network']:.1%}",
                f"{100 * row['gain']:+.1f}",
                "{:+.0f} to {:+.0f}".format(*(100 * end for end in row["gain_interval"])),
            ]
            for name, row in rows
        ],
    )
