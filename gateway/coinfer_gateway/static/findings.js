// A multi-label image in words: its answer, and its card.

import { sameClass } from "./classes.js";
import { badge, bar, h, joined, named, notice, number, percent } from "./dom.js";
import { ABSENT, PRESENT, decidedIn, findings, findingsOf, markedAs, unmarked } from "./marks.js";
import { frameLink } from "./preview.js";
import { state } from "./state.js";
import { GROUPS } from "./worklist.js";

const NAMES_ON_CARD = 2;
const TONES = { present: "bad", unsure: "warn", absent: "good" };

const decidedAs = (prediction, wanted) =>
  findingsOf(prediction).filter(({ decision }) => decision === wanted);
const namesOf = (some) => some.map(({ name }) => name);
const bold = (name) => h("b", {}, named(name));

export function flagLine(prediction) {
  const present = namesOf(decidedAs(prediction, "present")).map(bold);
  const [tone, word, ...meaning] = !prediction.flagged
    ? [GROUPS.clear, "Clear", "Every finding is absent."]
    : present.length
      ? [GROUPS.flagged, "Flagged", "The network finds ", joined(present, ", "), "."]
      : [GROUPS.flagged, "Flagged", "Not every finding is ruled out, so a person should look."];
  return h("p", { class: "flag" }, badge(tone, word), " ", meaning);
}

/** Why findings are unsure, where that is not for their probabilities. */
export function doubts({ reply, prediction, rule }) {
  if (prediction.decision === "unknown")
    return notice("odd", "This image is like nothing that the network has learnt from.");
  if (reply.calibration === "stale")
    return notice("warn", "The calibration is stale, so no finding is present or absent.");
  if (prediction.decision === "uncalibrated")
    return notice("", "This rule is not calibrated, so it decides nothing, and may be far off.");
  const likely = decidedAs(prediction, "unsure").filter(({ probability }) => probability >= 0.5);
  const reasons = Object.entries(state.gateway.calibrations[rule]?.never_sure ?? {});
  const never = reasons.filter(([name]) => likely.some((each) => sameClass(each.name, name)));
  const isFilm = prediction.frame !== undefined;
  return [
    never.map(([name, why]) => notice("warn", bold(name), ` is never called present: ${why}.`)),
    isFilm &&
      likely.length > never.length &&
      notice("", "With several frames, “present” needs a calibration on cases of that size."),
  ];
}

export function findingsTable(prediction) {
  const rows = findingsOf(prediction).map(({ name, probability, decision, frame }) =>
    h(
      "tr",
      { class: TONES[decision] },
      h("th", {}, named(name)),
      h("td", {}, bar(probability)),
      number(percent(probability)),
      h(
        "td",
        {},
        badge(TONES[decision], decision),
        frame !== undefined && decision !== "absent" && frameLink(frame, `frame ${frame + 1}`),
      ),
    ),
  );
  return h("table", { class: "odds each", "aria-label": "Each finding by itself" }, rows);
}

/** A sample names one finding that it has, and may have more. `name` is null for none. */
export function sampleRemark(name, prediction) {
  if (name === null) {
    const isWrong = decidedAs(prediction, "present").length > 0;
    const tone = isWrong ? "bad" : prediction.flagged ? "warn" : "good";
    const remark = prediction.flagged ? "The flag is a false alarm." : "It is rightly clear.";
    return notice(`truth ${tone}`, "It is labelled with ", bold("no finding"), `. ${remark}`);
  }
  const [tone, remark] = {
    present: ["good", "The network finds that."],
    unsure: ["warn", "The network does not rule that out."],
    absent: ["bad", "The network misses that."],
    none: ["warn", "No ready client labels that."],
  }[findingsOf(prediction).find((each) => each.name === name)?.decision ?? "none"];
  return notice(`truth ${tone}`, "It is known to have ", bold(name), `. ${remark}`);
}

const few = (names) => [
  joined(names.slice(0, NAMES_ON_CARD).map(named), ", "),
  names.length > NAMES_ON_CARD && ", …",
];

/** The line on the card of an image that nobody has marked. */
export function answerLine(prediction) {
  const present = namesOf(decidedAs(prediction, "present"));
  const [likeliest] = decidedAs(prediction, "unsure");
  if (present.length) return few(present);
  if (prediction.decision === "unknown") return "unknown";
  if (likeliest) return [named(likeliest.name), ` ${percent(likeliest.probability, 0)}?`];
  return prediction.flagged ? "–" : "no finding";
}

export function marksLine(image) {
  const [present, absent] = [markedAs(image, PRESENT), markedAs(image, ABSENT)];
  if (present.length) return few(present);
  if (absent.length === findings.length) return "no finding";
  return absent.length ? `${absent.length} absent` : "not known";
}

/** The tone and the text of a marked image's badge. */
export function marksBadge(image) {
  if (unmarked(image).length) return ["warn", `✎ ${image.marks.size} of ${findings.length}`];
  const differs = ([name, mark]) => image.marks.get(name) !== mark;
  return ["own", [...decidedIn(image.prediction)].some(differs) ? "✎ corrected" : "✓ checked"];
}
