// A part in an anomaly task: its flag and its score in words, and the label that those suggest.

import { sameClass } from "./classes.js";
import { badge, code, h, hint, named, notice } from "./dom.js";
import { state } from "./state.js";

/** `coinfer calibrate` counts any label but the normal class as a defect. */
export const BAD = "bad";

export const isOfPart = (prediction) => prediction?.anomaly !== undefined;
export const score = (value) => value.toFixed(3);
export const goodLabel = () => state.normal;
export const thresholdOf = (rule) => state.gateway.calibrations[rule]?.threshold ?? null;

/** A part that is flagged only for want of a current threshold has no verdict. */
export function verdictOn({ flagged, label }) {
  if (!flagged) return goodLabel();
  return sameClass(label, goodLabel()) ? null : BAD;
}

function flagOf({ reply, prediction }) {
  if (reply.calibration === "none") {
    const fix = ["No part is cleared until ", code("coinfer calibrate"), " sets a threshold."];
    return [badge("", "Uncalibrated"), " ", fix];
  }
  if (!prediction.flagged) return [badge("good", "Clear"), " This part looks like the good ones."];
  const why = verdictOn(prediction) ? "is unlike the good ones" : "cannot be cleared";
  return [badge("bad", "Flagged"), ` This part ${why}, so a person should look at it.`];
}

/** The threshold stands in the middle, so that the bars of all parts compare. */
function gauge({ anomaly, flagged }, threshold) {
  const share = Math.min(anomaly / threshold / 2, 1);
  return h("p", { class: `bar gauge ${flagged ? "bad" : "good"}` }, h("span", { "--share": share }));
}

/** The pieces of an answer that stand before the notices about its reply, and after them. */
export function ofPart(query, truth) {
  const { reply, prediction, rule } = query;
  const now = thresholdOf(rule);
  const threshold = reply.calibration === "none" ? null : (reply.threshold ?? now);
  const isSet = threshold !== null;
  const agrees = isSet && prediction.flagged === prediction.anomaly > threshold;
  const figure = (name, value) => h("span", {}, name, " ", h("strong", {}, score(value)));
  const before = [
    h("p", { class: "flag" }, flagOf(query)),
    h(
      "p",
      { class: "scores" },
      figure("Anomaly", prediction.anomaly),
      isSet && [" ", figure("Threshold", threshold)],
    ),
    agrees && gauge(prediction, threshold),
    truth && notice("truth", "It is labelled ", h("b", {}, named(truth.label)), "."),
    reply.calibration === "stale" && notice("warn", "The calibration is stale, so no part is clear."),
    isSet &&
      now !== null &&
      score(now) !== score(threshold) &&
      notice("warn", `The threshold has moved to ${score(now)} since this answer. Ask again.`),
  ];
  const after = [
    hint(h("b", {}, "Anomaly"), " is how far its strangest area is from any good part's."),
    isSet &&
      prediction.frame !== undefined &&
      hint("That threshold is for single images, and a file of several frames may have its own."),
  ];
  return [before, after];
}
