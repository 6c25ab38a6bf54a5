// The answer for the selected image: first the decision, then what it rests on.

import { askAgain, heldBack, mayRetry, resume } from "./asking.js";
import { labelKey, labelsOf, sameClass } from "./classes.js";
import {
  $,
  badge,
  bar,
  count,
  draw,
  empty,
  failure,
  h,
  hint,
  joined,
  named,
  notice,
  number,
  percent,
} from "./dom.js";
import { doubts, findingsTable, flagLine, sampleRemark } from "./findings.js";
import { candidatesOf } from "./labels.js";
import { meet } from "./marks.js";
import { missingNotice } from "./missing.js";
import { isOfPart, ofPart, thresholdOf } from "./parts.js";
import { frameLink } from "./preview.js";
import { onRender, state } from "./state.js";
import { GROUPS, groupOf, isPending, ruleOf, shownQuery } from "./worklist.js";

const NAMES_SHOWN = 30;
const DECISIONS = {
  sure: ["Sure", "Only one class fits this image."],
  unsure: ["Unsure", "A person should look at this image."],
  unknown: ["Unknown", "This image is like nothing that the network has learnt from."],
  uncalibrated: ["Best guess", "This rule is not calibrated, so it may be confidently wrong."],
};
const FLAGS = {
  flagged: ["Flagged", "This image may not be normal, so a person should look at it."],
  clear: ["Clear", "This image needs no attention."],
};

function list(labels, between) {
  const rest = labels.length - NAMES_SHOWN;
  const names = labels.slice(0, NAMES_SHOWN).map((label) => h("b", {}, named(label)));
  return [joined(names, between), rest > 0 && ` and ${rest} more`];
}

function verdict(prediction) {
  const { decision, candidates, label, probability } = prediction;
  if (decision === "unknown")
    return h("p", { class: "known" }, "It knows only ", list(labelsOf(state.classes), ", "), ".");
  if (decision === "unsure")
    return h("p", { class: "candidates" }, "It may be ", list(candidates, " or "), ".");
  const share = h("span", {}, percent(probability));
  return h("p", { class: "verdict" }, h("strong", {}, named(label)), share);
}

/** A sample that says its class by its file's name alone has lost its punctuation. */
function classOfSample(truth) {
  const loose = (label) =>
    labelKey(label)
      .replace(/[^\p{L}\p{N}]+/gu, " ")
      .trim();
  const alike = labelsOf(state.classes).filter((label) => loose(label) === loose(truth.label));
  const exact = state.classes.get(labelKey(truth.label))?.label;
  return exact ?? (!truth.exact && alike.length === 1 ? alike[0] : null);
}

function truthOf(truth, prediction) {
  const label = classOfSample(truth);
  const lead = ["True class: ", h("b", {}, named(label ?? truth.label)), ". "];
  if (!label) return notice("truth warn", lead, "No ready client holds it.");
  if (prediction.decision === "unknown")
    return notice("truth warn", lead, "It was not recognised.");
  const right = candidatesOf(prediction).some((candidate) => sameClass(candidate, label));
  const remarks =
    prediction.decision === "unsure"
      ? ["It is not among the candidates.", "It is among the candidates."]
      : ["The answer is wrong.", "The answer is right."];
  return notice(`truth ${right ? "good" : "bad"}`, lead, remarks[Number(right)]);
}

function odds(prediction) {
  // An object puts keys such as "7" in numeric order, whatever order they came in.
  const shares = Object.entries(prediction.probabilities).sort((a, b) => b[1] - a[1]);
  const rows = shares.map(([label, share]) =>
    h(
      "tr",
      { class: candidatesOf(prediction).includes(label) ? null : "dissent" },
      h("th", {}, named(label)),
      h("td", {}, bar(share)),
      number(percent(share)),
    ),
  );
  return h("table", { class: "odds", "aria-label": "The likeliest classes" }, rows);
}

function whyNotSure({ reply, prediction, rule }) {
  if (reply.calibration === "stale")
    return notice("warn", "The calibration is stale, so no answer is sure or clear.");
  const { decision, candidates, label } = prediction;
  if (decision !== "unsure" || candidates.length > 1) return null;
  const reason = new Map(Object.entries(state.gateway.calibrations[rule]?.never_sure ?? {}));
  if (!reason.has(label)) return notice("", "It is not typical enough of this class to be sure.");
  return notice("warn", named(label), " is never sure: ", named(reason.get(label)), ".");
}

/** The parts of an answer that stand before the notices about its reply, and after them. */
function ofClasses(query, truth) {
  const { prediction } = query;
  const { decision } = prediction;
  const [word, meaning] = DECISIONS[decision];
  const ofLabel = decision === "unsure" ? "The class is in doubt." : meaning;
  const flag = FLAGS[groupOf(prediction)];
  const before = [
    flag && h("p", { class: "flag" }, badge(GROUPS[groupOf(prediction)], flag[0]), " ", flag[1]),
    h("p", { class: "decision" }, badge(GROUPS[decision], word), " ", flag ? ofLabel : meaning),
    verdict(prediction),
    truth && truthOf(truth, prediction),
    whyNotSure(query),
  ];
  return [before, decision !== "unknown" && odds(prediction)];
}

function ofFindings(query, truth) {
  const { prediction } = query;
  const remark = () => {
    const held = classOfSample(truth);
    const other = sameClass(truth.label, "no finding") ? null : truth.label;
    return sampleRemark(held ? meet(held) : other, prediction);
  };
  return [[flagLine(prediction), truth && remark(), doubts(query)], findingsTable(prediction)];
}

function answer(query) {
  const { reply, prediction } = query;
  const { familiarity, findings, frame } = prediction;
  const words = findings ? ofFindings : isOfPart(prediction) ? ofPart : ofClasses;
  const [before, after] = words(query, state.selected.truth);
  const expected = Math.max(reply.asked, reply.answered + reply.missing_clients.length);
  const took = `${Math.round(reply.milliseconds)} ms`;
  return [
    before,
    missingNotice(reply),
    after,
    frame !== undefined &&
      hint("All frames count, and ", frameLink(frame, `frame ${frame + 1}`), " drove this answer."),
    !isOfPart(prediction) &&
      hint(
        h("b", {}, `Familiarity ${percent(familiarity, 0)}`),
        ": how much the image resembles those that the clients trained on.",
      ),
    hint(
      `${reply.answered} of ${count(expected, "client")} answered in ${took}`,
      ` · rule: ${ruleOf(query)} · request ${reply.id}`,
    ),
  ];
}

function content(query, reason) {
  if (!query) return empty("Choose an image, and every ready client will answer.");
  if (reason) return failure("warn", `${reason}. This page asks again by itself.`, resume);
  if (isPending(query)) return h("p", { class: "empty pending" }, "Asking the network…");
  if (query.prediction) return answer(query);
  const retry = () => {
    askAgain([query]);
    resume();
  };
  return failure("bad", query.error.message, mayRetry(query) && retry);
}

onRender(() => {
  const query = shownQuery();
  const reason = query?.status === "waiting" ? heldBack() : "";
  const held = [[...state.classes.keys()], query?.reply && thresholdOf(query.rule)];
  const parts = [query?.id, query?.reply?.arrived, query?.error?.message, reason, held];
  draw($("#answer"), parts, () => content(query, reason));
});
